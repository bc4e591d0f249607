#include <nccl_cpp/host.hpp>

#include "support/harness.hpp"

nc::detail::Backend* tested_backend() { return &nc::detail::BackendOf<nc::Host>::get(); }

bool on_gpu() { return false; }

bool gpu_reduces_fp8() { return true; }
