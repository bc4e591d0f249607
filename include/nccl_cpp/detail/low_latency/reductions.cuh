#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "nccl_cpp/detail/kernels/plan.cuh"
#include "nccl_cpp/detail/low_latency/epilogue.cuh"
#include "nccl_cpp/detail/low_latency/state.cuh"

// The checks and the steps of the all-reduces of a `LowLatency`.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

/// The other ranks cannot tell that one has a `Strided`, so that one cannot go to NCCL alone.
template <class In, class Out>
constexpr bool check_not_strided() noexcept {
  constexpr bool is_fine = !is_strided_view<Plain<In>> && !is_strided_view<Plain<Out>>;
  static_assert(is_fine, "nccl_cpp: a LowLatency takes no Strided; pass the communicator instead");
  return is_fine;
}

/// An all-reduce, whose buffers `name_buffers(request)` gives. `T` is their element type.
template <class T, class B, class Op, class NameBuffers>
void reduce_buffers(State<B>& state, const Op& op, const StreamState& stream, CallSite site,
                    const NameBuffers& name_buffers) {
  Request<B> request(Operation::all_reduce, state.comm, stream, site);
  request.template reduction<T>(op);
  name_buffers(request);
  request.resolve_type();
  state.admit(stream, request.context());
  if constexpr (has_gpu<B>) {
    Call& call = request.call();
    const Method method = state.limits.method_for(call.bytes());
    if (method != Method::nccl && call.reduction == ReductionCode::sum &&
        is_summable(call.element.type))
      return state.all_reduce(method, call, stream);
  }
  request.template submit_reduction<T>(op);
}

/// Returns false, and does nothing, if the plan must go to NCCL. A kernel reads the plan's own
/// table of chunks, each padded to the longest.
template <class B>
bool try_plan(const State<B>& state, const Plan<B>& plan, Call& whole, const StreamState& stream) {
  const Schedule& schedule = plan.exact.schedule;
  const auto is_supported = [&](std::size_t i) {
    return is_summable(plan.tensors[i].element.type);
  };
  if (whole.reduction != ReductionCode::sum || plan.wire != Type::float32 ||
      !std::all_of(plan.kinds.begin(), plan.kinds.end(), is_supported))
    return false;
  unsigned shift = 0;
  while (std::size_t{1} << shift < std::max(schedule.longest_chunk, vector_bytes)) ++shift;
  const Round& last = schedule.rounds.back();
  const std::size_t bytes = (last.first_chunk + last.chunks) << shift;
  const Method method = state.limits.method_for(bytes);
  if (method == Method::nccl) return false;

  check_same_device("plan", plan.device, whole.device, whole.context);
  whole.element = {Type::tensor, plan.fingerprint};
  whole.count = plan.tensors.size();
  const PlanData data{plan.exact.chunks, static_cast<std::uint32_t>(bytes), shift,
                      static_cast<float>(plan.scale)};
  state.with_all_reduce(method, data, [&](const auto& launch) {
    state.submit(Operation::low_latency_all_reduce, whole, stream, launch,
                 [&](Composite& composite) {
                   for (const Region& tensor : plan.tensors) composite.use(tensor, true);
                 });
  });
  return true;
}

/// The validated buffers of an all-reduce with an epilogue.
template <class B, class T>
class RowRequest : public Request<B> {
  static_assert(!std::is_void_v<T> &&
                    is_summable(type_of<std::conditional_t<std::is_void_v<T>, float, T>>),
                "nccl_cpp: an epilogue needs buffers of float, half or bfloat16");

 public:
  RowRequest(State<B>& state, const char* name, const Region& in, const Region& out,
             std::size_t row_size, const StreamState& stream, CallSite site)
      : Request<B>(Operation::all_reduce, state.comm, stream, site),
        state_(state),
        row_size_(row_size) {
    this->call().context.name = name;
    this->template reduction<T>(sum);
    this->input(in);
    this->output(out);
    if (row_size == 0 || row_size > INT32_MAX / sizeof(T) || in.count % row_size != 0 ||
        in.count / row_size > INT32_MAX) {
      this->context().refuse("the input has ", in.count,
                             " elements, which cannot be divided into rows of ", row_size);
    }
  }

