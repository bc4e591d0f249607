#pragma once

#include "nccl_cpp/detail/call/rank.hpp"
#include "nccl_cpp/detail/low_latency/protocol.cuh"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

template <class Gpu, class Kernel>
Entry<Kernel> entry_for(unsigned ranks) {
  switch (max_ranks_for(ranks)) {
    case 2: return Gpu::template entry<Kernel, 2>();
    case 4: return Gpu::template entry<Kernel, 4>();
    default: return Gpu::template entry<Kernel, most_ranks>();
  }
}

/// A kernel with its arguments and its grid.
template <class Gpu, class Kernel>
struct Launch {
  Kernel kernel;
  unsigned blocks;
  Entry<Kernel> entry = entry_for<Gpu, Kernel>(kernel.team.ranks);
  bool is_programmatic = false;

  void operator()(const Call& call) const {
    Gpu::launch(entry, kernel, blocks, call.stream, is_programmatic);
  }
};

/// The kernels that a rank has loaded on its device, and how each is to be launched.
class LoadedKernels {
 public:
  /// Sets `launch.is_programmatic`, or returns false if the kernel has yet to be loaded.
  template <class AnyLaunch>
  bool find(AnyLaunch& launch) const {
    for (const auto& [code, is_programmatic] : kernels_) {
      if (code != reinterpret_cast<const void*>(launch.entry)) continue;
      launch.is_programmatic = is_programmatic;
      return true;
    }
    return false;
  }

  template <class Gpu, class Kernel>
  void load(Launch<Gpu, Kernel>& launch) {
    launch.is_programmatic = Gpu::load(launch.entry);
    kernels_.push_back({reinterpret_cast<const void*>(launch.entry), launch.is_programmatic});
  }

 private:
  struct Loaded {
    const void* code;
    bool is_programmatic;
  };
  Vector<Loaded> kernels_;
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
