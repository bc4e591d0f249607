#pragma once

#include <mutex>
#include <vector>

#include "nccl_cpp/detail/runtime/wait.hpp"

// An event remembers the work before it, so that waits for it observe those ranks.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The work before the event whose outcome the user has yet to learn.
inline std::vector<Watch> unreported_work(const EventState& event) {
  std::vector<Watch> left = event.work;
  process::registry().drop_reported(left);
  return left;
}

inline void record_event(EventState& event, const StreamState& stream, const Context& context) {
  event.work.clear();
  process::registry().find_work(*event.backend, event.device, stream, event.work);
  context.attempt([&] {
    const DeviceGuard guard(*event.backend, event.device);
    event.backend->record_event(event.handle, stream.handle);
  });
}

/// Whether the event has passed. Throws what a wait for it would throw at once.
inline bool query_event(const EventState& event, const Context& context) {
  Wait wait(context);
  const bool passed = context.attempt([&] {
    // Once it has passed, this wait ends at once, and rethrows what a Host function threw.
    return event.backend->event_has_passed(event.handle) &&
           event.backend->await_event(event.handle, {});
  });
  for (const Watch& work : unreported_work(event)) wait.watch(work);
  return wait.check_once(passed);
}

inline void wait_for_event(const EventState& event, const Context& context) {
  Wait wait(context);
  for (const Watch& work : unreported_work(event)) wait.watch(work);
  wait.until(
      [&](const Waiting& so_far) { return event.backend->await_event(event.handle, so_far); });
}

/// Makes `stream` wait for `mark`, so that waits for the stream also cover the work before the
/// event. A default stream is taken to be that of the event's device.
inline void order_after(const StreamState& stream, const EventState& mark, const Context& context) {
  context.attempt([&] {
    const DeviceGuard guard(*mark.backend, stream.device >= 0 ? stream.device : mark.device);
    // The stream may join a capture, which another thread's query would invalidate.
    std::unique_lock<std::mutex> lock(process::registry().mutex, std::defer_lock);
    if (process::open_capture != nullptr) lock.lock();
    mark.backend->order_after(stream.handle, mark.handle);
  });
  for (const Watch& watch : unreported_work(mark)) {
    const std::lock_guard<CallLock> inside = watch.rank->enter(context);
    note_launch(*watch.rank, track_call(*watch.rank, stream, watch.tracker->last_call.get()));
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
