#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/detail/base/vector.hpp"
#include "nccl_cpp/detail/call/open_scopes.hpp"
#include "nccl_cpp/detail/call/stream_state.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

struct Locality;

struct GraphExec;
struct QueuedCall;
struct Runtime;
struct StreamId;
class StreamTracker;
using RankPtr = std::shared_ptr<Rank>;

/// A view of one rank or of several.
class RankList {
 public:
  RankList(const RankPtr& rank) noexcept : begin_(&rank), end_(&rank + 1) {}
  RankList(const Vector<RankPtr>& ranks) noexcept
      : begin_(ranks.data()), end_(ranks.data() + ranks.size()) {}

  [[nodiscard]] const RankPtr* begin() const noexcept { return begin_; }
  [[nodiscard]] const RankPtr* end() const noexcept { return end_; }

 private:
  const RankPtr* begin_;
  const RankPtr* end_;
};

/// A rank whose deadline and errors a wait observes, and the launch that it waits for, if any.
struct Watch {
  RankPtr rank;
  std::shared_ptr<StreamTracker> tracker{};
  std::uint64_t launch = 0;
  bool known = false;  // Its failure has been reported, so only the deadline is left to observe.
};

struct EventState {
  cudaEvent_t handle = nullptr;
  Backend* backend = nullptr;
  const Runtime* runtime = nullptr;
  int device = -1;
  Vector<Watch> work;  // What was on the stream when the event was last recorded.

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

enum class MemoryKind : std::uint8_t { device, registrable, pinned, pool };

/// Where memory comes from, and must go back to.
struct Allocator {
  Backend* backend = nullptr;
  int device = -1;
  MemoryKind kind = MemoryKind::device;
};

/// An allocation, which may be larger than was asked for.
struct Block {
  void* memory = nullptr;
  std::size_t bytes = 0;
};

/// The runtime, as code that only uses a communicator reaches it. Each rank, buffer, stream and
/// event points to this table. So in header-only mode the compiler emits these functions only in a
/// file that makes a communicator, or names a device by its index. Each is described at its
/// definition. A `device` beside a stream says whose default stream is meant.
struct Runtime {
  // Launches.
  void (*dispatch_slow)(const RankPtr& owner, Call&& call, const StreamState& stream, Queue* group);
  Call* (*queue_call)(Queue& group, const RankPtr& owner, cudaStream_t stream, Backend* its_backend,
                      int its_device, bool is_direct);
  StreamTracker* (*switch_tracker)(Rank& rank, StreamState stream, int device);
  void (*await_launch)(const Rank& rank, ncclComm_t comm, cudaStream_t stream);
  ncclComm_t (*begin_launch)(Rank& rank, const StreamState& stream, int device,
                             const Context& context);
  void (*end_launch)(Rank& rank, const StreamState& stream, int device, const Context& context);
  void (*run_blocking)(const Vector<RankPtr>& ranks, const Context& context, Callback<> call);
  void (*begin_capture)(Backend& backend, cudaStream_t stream, CaptureState& capture);
  void (*end_capture)() noexcept;

  Vector<RankPtr> (*all_ranks)();
  Locality (*locality)(Rank& rank, const Context& context);

  // Checks before a launch.
  ncclComm_t (*ready_handle)(Rank& rank, const Context& context);
  void (*admit)(Rank& rank, Call& call, const StreamState& stream);
  void (*inspect)(Backend& backend, const Call& call, const StreamState& stream);
  void (*inspect_buffer)(Backend& backend, const Call& call, const char* role, const void* data,
                         std::size_t count);
  void (*record_and_compare)(const Vector<QueuedCall>& calls, const Context& context);

  // Waits and events.
  void (*wait_for_targets)(const WaitTarget* targets, std::size_t count, const Context& context);
  void (*wait_for_stream)(Backend& backend, int device, const StreamState& stream,
                          const Context& context);
  bool (*has_unreported)(const Rank& rank, const StreamId& stream);
  void (*wait_for_barriers)(const Queue& queue);
  bool (*flush)(const RankPtr& rank, const Context& context, FlushScope scope);
  void (*record_event)(EventState& event, const StreamState& stream, const Context& context);
  bool (*query_event)(const EventState& event, const Context& context);
  void (*wait_for_event)(const EventState& event, const Context& context);
  void (*order_after)(const StreamState& stream, const EventState& mark, const Context& context);

  // Memory, and the release of what has died.
  Block (*allocate)(const Allocator& allocator, std::size_t bytes, const Context& context);
  Block (*allocate_for)(const Rank& rank, std::size_t bytes, const Context& context);
  Block (*allocate_on_stream)(const Allocator& allocator, std::size_t bytes, cudaStream_t stream,
                              const Context& context);
  bool (*skips_registration)(Backend& backend, const void* memory);
  std::size_t (*find_scratch)(Rank& rank, std::size_t bytes, cudaStream_t stream,
                              const Context& context);
  void (*release_memory)(const Allocator& allocator, Block block) noexcept;
  void (*release_on_stream)(const Allocator& allocator, Block block, cudaStream_t stream,
                            const std::shared_ptr<void>& stream_owner) noexcept;
  void (*release_stream)(const StreamState& stream) noexcept;
  void (*release_graph)(const std::shared_ptr<GraphExec>& graph) noexcept;
  void (*release_dead_resources)(Backend& backend) noexcept;
  void (*reclaim_after_group)() noexcept;

  // Failure and teardown. The first three always throw.
  void (*raise_failure)(Rank& rank, Context context);
  void (*fail_ranks)(RankList ranks, Rank& at_fault, const Fault& fault, const Context& context);
  void (*raise_launch_fault)(const RankPtr& rank, const Fault& fault, const char* name,
                             const char* file, int line);
  void (*abort_failed)(RankList ranks) noexcept;
  void (*abort_rank)(const RankPtr& rank, const char* reason, CallSite site);
  void (*revoke)(const RankPtr& rank, const Context& context);
  void (*close_rank)(const RankPtr& rank, const Context& context);
  void (*detach)(Rank& rank) noexcept;
};

NCCL_CPP_DETAIL_API const Runtime& runtime_table() noexcept;

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
