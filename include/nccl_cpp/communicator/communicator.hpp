#pragma once

#include <cstddef>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp/backend/linked.hpp"
#include "nccl_cpp/communicator/lifetime.hpp"
#include "nccl_cpp/communicator/unique_id.hpp"
#include "nccl_cpp/core/access.hpp"

namespace nccl_cpp {
namespace detail {

inline Rank& require(const RankPtr& rank, const char* name, CallSite site) {
  if (rank == nullptr) {
    Context{name, site}.refuse("the communicator is empty, moved-from or closed");
  }
  return *rank;
}

/// Makes `wait` cover `stream`, and `rank` even if it has no work there.
inline void add_to_wait(Wait& wait, const RankPtr& rank, const StreamState& stream, CallSite site) {
  const Context context = require(rank, "wait", site).context("wait", site);
  refuse_inside_group(context);
  stream.check(rank->backend, rank->device, context);
  wait.watch({rank});
  wait.add(rank->backend, rank->device, stream);
}

}  // namespace detail

/// One rank of an NCCL communicator. One thread at a time uses it; `abort` may come from any.
template <class B = Linked>
class Communicator {
 public:
  /// For generic code: `Buffer<float, typename Comm::Backend>`.
  using Backend = B;

  Communicator() noexcept = default;

  /// Joins as `rank` of `size` on `device`, and returns once all ranks have.
  Communicator(const UniqueId& id, int rank, int size, int device, const Options& options = {},
               CallSite site = CallSite::current())
      : Communicator(
            std::move(join("Communicator", &id, rank, size, {device}, options, site).front())) {}

  /// One rank on each visible device, in device order.
  static std::vector<Communicator> all_devices(const Options& options = {},
                                               CallSite site = CallSite::current()) {
    const int count = detail::Context{"all_devices", site}.attempt(
        [] { return detail::BackendOf<B>::get().device_count(); });
    std::vector<int> devices(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < devices.size(); ++i) devices[i] = static_cast<int>(i);
    return join("all_devices", nullptr, 0, count, devices, options, site);
  }

  /// Rank `i` on `devices[i]`.
  static std::vector<Communicator> for_devices(const std::vector<int>& devices,
                                               const Options& options = {},
                                               CallSite site = CallSite::current()) {
    const auto size = static_cast<int>(devices.size());
    return join("for_devices", nullptr, 0, size, devices, options, site);
  }

  /// Rank `first_rank + i` of `size` on `devices[i]`: several GPUs in each of several processes.
  static std::vector<Communicator> for_devices(const UniqueId& id, int first_rank, int size,
                                               const std::vector<int>& devices,
                                               const Options& options = {},
                                               CallSite site = CallSite::current()) {
    return join("for_devices", &id, first_rank, size, devices, options, site);
  }

  /// Takes ownership of `handle`, unless this throws.
  static Communicator adopt(ncclComm_t handle, const Options& options = {},
                            CallSite site = CallSite::current()) {
    return wrap({"adopt", site}, handle, false, options);
  }

  /// Uses `handle` and never destroys or aborts it. Its owner must keep it alive meanwhile.
  static Communicator borrow(ncclComm_t handle, const Options& options = {},
                             CallSite site = CallSite::current()) {
    return wrap({"borrow", site}, handle, true, options);
  }

  Communicator(const Communicator&) = delete;  // nccl_cpp: a Communicator has one owner; move it
  Communicator& operator=(const Communicator&) = delete;  // nccl_cpp: it has one owner; move it
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&& other) noexcept {
    Communicator old(std::move(other));
    std::swap(state_, old.state_);
    return *this;
  }

  /// Closes, printing an error where `close` would throw it; aborts instead while an exception
  /// unwinds. Inside an open `Group` that happens after the group's end.
  ~Communicator() {
    detail::Queue* queue = detail::process::open_queue;
    if (state_ && queue != nullptr) detail::quietly([&] { queue->kept.push_back(state_); });
  }

  /// False if empty, moved-from, closed or failed.
  explicit operator bool() const noexcept { return state_ && !state_->fate->failed(); }

  [[nodiscard]] int rank(CallSite site = CallSite::current()) const {
    return detail::require(state_, "rank", site).rank;
  }
  [[nodiscard]] int size(CallSite site = CallSite::current()) const {
    return detail::require(state_, "size", site).size;
  }
  [[nodiscard]] int device(CallSite site = CallSite::current()) const {
    return detail::require(state_, "device", site).device;
  }

  /// For raw NCCL calls. The handle dies when the communicator is closed or fails.
  [[nodiscard]] ncclComm_t native_handle(CallSite site = CallSite::current()) const {
    detail::Rank& self = detail::require(state_, "native_handle", site);
    return self.live_handle(self.context("native_handle", site));
  }

  /// Waits for all work on `stream`. If this or any other communicator with work there fails or
  /// outlasts its timeout, it is aborted and the cause is thrown.
  void wait(detail::StreamOn<B> stream, CallSite site = CallSite::current()) const {
    detail::Wait waiting(detail::require(state_, "wait", site).context("wait", site));
    detail::add_to_wait(waiting, state_, stream, site);
    waiting.run();
  }

  /// Waits for each `Stream` that this rank has work on, then releases the communicator. It is left
  /// empty even if that work fails, which throws. Closing an empty one does nothing.
  void close(CallSite site = CallSite::current()) {
    if (!state_) return;
    const detail::Context context = state_->context("close", site);
    detail::refuse_inside_group(context);
    detail::close_rank(std::exchange(state_, nullptr), context);
  }

  /// Stops this rank's work. From then on every use throws, here and on the ranks that were
  /// created by the same call. Aborting an empty communicator does nothing.
  void abort(CallSite site = CallSite::current()) const {
    if (state_) detail::abort_rank(state_, "the communicator was aborted", site);
  }

  /// Gives up the handle without waiting or destroying it, and leaves this object empty.
  [[nodiscard]] ncclComm_t release(CallSite site = CallSite::current()) {
    const detail::Context context =
        detail::require(state_, "release", site).context("release", site);
    detail::refuse_inside_group(context);
    static_cast<void>(state_->live_handle(context));
    return detail::detach(*std::exchange(state_, nullptr));
  }

 private:
  friend struct detail::Access;

  explicit Communicator(detail::RankPtr state) noexcept : state_(std::move(state)) {}

  static detail::Backend& backend(const detail::Context& context) {
    return context.attempt([]() -> detail::Backend& { return detail::BackendOf<B>::get(); });
  }

  static Communicator wrap(const detail::Context& context, ncclComm_t handle, bool borrowed,
                           const Options& options) {
    return Communicator(detail::wrap_handle(backend(context), handle, borrowed, options, context));
  }

  static std::vector<Communicator> join(const char* name, const UniqueId* id, int first_rank,
                                        int size, const std::vector<int>& devices,
                                        const Options& options, CallSite site) {
    const detail::Context context{name, site, id != nullptr ? first_rank : -1, size};
    if (id != nullptr && !*id) context.refuse("the id is empty; get one from UniqueId::create");

    const detail::Founding founding{id != nullptr ? &id->native_handle() : nullptr, first_rank,
                                    size, devices, options};
    std::vector<Communicator> comms;
    for (detail::RankPtr& rank : detail::create_ranks(backend(context), founding, context)) {
      comms.push_back(Communicator(std::move(rank)));
    }
    return comms;
  }

  detail::RankPtr state_;
};

}  // namespace nccl_cpp
