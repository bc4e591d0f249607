#pragma once

#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/call/placement.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"
#include "nccl_cpp/linked.hpp"

namespace nccl_cpp {
namespace detail {

struct EventState {
  cudaEvent_t handle = nullptr;
  Backend* backend = nullptr;
  int device = -1;
  std::vector<Watch> work;  // What was on the stream when the event was last recorded.

  void check(const Context& context) const {
    if (handle == nullptr) context.refuse("the event is empty or moved-from");
  }

  [[nodiscard]] std::vector<Watch> unreported_work() const {
    std::vector<Watch> left = work;
    process::registry().drop_reported(left);
    return left;
  }
};

/// Makes `stream` wait for `mark`, and its waits cover the work before that. A default stream is
/// that of the event's device.
inline void order_after(const StreamState& stream, const EventState& mark, const Context& context) {
  mark.check(context);
  refuse_to_overtake(context, stream.handle);
  context.attempt([&] {
    const DeviceGuard guard(*mark.backend, stream.device >= 0 ? stream.device : mark.device);
    // It may join a capture, which another thread's query would spoil.
    std::unique_lock<std::mutex> lock(process::registry().mutex, std::defer_lock);
    if (process::open_capture != nullptr) lock.lock();
    mark.backend->order_after(stream.handle, mark.handle);
  });
  for (const Watch& watch : mark.unreported_work()) {
    const std::lock_guard<CallLock> inside = watch.rank->enter(context);
    note_launch(*watch.rank, track_call(*watch.rank, stream, watch.tracker->last_call.get()));
  }
}

}  // namespace detail

/// Owns a CUDA event: a point in a stream that other streams or the host can wait for.
template <class B = Linked>
class Event {
 public:
  Event() noexcept = default;

  /// `where` is a device index or a communicator; `flags` are CUDA's.
  explicit Event(detail::Placement<B> where, unsigned flags = cudaEventDefault,
                 CallSite site = CallSite::current())
      : state_(where.create("Event", site, [&](detail::Backend& backend, const detail::Context&) {
          return detail::EventState{backend.create_event(flags), &backend, where.device(), {}};
        })) {}

  Event(const Event&) = delete;             // nccl_cpp: an Event has one owner; move it
  Event& operator=(const Event&) = delete;  // nccl_cpp: an Event has one owner; move it
  Event(Event&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Event& operator=(Event&& other) noexcept {
    Event old(std::move(other));
    std::swap(state_, old.state_);
    return *this;
  }
  ~Event() {
    if (*this) detail::ignore_errors([&] { state_.backend->destroy_event(state_.handle); });
  }

  explicit operator bool() const noexcept { return state_.handle != nullptr; }
  /// Null if empty.
  [[nodiscard]] cudaEvent_t native_handle() const noexcept { return state_.handle; }
  /// -1 if empty.
  [[nodiscard]] int device() const noexcept { return state_.device; }

  /// Marks the present end of `stream`. Refused if an open `Group` holds a call for that stream.
  void record(detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
    const detail::Context context = checked("Event::record", site);
    stream.check(*state_.backend, device(), context);
    detail::refuse_to_overtake(context, stream.handle);
    state_.work.clear();
    detail::process::registry().find_work(*state_.backend, device(), stream, state_.work);
    context.attempt([&] {
      const detail::DeviceGuard guard(*state_.backend, device());
      state_.backend->record_event(state_.handle, stream.handle);
    });
  }

  /// Whether the stream has passed the mark. Throws if an operation before the mark has failed.
  [[nodiscard]] bool ready(CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Event::ready", site);
    detail::Wait waiting(context);
    const bool passed = context.attempt([&] {
      // Once it has passed, this wait ends at once, and rethrows what a Host function threw.
      return state_.backend->event_has_passed(state_.handle) &&
             state_.backend->await_event(state_.handle, {});
    });
    watch(waiting);
    return waiting.look(passed);
  }

  /// Waits for the mark, under the timeout of the communicators that have work before it.
  void synchronize(CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Event::synchronize", site);
    detail::refuse_inside_group_or_capture(context);
    detail::Wait waiting(context);
    watch(waiting);
    waiting.until([&](const detail::Waiting& so_far) {
      return state_.backend->await_event(state_.handle, so_far);
    });
  }

  /// The time from `start` to this event. Both must have passed.
  [[nodiscard]] std::chrono::duration<double> since(const Event& start,
                                                    CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Event::since", site);
    start.state_.check(context);
    return context.attempt(
        [&] { return state_.backend->time_between(start.state_.handle, state_.handle); });
  }

 private:
  friend struct detail::Access;

  detail::Context checked(const char* name, CallSite site) const {
    const detail::Context context{name, site};
    state_.check(context);
    return context;
  }

  void watch(detail::Wait& waiting) const {
    for (const detail::Watch& work : state_.unreported_work()) waiting.watch(work);
  }

  detail::EventState state_;
};

template <class B, class... Rest>
Event(const Communicator<B>&, Rest...) -> Event<B>;
template <class... Rest>
Event(int, Rest...) -> Event<Linked>;

}  // namespace nccl_cpp
