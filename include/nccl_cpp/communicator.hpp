#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/boundary.hpp"
#include "nccl_cpp/diagnostics.hpp"
#include "nccl_cpp/options.hpp"
#include "nccl_cpp/unique_id.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The color of a rank that takes part in a split but gets no communicator.
inline constexpr int no_color = -1;

/// What `reform` returns.
template <class B>
struct Reformed {
  Communicator<B> comm;
  std::vector<int> lost;  ///< The ranks of the old communicator that are not in it, ascending.
};

/// One rank of an NCCL communicator. One thread at a time uses it; `abort` may come from any.
template <class B>
class Communicator {
 public:
  /// For generic code: `Buffer<float, typename Comm::Backend>`.
  using Backend = B;

  Communicator() noexcept = default;

  /// Joins as `rank` of `size` on `device`, and returns once all ranks have.
  Communicator(const UniqueId& id, int rank, int size, int device, const Options& options = {},
               CallSite site = CallSite::current())
      : Communicator(std::move(
            join_ranks("Communicator", {id}, rank, size, {device}, options, site).front())) {}

  /// One rank on each visible device, in device order.
  static std::vector<Communicator> all_devices(const Options& options = {},
                                               CallSite site = CallSite::current()) {
    const int count = detail::Context{"all_devices", site}.attempt(
        [] { return detail::BackendOf<B>::get().device_count(); });
    std::vector<int> devices(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < devices.size(); ++i) devices[i] = static_cast<int>(i);
    return create_local("all_devices", devices, options, site);
  }

  /// Rank `i` on `devices[i]`.
  static std::vector<Communicator> for_devices(const std::vector<int>& devices,
                                               const Options& options = {},
                                               CallSite site = CallSite::current()) {
    return create_local("for_devices", devices, options, site);
  }

  /// Rank `first_rank + i` of `size` on `devices[i]`: several GPUs in each of several processes.
  static std::vector<Communicator> for_devices(const UniqueId& id, int first_rank, int size,
                                               const std::vector<int>& devices,
                                               const Options& options = {},
                                               CallSite site = CallSite::current()) {
    return join_ranks("for_devices", {id}, first_rank, size, devices, options, site);
  }

  /// As the constructor, with the start of a large job spread over several ids that different ranks
  /// have created. All ranks give the same, in the same order.
  static Communicator scalable(const std::vector<UniqueId>& ids, int rank, int size, int device,
                               const Options& options = {}, CallSite site = CallSite::current()) {
    static_assert(detail::if_used<features::scalable_init, B>,
                  "nccl_cpp: scalable needs NCCL 2.23");
    return std::move(join_ranks("scalable", ids, rank, size, {device}, options, site).front());
  }

  /// Joins, as a new `rank`, a communicator whose ranks call `grow(size)`.
  static Communicator join(const UniqueId& growth_id, int rank, int size, int device,
                           const Options& options = {}, CallSite site = CallSite::current()) {
    static_assert(detail::if_used<features::grow, B>, "nccl_cpp: join needs NCCL 2.29");
    return std::move(
        join_ranks("join", {growth_id}, rank, size, {device}, options, site, true).front());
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
  /// unwinds. Inside an open `Group` that happens after the group's end, and inside the capture of
  /// a `Graph` when that dies.
  ~Communicator() {
    if (state_) detail::keep_in_open_scopes(state_);
  }

  /// False if empty, moved-from, closed or failed.
  explicit operator bool() const noexcept {
    return state_ && !state_->error_state->failed() && !state_->is_inherited();
  }

  [[nodiscard]] int rank(CallSite site = CallSite::current()) const {
    return detail::require(state_, "rank", site).rank;
  }
  [[nodiscard]] int size(CallSite site = CallSite::current()) const {
    return detail::require(state_, "size", site).size;
  }
  [[nodiscard]] int device(CallSite site = CallSite::current()) const {
    return detail::require(state_, "device", site).device;
  }

  [[nodiscard]] std::chrono::duration<double> timeout(CallSite site = CallSite::current()) const {
    return detail::require(state_, "timeout", site).timeout;
  }
  /// Replaces `Options::timeout` on this rank: for example with a short one after a slow start.
  void set_timeout(std::chrono::duration<double> timeout, CallSite site = CallSite::current()) {
    detail::check_timeout(timeout, checked("set_timeout", site));
    state_->timeout = timeout;
  }

  /// This rank's latest 255 collectives, sends and receives, oldest first. Any thread may ask, also
  /// after a failure.
  [[nodiscard]] std::vector<RecordedCall> recent_calls(CallSite site = CallSite::current()) const {
    return detail::require(state_, "recent_calls", site).recorder.last();
  }

  /// For raw NCCL calls. The handle dies when the communicator is closed or fails.
  [[nodiscard]] ncclComm_t native_handle(CallSite site = CallSite::current()) const {
    const detail::Context context = checked("native_handle", site);
    return state_->live_handle(context);
  }

  /// Waits for all work on `stream`. If this or any other communicator with work there fails or
  /// outlasts its timeout, it is aborted and the cause is thrown.
  void wait(detail::StreamOn<B> stream, CallSite site = CallSite::current()) const {
    const detail::WaitTarget target = detail::wait_target(state_, stream, site);
    state_->runtime.wait_for_targets(&target, 1, state_->context("wait", site));
  }

  /// Waits for this rank's work, then releases the communicator. It is left
  /// empty even if that work fails, which throws. Closing an empty one does nothing.
  void close(CallSite site = CallSite::current()) {
    if (state_ && state_->is_inherited()) state_.reset();
    if (!state_) return;
    const detail::Context context = checked("close", site);
    detail::refuse_inside_group_or_capture(context);
    const detail::RankPtr rank = std::exchange(state_, nullptr);
    rank->runtime.close_rank(rank, context);
  }

  /// Stops this rank's work. From then on every use throws, here and on the ranks that were started
  /// with it. Aborting an empty communicator does nothing.
  void abort(CallSite site = CallSite::current()) const {
    if (state_ && !state_->is_inherited())
      state_->runtime.abort_rank(state_, "the communicator was aborted", site);
  }

  /// As `abort`, but keeps the handle so that NCCL can shrink it.
  void revoke(CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::revoke, B>, "nccl_cpp: revoke needs NCCL 2.28.7");
    const detail::Context context = checked("revoke", site);
    state_->runtime.revoke(state_, context);
  }

