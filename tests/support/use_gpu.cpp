#include "support/harness.hpp"

nc::detail::Backend* tested_backend() { return &nc::detail::BackendOf<nc::Linked>::get(); }

bool on_gpu() { return true; }

bool reduces_fp8() {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  return major >= 9 && nc::library_version<Tested>() >= nc::Version{2, 24};
}
