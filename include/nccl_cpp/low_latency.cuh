#pragma once

// Collectives for small messages, with kernels of the library's own. On a GPU they need nvcc; on
// `Host` any compiler will do.

#include "nccl_cpp/detail/base/push_macros.hpp"

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp.hpp"
#include "nccl_cpp/detail/low_latency/reductions.cuh"
#include "nccl_cpp/detail/low_latency/setup.cuh"
#include "nccl_cpp/fused.cuh"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

// `fwd.hpp` may have given the default argument already.
#ifndef NCCL_CPP_DETAIL_DECLARED_LOW_LATENCY
#define NCCL_CPP_DETAIL_DECLARED_LOW_LATENCY
template <class B = Linked>
class LowLatency;
#endif

/// Owns a window through which the library's own kernels carry out small collectives on ordinary
/// buffers. You pass it in place of its communicator, which it does not keep open. What the kernels
/// cannot do goes to NCCL, on all ranks alike. It is experimental on several GPUs.
///
/// The rules of `Communicator` hold for its operations, and all ranks must pass their `LowLatency`
/// to the same calls, outside any raw NCCL group. A kernel that has waited for the communicator's
/// timeout fails the communicator, even if nobody waits for it. It may be destroyed while its work
/// is queued or running, and a `Graph` keeps it alive.
///
/// It serves one stream at a time. A call or the launch of a `Graph` on another stream throws
/// `InvalidArgument` until a wait has covered the earlier one, and so does a second stream in one
/// capture. A graph that you capture or launch by hand is not checked: you must order its launches
/// with the other calls, and keep the `LowLatency` alive for them.
template <class B>
class LowLatency {
 public:
  LowLatency() noexcept = default;
  LowLatency(const LowLatency&) = delete;             // nccl_cpp: it has one owner; move it
  LowLatency& operator=(const LowLatency&) = delete;  // nccl_cpp: it has one owner; move it
  LowLatency(LowLatency&&) noexcept = default;
  LowLatency& operator=(LowLatency&&) noexcept = default;

  /// Blocks until all ranks have made their windows and compared the kernels' results with NCCL's.
  /// If those differ or do not come in time, it warns and is not active, and `comm` stays usable.
  ///
  /// It throws `InvalidArgument` on all ranks if their options differ or are out of range, and
  /// inside a `Group` or the capture of a `Graph`. It also throws as `SymmetricBuffer` does.
  explicit LowLatency(const Communicator<B>& comm, const LowLatencyOptions& options = {},
                      CallSite site = CallSite::current())
      : state_(Setup(detail::only(comm), options, {"LowLatency", site}).run().front()) {}

  /// Makes one for each of `comms`, for one thread that drives several ranks and makes their calls
  /// in a `Group`. It throws as the constructor does, and `InvalidArgument` unless the ranks are of
  /// one communicator.
  static std::vector<LowLatency> for_ranks(const std::vector<Communicator<B>>& comms,
                                           const LowLatencyOptions& options = {},
                                           CallSite site = CallSite::current()) {
    const auto states = Setup(comms, options, {"LowLatency::for_ranks", site}).run();
    std::vector<LowLatency> made(states.size());
    for (std::size_t i = 0; i < states.size(); ++i) made[i].state_ = states[i];
    return made;
  }

  /// Returns false if it is default-constructed or moved-from.
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// Returns false if all calls go to NCCL. The answer is the same on all ranks. The kernels need
  /// 2 to 8 ranks on one machine with peer access, compute capability 7.0 and NCCL 2.29.
  [[nodiscard]] bool is_active() const noexcept { return state_ && state_->limits.blocks != 0; }

 private:
  friend struct detail::Access;
  using Setup = detail::low_latency::Setup<B>;

  std::shared_ptr<detail::low_latency::State<B>> state_;
};

/// All-reduces as the overload for a `Communicator` does, except that it takes no `Strided`. A
/// `sum` of float, half or bfloat16 up to `max_bytes` is one kernel, which adds in `float` and in
/// the order of the ranks. Anything else goes to NCCL. It only enqueues the work on `stream`.
template <class B, class In, class Out, class Op>
void all_reduce(const LowLatency<B>& fast, In&& in, Out&& out, const Op& op,
                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  namespace own = detail::low_latency;
  own::reduce_buffers<detail::Reduced<In, Out>>(
      own::state_of(detail::Access::state(fast), "all_reduce", site), op, stream, site,
      [&](detail::Request<B>& request) {
        if constexpr (own::check_not_strided<In, Out>()) {
          request.input(detail::as_input<B, In>(in));
          request.output(detail::as_output<B, Out, In>(out));
        }
      });
}

/// All-reduces in place. The contract is otherwise that of the overload with two buffers.
template <class B, class Data, class Op>
void all_reduce(const LowLatency<B>& fast, Data&& data, const Op& op, detail::StreamOn<B> stream,
                CallSite site = CallSite::current()) {
  all_reduce(fast, data, data, op, stream, site);
}

/// All-reduces a plan as the overload for a `Communicator` does. A `sum` of float, half and
/// bfloat16 tensors with `Wire::float32` is one kernel, if the plan fits in `max_bytes`. For that,
/// each tensor is padded to the power of two that holds the longest, or else to a multiple of 16
/// KiB.
template <class B, class Op>
void all_reduce(const LowLatency<B>& fast, Fused<B>& plan, const Op& op, detail::StreamOn<B> stream,
                CallSite site = CallSite::current()) {
  static_assert(detail::is_builtin<Op>, "nccl_cpp: a plan takes sum, avg or another Reduction");
  auto& state = detail::low_latency::state_of(detail::Access::state(fast), "all_reduce", site);
  detail::Request request(detail::Operation::all_reduce, state.comm, stream, site);
  request.template reduction<void>(op);
  detail::Plan<B>& tensors = detail::require(detail::Access::state(plan), request.context());
  state.admit(stream, request.context());
  if constexpr (detail::low_latency::has_gpu<B>) {
    if (detail::low_latency::try_plan(state, tensors, request.call(), stream)) return;
  }
  tensors.submit(state.comm, request.call(), stream);
}

