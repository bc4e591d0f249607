#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "nccl_cpp/detail/kernels/functors.cuh"
#include "nccl_cpp/detail/kernels/launch.cuh"

// The local step of a reduction or a scan that NCCL lacks.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Rank r's input is `stride` elements after rank r - 1's in `others`, except for this rank's own.
template <class T>
struct Inputs {
  explicit Inputs(const Call& call) noexcept
      : own(static_cast<const T*>(call.in)),
        others(static_cast<T*>(call.extras.target)),
        out(static_cast<T*>(call.out)),
        stride(call.extras.offset / sizeof(T)),
        count(call.count),
        rank(call.context.rank),
        ranks(call.context.size) {}

  __host__ __device__ T& slot(int of, std::size_t i) const {
    return others[static_cast<std::size_t>(of) * stride + i];
  }
  __host__ __device__ const T& at(int from, std::size_t i) const {
    return from == rank ? own[i] : slot(from, i);
  }

  const T* own;
  T* others;
  T* out;
  std::size_t stride;
  std::size_t count;
  int rank;
  int ranks;
};

/// Keeps the reduction of all ranks.
template <class T>
struct ReduceStep : Inputs<T> {
  using Inputs<T>::Inputs;

  __host__ __device__ void keep_prefix(int /*end*/, std::size_t /*i*/, const T& /*total*/) const {}

  template <class Op>
  __host__ __device__ void store(std::size_t i, T total, [[maybe_unused]] const Op& op) const {
    if constexpr (std::is_same_v<Op, Builtin>) {
      if (op.code == ReductionCode::avg) total = static_cast<T>(total / this->ranks);
    }
    this->out[i] = total;
  }
};

/// Leaves the reduction of ranks 0 to r in slot r, and that up to rank `last` in the output too.
template <class T>
struct ScanStep : Inputs<T> {
  ScanStep(const Call& call, int its_last) noexcept : Inputs<T>(call), last(its_last) {}

  __host__ __device__ void keep_prefix(int end, std::size_t i, const T& total) const {
    this->slot(end, i) = total;
  }

  /// The output may be the input, so it is written at the end.
  template <class Op>
  __host__ __device__ void store(std::size_t i, const T& /*total*/, const Op& /*op*/) const {
    if (last >= 0) this->out[i] = this->slot(last, i);
  }

  int last;
};

// The host and the device each have their own loop. In a function for both, nvcc would only warn
// of a functor that cannot run on the device, and the results would be wrong.

template <template <class> class Step, class T, class Op>
void combine_on_host(const Step<T>& step, Op op) {
  for (std::size_t i = 0; i < step.count; ++i) {
    T total = step.at(0, i);
    step.keep_prefix(0, i, total);
    for (int from = 1; from < step.ranks; ++from)
      step.keep_prefix(from, i, total = static_cast<T>(op(total, step.at(from, i))));
    step.store(i, total, op);
  }
}

#ifdef __CUDACC__
template <template <class> class Step, class T, class Op>
__global__ void combine_kernel(Step<T> step, Op op) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < step.count;
       i += threads) {
    T total = step.at(0, i);
    step.keep_prefix(0, i, total);
    for (int from = 1; from < step.ranks; ++from)
      step.keep_prefix(from, i, total = static_cast<T>(op(total, step.at(from, i))));
    step.store(i, total, op);
  }
}
#endif

/// `step` is a `ReduceStep` or a `ScanStep`.
template <class B, template <class> class Step, class T, class Op>
void launch_combine(const Step<T>& step, const Op& op, cudaStream_t stream) {
  using Host = typename HostOf<B>::Type;
  if constexpr (!std::is_void_v<Host>) {
    static_cast<Host&>(BackendOf<B>::get()).enqueue(stream, [step, op] {
      combine_on_host(step, op);
    });
  } else {
#ifdef __CUDACC__
    // A thread for each element, or as many as fill a GPU.
    constexpr std::size_t threads = 256;
    constexpr std::size_t most_blocks = 4096;
    const auto blocks =
        static_cast<unsigned>(std::min(most_blocks, (step.count + threads - 1) / threads));
    launch_kernel(combine_kernel<Step, T, Op>, blocks, threads, stream, step, op);
#else
    static_assert(if_used<false, B>,
                  "nccl_cpp: on a GPU, a functor or a 16-bit integer needs nvcc");
#endif
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
