#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "nccl_cpp/detail/kernels/functors.cuh"
#include "nccl_cpp/detail/kernels/launch.cuh"

// The local step of a reduction that NCCL lacks.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Rank r's input is `stride` elements after rank r - 1's in `others`, except for this rank's own.
template <class T>
struct Inputs {
  explicit Inputs(const Call& call) noexcept
      : own(static_cast<const T*>(call.in)),
        others(static_cast<const T*>(call.extras.target)),
        out(static_cast<T*>(call.out)),
        stride(call.extras.offset / sizeof(T)),
        count(call.count),
        rank(call.context.rank),
        ranks(call.context.size) {}

  __host__ __device__ const T& at(int from, std::size_t i) const {
    return from == rank ? own[i] : others[static_cast<std::size_t>(from) * stride + i];
  }

  const T* own;
  const T* others;
  T* out;
  std::size_t stride;
  std::size_t count;
  int rank;
  int ranks;
};

template <class T, class Op>
__host__ __device__ T finished(T total, [[maybe_unused]] const Op& op, [[maybe_unused]] int ranks) {
  if constexpr (std::is_same_v<Op, Builtin>) {
    if (op.code == ReductionCode::avg) return static_cast<T>(total / ranks);
  }
  return total;
}

// The host and the device each have their own loop. In a function for both, nvcc would only warn
// of a functor that cannot run on the device, and the results would be wrong.

template <class T, class Op>
void combine_on_host(const Inputs<T>& in, Op op) {
  for (std::size_t i = 0; i < in.count; ++i) {
    T total = in.at(0, i);
    for (int from = 1; from < in.ranks; ++from) total = static_cast<T>(op(total, in.at(from, i)));
    in.out[i] = finished(total, op, in.ranks);
  }
}

#ifdef __CUDACC__
template <class T, class Op>
__global__ void combine_kernel(Inputs<T> in, Op op) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < in.count;
       i += threads) {
    T total = in.at(0, i);
    for (int from = 1; from < in.ranks; ++from) total = static_cast<T>(op(total, in.at(from, i)));
    in.out[i] = finished(total, op, in.ranks);
  }
}
#endif

template <class B, class T, class Op>
void launch_combine(const Call& call, const Op& op) {
  using Host = typename HostOf<B>::Type;
  const Inputs<T> inputs(call);
  if constexpr (!std::is_void_v<Host>) {
    static_cast<Host&>(BackendOf<B>::get()).enqueue(call.stream, [inputs, op] {
      combine_on_host(inputs, op);
    });
  } else {
#ifdef __CUDACC__
    constexpr std::size_t threads = 256;
    constexpr std::size_t most_blocks = 4096;
    const auto blocks =
        static_cast<unsigned>(std::min(most_blocks, (inputs.count + threads - 1) / threads));
    launch_kernel(combine_kernel<T, Op>, blocks, threads, call.stream, inputs, op);
#else
    static_assert(if_used<false, B>,
                  "nccl_cpp: on a GPU, a functor or a 16-bit integer needs nvcc");
#endif
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
