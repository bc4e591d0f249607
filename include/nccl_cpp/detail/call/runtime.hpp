#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "nccl_cpp/detail/call/open_scopes.hpp"
#include "nccl_cpp/detail/call/stream_state.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

struct DeferredRelease;
struct QueuedCall;
struct Runtime;
class ScratchLease;
struct StreamTracker;

using RankPtr = std::shared_ptr<Rank>;

/// A rank whose deadline and errors a wait observes, and the launch that it waits for, if any.
struct Watch {
  RankPtr rank;
  StreamTracker* tracker = nullptr;
  std::uint64_t launch = 0;
  bool known = false;  // Its failure has been reported, so only the deadline is left to observe.
};

struct EventState {
  cudaEvent_t handle = nullptr;
  Backend* backend = nullptr;
  const Runtime* runtime = nullptr;
  int device = -1;
  std::vector<Watch> work;  // What was on the stream when the event was last recorded.

  void check(const Context& context) const {
    if (handle == nullptr) context.refuse("the event is empty or moved-from");
  }
};

/// A stream to wait for, and a rank whose deadline and errors that wait observes.
struct WaitTarget {
  const RankPtr* rank;
  StreamState stream;
};

/// Which work a flush waits for. The user's own streams cannot be queried, so covering them takes a
/// wait for the whole device. That wait is skipped while another communicator may have work there.
enum class FlushScope : bool { our_streams, all_streams };

/// The runtime, as code that only uses a communicator reaches it. Each rank, buffer, stream and
/// event points to this table. So in header-only mode the compiler emits these functions only in a
/// file that makes a communicator, or names a device by its index. Each is described at its
/// definition.
struct Runtime {
  // Launches.
  void (*dispatch_slow)(const RankPtr& owner, Call call, StreamState stream, Queue* group);
  StreamTracker* (*switch_tracker)(Rank& rank, StreamState stream);
  void (*await_launch)(const Rank& rank, ncclComm_t comm, cudaStream_t stream);

  void (*follow_launch)(const Rank& rank, cudaStream_t stream, const Context& context);
  void (*run_blocking)(const std::vector<RankPtr>& ranks, const Context& context,
                       std::function<void()> call);

  // Checks before a launch.
  ncclComm_t (*ready_handle)(Rank& rank, const Context& context);
  void (*admit)(Rank& rank, Call& call, const StreamState& stream);
  void (*inspect)(Backend& backend, const Call& call, const StreamState& stream);
  void (*inspect_buffer)(Backend& backend, const Call& call, const char* role, const void* data,
                         std::size_t count);
  void (*record_and_compare)(const std::vector<QueuedCall>& calls, const Context& context);
  void (*check_propagated_errors)(Rank& rank, cudaStream_t stream);

  // Waits and events.
  void (*wait_for_targets)(const WaitTarget* targets, std::size_t count, const Context& context);
  void (*wait_for_stream)(Backend& backend, int device, const StreamState& stream,
                          const Context& context);
  void (*wait_for_barriers)(const Queue& queue);
  bool (*flush)(const RankPtr& rank, const Context& context, FlushScope scope);
  void (*record_event)(EventState& event, const StreamState& stream, const Context& context);
  bool (*query_event)(const EventState& event, const Context& context);
  void (*wait_for_event)(const EventState& event, const Context& context);
  void (*order_after)(const StreamState& stream, const EventState& mark, const Context& context);

  // Memory.
  void* (*allocate)(Backend& backend, int device, std::size_t bytes, const Context& context,
                    bool is_registrable);
  void* (*allocate_for)(const Rank& rank, std::size_t bytes, const Context& context);
  ScratchLease (*lease_scratch)(Rank& rank, std::size_t bytes, cudaStream_t stream,
                                const Context& context);
  void (*release_memory)(Backend& backend, int device, void* memory, std::size_t bytes,
                         bool is_registrable) noexcept;
  void (*release_stream)(const StreamState& stream) noexcept;
  void (*defer_release)(const DeferredRelease& item) noexcept;
  void (*reclaim_idle)() noexcept;

  // Failure and teardown. The first three always throw.
  void (*raise_failure)(Rank& rank, Context context);
  void (*raise_launch_fault)(const RankPtr& rank, const Fault& fault, const char* name,
                             const char* file, int line);
  void (*raise_group_fault)(const Queue& queue, const Fault& fault, const Context& context);
  void (*fail_rank)(Rank& rank, const Fault& cause);
  void (*abort_failed)(std::vector<RankPtr> ranks) noexcept;
  void (*abort_rank)(const RankPtr& rank, const char* reason, CallSite site);
  void (*revoke)(const RankPtr& rank, const Context& context);
  void (*close_rank)(const RankPtr& rank, const Context& context);
  void (*detach)(Rank& rank) noexcept;
};

NCCL_CPP_DETAIL_API const Runtime& runtime_table() noexcept;

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