  /// Refuses a buffer of the epilogue that overlaps the input or the output.
  void check_apart(const Region& region, const char* role) {
    this->check(region, role);
    const Call& call = this->call();
    const std::size_t bytes = region.count * sizeof(T);
    if (overlap(region.data, bytes, call.in, call.bytes()) ||
        overlap(region.data, bytes, call.out, call.bytes()))
      this->context().refuse("the ", role, " overlaps the input or the output");
  }

  template <class Epilogue, class NameUses>
  void submit(const Epilogue& epilogue, const NameUses& name_uses) {
    static_assert(std::is_trivially_copyable_v<Epilogue>,
                  "nccl_cpp: an epilogue must be trivially copyable");
    Call& whole = this->call();
    state_.admit(this->stream_, whole.context);
    const std::size_t row_bytes = row_size_ * sizeof(T);
    const RowWork<T, Epilogue> work{static_cast<const char*>(whole.in),
                                    static_cast<char*>(whole.out),
                                    static_cast<unsigned>(row_bytes),
                                    static_cast<unsigned>(whole.count / row_size_),
                                    static_cast<unsigned>(divide_up(row_bytes, unit_bytes)),
                                    epilogue};
    const Method method = state_.limits.method_for(whole.bytes());
    if constexpr (has_gpu<B>) {
      if (method < Method::bulk && divide_up(work.tiles, state_.limits.blocks) * work.tile_units <=
                                       state_.team.layout.lane_packets) {
        count_in_rows();
        return state_.with_packets(method, work, [&](const auto& launch) {
          state_.submit(Operation::low_latency_rows, whole, this->stream_, launch, name_uses);
        });
      }
    }
    compose(this->rank_, whole, this->stream_, [&](Composite& composite) {
      if (composite.checks_uses()) name_uses(composite);
      if (whole.count != 0) add_two_steps(composite, method, work);
      count_in_rows();
      composite.finish(Operation::low_latency_rows, whole.count, 2);
    });
  }

 private:
  /// Makes a row the call's element, so that its length is recorded and compared.
  void count_in_rows() noexcept {
    Call& whole = this->call();
    whole.element.size *= row_size_;
    whole.in_count = whole.out_count = whole.count /= row_size_;
  }

  template <class Work>
  void add_two_steps(Composite& composite, [[maybe_unused]] Method method, const Work& work) {
    const Call& whole = this->call();
    if (method == Method::nccl)
      composite.step(Operation::all_reduce, whole.in, whole.out, whole.count);
    if constexpr (has_gpu<B>) {
      if (method != Method::nccl) {
        state_.with_all_reduce(method, State<B>::data_of_call(whole), [&](const auto& launch) {
          state_.add_step(composite, whole, this->stream_, launch);
        });
      }
      using Gpu = typename State<B>::Gpu;
      constexpr unsigned widest_grid = 4096;
      state_.add_step(composite, whole, this->stream_,
                      Launch<Gpu, Work>{work, std::min(work.tiles, widest_grid),
                                        Gpu::template entry<Work, 1>()});
    } else {
      composite.local_step(nullptr, whole.out, whole.count, 1, [work](const Call& step) {
        static_cast<typename HostOf<B>::Type&>(BackendOf<B>::get()).enqueue(step.stream, [work] {
          work.run_on_host();
        });
      });
    }
  }

  State<B>& state_;
  std::size_t row_size_;
};

template <class T, class B>
void reduce_and_norm(RowRequest<B, T>& request, const Region& residual, const Region& weight,
                     float epsilon) {
  const Context& context = request.context();
  request.check_apart(residual, "residual");
  request.check_apart(weight, "weight");
  if (residual.count != request.call().count) {
    context.refuse("the input has ", request.call().count, " elements but the residual has ",
                   residual.count);
  }
  if (overlap(residual.data, residual.count * sizeof(T), weight.data, weight.count * sizeof(T)))
    context.refuse("the residual overlaps the weight");
  if (!(epsilon >= 0)) context.refuse("epsilon must not be negative or NaN");
  const RmsNorm<T> norm{static_cast<T*>(residual.data), static_cast<const T*>(weight.data),
                        weight.count, epsilon};
  request.submit(norm, [&](Composite& composite) {
    composite.use(residual, true);
    composite.use(weight, false);
  });
}

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
