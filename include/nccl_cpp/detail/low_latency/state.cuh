#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/low_latency/bulk.cuh"
#include "nccl_cpp/detail/low_latency/control.cuh"
#include "nccl_cpp/detail/low_latency/launch.cuh"
#include "nccl_cpp/detail/low_latency/packets.cuh"
#include "nccl_cpp/detail/low_latency/stream_order.hpp"
#include "nccl_cpp/window.hpp"

// What a `LowLatency` owns, how it chooses a kernel, and how it submits one.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

constexpr std::size_t divide_up(std::size_t total, std::size_t part) noexcept {
  return (total + part - 1) / part;
}

enum class Method : std::uint8_t { one_shot, two_shot, bulk, nccl };

/// What the ranks have agreed on. A method depends on this and on arguments that must be the same
/// on all ranks, and on nothing else.
struct Limits {
  unsigned blocks = 0;  // It is 0 if everything goes to NCCL.
  std::size_t one_shot_bytes = 0;
  std::size_t packet_bytes = 0;
  std::size_t max_bytes = 0;

  [[nodiscard]] Method method_for(std::size_t bytes) const noexcept {
    if (blocks == 0 || bytes == 0 || bytes > max_bytes) return Method::nccl;
    if (bytes > packet_bytes) return Method::bulk;
    return bytes <= one_shot_bytes ? Method::one_shot : Method::two_shot;
  }
  [[nodiscard]] unsigned grid_for(std::size_t tiles) const noexcept {
    return static_cast<unsigned>(std::min<std::size_t>(tiles, blocks));
  }
};

template <class B>
struct State : std::enable_shared_from_this<State<B>> {
  using Gpu = typename GpuOf<B>::Type;

  explicit State(Rank& its_rank) : comm(non_owning<B>(its_rank)) {}

  Communicator<B> comm;
  Limits limits;
  Team team{};
  Buffer<char, B> memory;
  Window<char, B> window;
  Buffer<Counters, B> counters;
  Buffer<std::int64_t, B> headers;  // For an all-to-all that goes through the host.

  [[nodiscard]] const RankPtr& owner() const noexcept { return Access::state(comm); }

  /// Every call comes here first, even one that goes to NCCL, so that the rules are the same on
  /// every machine. An open group or capture keeps the window alive.
  void admit(const StreamState& stream, const Context& context) {
    order_.admit_call(*owner(), stream.handle, context);
    const std::shared_ptr<const void> graph = capture_life();
    const bool is_new_graph = graph != nullptr && graph != graph_.lock();
    if (process::open_queue != nullptr || is_new_graph)
      keep_in_open_scopes(RankPtr(this->shared_from_this(), owner().get()));
    if (!is_new_graph) return;
    before_graph_launch([this](const Call& launch) {
      if (launch.comm == owner()->lifecycle.handle())
        order_.admit_launch(*owner(), launch.stream, launch.device, launch.context);
    });
    graph_ = graph;
  }

  /// Calls `use(launch)` with the launch of an all-reduce by any method but `nccl`.
  template <class Data, class Use>
  void with_all_reduce(Method method, const Data& data, const Use& use) const {
    if (method == Method::bulk) {
      const std::size_t part = divide_up(divide_up(data.bytes, vector_bytes), team.ranks);
      return use(Launch<Gpu, BulkKernel<Data>>{{team, data, static_cast<unsigned>(part)},
                                               limits.grid_for(divide_up(part, Gpu::threads))});
    }
    // With many peers a block has many stores to make, so one shot uses more, smaller tiles.
    const bool is_one_shot = method == Method::one_shot;
    const std::size_t step = is_one_shot && team.ranks > 2 ? Gpu::threads / 4 : Gpu::threads;
    const std::size_t units = divide_up(data.bytes, unit_bytes);
    const auto tile = static_cast<unsigned>(divide_up(units, limits.blocks * step) * step);
    const auto tiles = static_cast<unsigned>(divide_up(units, tile));
    if constexpr (std::is_same_v<Data, BufferData>) {
      if (is_one_shot && tile <= Gpu::threads)
        return use(Launch<Gpu, SmallKernel>{{team, {data, tiles, tile}}, tiles});
    }
    with_packets(method, PlainWork<Data, most_depth>{data, tiles, tile}, use);
  }