/// Sums all ranks' `in`, which has rows of `row_size` elements of float, half or bfloat16, and
/// passes each row through `epilogue` into `out`, which may be `in`. It only enqueues the work on
/// `stream`: one kernel for a small input, or else an all-reduce and a second kernel.
///
/// The epilogue is copied to the device, and has two `const` functions that run there. First
/// `float prepare(std::size_t row, std::size_t column, T& value)` gets each sum and may change it.
/// Then `T finish(std::size_t row, std::size_t column, T value, float total)` returns each element
/// of `out`, where `total` adds up what `prepare` returned for that row. Elements come in no order,
/// and the epilogue must not touch `in` or `out`.
///
/// All ranks must pass the same count, element type and `row_size`. It throws `InvalidArgument` as
/// `all_reduce` does, and if the input is not whole rows.
template <class B, class In, class Out, class Epilogue>
void all_reduce_rows(const LowLatency<B>& fast, In&& in, Out&& out, std::size_t row_size,
                     const Epilogue& epilogue, detail::StreamOn<B> stream,
                     CallSite site = CallSite::current()) {
  constexpr const char* name = "all_reduce_rows";
  detail::low_latency::RowRequest<B, detail::Reduced<In, Out>>(
      detail::low_latency::state_of(detail::Access::state(fast), name, site), name,
      detail::as_input<B, In>(in), detail::as_output<B, Out, In>(out), row_size, stream, site)
      .submit(epilogue, [](detail::Composite& /*unknown*/) {});
}

/// Adds the sum of all ranks' `in` to `residual`, and then sets each row of `out` to
/// `residual * weight / sqrt(mean(residual * residual) + epsilon)`. A row is as long as `weight`.
/// It computes in `float`, and rounds the sum and the new residual to the element type.
///
/// It is an `all_reduce_rows`, with the same contract. It also throws `InvalidArgument` if the
/// residual is not as long as the input, if it or the weight overlaps another buffer, and if
/// `epsilon` is negative.
template <class B, class In, class Residual, class Weight, class Out>
void all_reduce_rms_norm(const LowLatency<B>& fast, In&& in, Residual&& residual, Weight&& weight,
                         Out&& out, float epsilon, detail::StreamOn<B> stream,
                         CallSite site = CallSite::current()) {
  using T = detail::ValueOf<In>;
  static_assert(
      std::is_same_v<detail::ValueOf<Residual>, T> && std::is_same_v<detail::ValueOf<Weight>, T>,
      "nccl_cpp: the residual and the weight must have the input's element type");
  constexpr const char* name = "all_reduce_rms_norm";
  const detail::Region weights = detail::as_input<B, Weight>(weight);
  detail::low_latency::RowRequest<B, T> request(
      detail::low_latency::state_of(detail::Access::state(fast), name, site), name,
      detail::as_input<B, In>(in), detail::as_output<B, Out, In>(out), weights.count, stream, site);
  detail::low_latency::reduce_and_norm(request, detail::as_output<B, Residual>(residual), weights,
                                       epsilon);
}

/// Sends rows of `row_size` elements, whose counts are in device memory. `in` begins with
/// `in_counts[0]` rows for rank 0, then those for rank 1, and so on. `out` gets the rows from all
/// ranks in the same way, and `out_counts` how many came from each. Counts are `int`.
///
/// With an input of up to `max_bytes`, it only enqueues one kernel on `stream`. Otherwise, or if
/// `fast` is not active, it waits for `stream` and takes the counts through the host to NCCL. It
/// then throws `Unsupported` inside a `Group` or a capture.
///
/// All ranks must pass inputs of the same size and type, which need not be full, and the same
/// `row_size`. It throws `InvalidArgument` if buffers overlap, are not whole rows, or lack one
/// count for each rank. Counts that are negative or exceed any rank's input or output fail the
/// communicator on all ranks, so this call or the next wait throws `Error`.
template <class B, class In, class InCounts, class Out, class OutCounts>
void all_to_all_v(const LowLatency<B>& fast, In&& in, InCounts&& in_counts, Out&& out,
                  OutCounts&& out_counts, std::size_t row_size, detail::StreamOn<B> stream,
                  CallSite site = CallSite::current()) {
  static_assert(std::is_same_v<detail::ValueOf<InCounts>, int> &&
                    std::is_same_v<detail::ValueOf<OutCounts>, int>,
                "nccl_cpp: counts on the device must be buffers of int");
  auto& state = detail::low_latency::state_of(detail::Access::state(fast), "all_to_all_v", site);
  detail::low_latency::RoutingRequest<B> request(
      state,
      {detail::as_input<B, In>(in), detail::as_input<B, InCounts>(in_counts),
       detail::as_output<B, Out, In>(out), detail::as_output<B, OutCounts>(out_counts)},
      row_size, stream, site);
  state.admit(stream, request.context());
  if (!request.try_kernel()) request.through_host(state.headers, stream);
}

NCCL_CPP_DETAIL_END_NAMESPACE

#include "nccl_cpp/detail/base/pop_macros.hpp"
