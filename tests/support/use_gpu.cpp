#include <nccl_cpp/dynamic.hpp>

#include "support/harness.hpp"

nc::detail::Backend* tested_backend() {
  return &nc::detail::BackendOf<nc::NCCL_CPP_TEST_BACKEND>::get();
}

bool on_gpu() { return true; }

bool gpu_reduces_fp8() {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  return major >= 9;
}