  // Each of these makes a new communicator with this one's options, and waits for the other ranks.

  /// The ranks that give the same `color`, ordered by `key` and then by rank. Empty for `no_color`.
  [[nodiscard]] Communicator split(int color, int key = 0,
                                   CallSite site = CallSite::current()) const {
    return split(color, key, detail::inherited_options(detail::require(state_, "split", site)),
                 site);
  }
  [[nodiscard]] Communicator split(int color, int key, const Options& options,
                                   CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::split, B>, "nccl_cpp: split needs NCCL 2.18");
    return Communicator(detail::split(state_, color, key, options, checked("split", site)));
  }

  /// All ranks but `excluded`, which must not call this. It also works after a failure, though on a
  /// communicator from a bare id or a handle only after `revoke`.
  [[nodiscard]] Communicator shrink(const std::vector<int>& excluded,
                                    CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::shrink, B>, "nccl_cpp: shrink needs NCCL 2.27");
    return Communicator(detail::shrink(state_, excluded, checked("shrink", site)));
  }

  /// Aborts this communicator, and goes on with the ranks that call this within the timeout.
  [[nodiscard]] Reformed<B> reform(CallSite site = CallSite::current()) const {
    auto [rank, lost] = detail::reform(state_, {}, checked("reform", site));
    return {Communicator(std::move(rank)), std::move(lost)};
  }

  /// Called on one rank before `grow`, which hands the id to the new ranks for their `join`.
  [[nodiscard]] UniqueId growth_id(CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::grow, B>, "nccl_cpp: growth_id needs NCCL 2.29");
    return detail::make_growth_id(state_, checked("growth_id", site));
  }
  /// These ranks, and new ones up to `size`.
  [[nodiscard]] Communicator grow(int size, CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::grow, B>, "nccl_cpp: grow needs NCCL 2.29");
    return Communicator(detail::grow(state_, size, checked("grow", site)));
  }

  /// Gives up the handle without waiting or destroying it, and leaves this object empty.
  [[nodiscard]] ncclComm_t release(CallSite site = CallSite::current()) {
    const detail::Context context = checked("release", site);
    detail::refuse_inside_group_or_capture(context);
    ncclComm_t handle = state_->live_handle(context);
    state_->borrowed = true;
    const detail::RankPtr rank = std::exchange(state_, nullptr);
    rank->runtime.detach(*rank);
    return handle;
  }

 private:
  friend struct detail::Access;

  explicit Communicator(detail::RankPtr state) noexcept : state_(std::move(state)) {}

  detail::Context checked(const char* name, CallSite site) const {
    return detail::context_of(state_, name, site);
  }

  static Communicator wrap(const detail::Context& context, ncclComm_t handle, bool borrowed,
                           const Options& options) {
    return Communicator(
        detail::adopt_handle(detail::backend_for<B>(context), handle, borrowed, options, context));
  }

  static std::vector<Communicator> create_local(const char* name, const std::vector<int>& devices,
                                                const Options& options, CallSite site) {
    const detail::Context context{name, site, -1, static_cast<int>(devices.size())};
    return detail::to_communicators<B>(
        detail::create_local_ranks(detail::backend_for<B>(context), devices, options, context));
  }

  static std::vector<Communicator> join_ranks(const char* name, const std::vector<UniqueId>& ids,
                                              int first_rank, int size,
                                              const std::vector<int>& devices,
                                              const Options& options, CallSite site,
                                              bool joins_growth = false) {
    const detail::Context context{name, site, first_rank, size};
    std::vector<detail::NamedId> handles;
    handles.reserve(ids.size());
    for (const UniqueId& id : ids) handles.emplace_back(id.native_handle());
    return detail::to_communicators<B>(detail::create_ranks_by_id(
        detail::get_backend<B>, handles, devices, options, joins_growth, context));
  }

  detail::RankPtr state_;
};

/// `comms[i].split(colors[i], keys[i])` for one thread that drives several ranks, whose splits
/// wait for each other. With no keys, the ranks keep their order.
template <class B>
std::vector<Communicator<B>> split(const std::vector<Communicator<B>>& comms,
                                   const std::vector<int>& colors,
                                   const std::vector<int>& keys = {},
                                   CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::split, B>, "nccl_cpp: split needs NCCL 2.18");
  const detail::Context context{"split", site};
  detail::check_one_each(comms.size(), colors.size(), "colors", context);
  if (!keys.empty()) detail::check_one_each(comms.size(), keys.size(), "keys", context);
  std::vector<detail::RankPtr> parents;
  parents.reserve(comms.size());
  for (const Communicator<B>& comm : comms) parents.push_back(detail::Access::state(comm));
  return detail::to_communicators<B>(detail::split_all(parents, colors, keys, site));
}

/// For example "all_reduce #17 of 1024 x float, sum (train.cpp:88)".
inline std::string to_string(const RecordedCall& call) { return detail::describe(call); }

NCCL_CPP_DETAIL_END_NAMESPACE
