#pragma once

#include <chrono>
#include <utility>

#include "nccl_cpp/detail/boundary.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Owns a CUDA event: a point in a stream that other streams or the host can wait for.
template <class B>
class Event {
 public:
  Event() noexcept = default;

  /// `where` is a device index or a communicator; `flags` are CUDA's.
  explicit Event(detail::Placement<B> where, unsigned flags = cudaEventDefault,
                 CallSite site = CallSite::current())
      : state_(where.create("Event", site, [&](detail::Backend& backend, const detail::Context&) {
          return detail::EventState{
              backend.create_event(flags), &backend, &where.runtime(), where.device(), {}};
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
    state_.runtime->record_event(state_, stream, context);
  }

  /// Whether the stream has passed the mark. Throws if an operation before the mark has failed.
  [[nodiscard]] bool ready(CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Event::ready", site);
    return state_.runtime->query_event(state_, context);
  }

  /// Waits for the mark, under the timeout of the communicators that have work before it.
  void synchronize(CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Event::synchronize", site);
    detail::refuse_inside_group_or_capture(context);
    state_.runtime->wait_for_event(state_, context);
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

  detail::EventState state_;
};

template <class B, class... Rest>
Event(const Communicator<B>&, Rest...) -> Event<B>;
template <class... Rest>
Event(int, Rest...) -> Event<Linked>;

NCCL_CPP_DETAIL_END_NAMESPACE