  /// Likewise, for one shot or two.
  template <class Work, class Use>
  void with_packets(Method method, const Work& work, const Use& use) const {
    const unsigned blocks = limits.grid_for(work.tiles);
    if (method == Method::two_shot)
      return use(Launch<Gpu, PacketKernel<Work, true>>{{team, work}, blocks});
    use(Launch<Gpu, PacketKernel<Work, false>>{{team, work}, blocks});
  }

  /// Launches a kernel, and records it as `operation` with the count and the type of `whole`.
  /// `name_uses(composite)` names the memory that it uses besides the input and output of `whole`.
  template <class AnyLaunch, class NameUses>
  void submit(Operation operation, Call& whole, const StreamState& stream, AnyLaunch launch,
              const NameUses& name_uses) const {
    Rank& rank = *owner();
    if (process::open_queue != nullptr || !rank.fast_path.is_allowed()) {
      return compose(owner(), whole, stream, [&](Composite& composite) {
        if (composite.checks_uses()) name_uses(composite);
        add_step(composite, whole, stream, launch);
        composite.finish(operation, whole.count, 2);
      });
    }
    whole.operation = operation;
    aborting_on_error(owner(), [&] {
      launch_on(owner(), whole.context, [&](CurrentCall& /*current*/) {
        rank.runtime.begin_launch(rank, stream, rank.device, whole.context);
        set_timeout(*team.control, rank.timeout);
        rank.recorder.note(whole);
        const DeviceGuard guard(rank.backend, rank.device);
        if (!loaded_.find(launch)) loaded_.load(launch);
        launch(whole);
        rank.runtime.end_launch(rank, stream, rank.device, whole.context);
      });
    });
  }

  /// Queues a kernel on the buffers of `whole`, and loads it now. A load in its first launch would
  /// wait for the group's earlier kernels, and they for ranks that this thread has yet to launch.
  template <class AnyLaunch>
  void add_step(Composite& composite, const Call& whole, const StreamState& stream,
                AnyLaunch launch) const {
    Rank& rank = *owner();
    if (!loaded_.find(launch)) {
      // It may wait for any kernel of the device, so it is timed as a launch is.
      launch_on(owner(), whole.context, [&](CurrentCall& /*current*/) {
        rank.runtime.begin_launch(rank, stream, rank.device, whole.context);
        const DeviceGuard guard(rank.backend, rank.device);
        loaded_.load(launch);
      });
    }
    if (team.control != nullptr) set_timeout(*team.control, rank.timeout);
    Call& step = composite.local_step(whole.in, whole.out, 0, 1, launch);
    step.in_count = whole.in_count;
    step.out_count = whole.out_count;
  }

  /// Submits an all-reduce of the buffers of `whole`.
  void all_reduce(Method method, Call& whole, const StreamState& stream) const {
    with_all_reduce(method, data_of_call(whole), [&](const auto& launch) {
      submit(Operation::low_latency_all_reduce, whole, stream, launch, [](Composite& /*none*/) {});
    });
  }

  static BufferData data_of_call(const Call& call) noexcept {
    return {static_cast<const char*>(call.in), static_cast<char*>(call.out),
            static_cast<std::uint32_t>(call.bytes()), call.element.type};
  }

 private:
  StreamOrder order_;
  std::weak_ptr<const void> graph_;  // The latest `Graph` that has captured a call.
  mutable LoadedKernels loaded_;
};

template <class B>
State<B>& state_of(const std::shared_ptr<State<B>>& state, const char* name, CallSite site) {
  if (!state) Context{name, site}.refuse("the LowLatency is empty or moved-from");
  return *state;
}

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
