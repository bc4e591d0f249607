#include <nccl_cpp/host.hpp>

#include "support/harness.hpp"

nc::detail::Backend* tested_backend() { return &nc::detail::BackendOf<nc::Host>::get(); }

bool on_gpu() { return false; }

bool is_simulated() { return true; }

bool gpu_reduces_fp8() { return true; }

Ints simulated_contexts() { return nc::host_stats().contexts; }

void enqueue_kernel(cudaStream_t stream, std::function<void()> kernel) {
  nc::detail::BackendOf<nc::Host>::get().enqueue(stream, std::move(kernel));
}
