#pragma once

#include "nccl_cpp/features.hpp"

#if NCCL_CPP_HAS_GROUPS

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/backend/nccl_common.hpp"
#include "nccl_cpp/detail/backend/nccl_config.hpp"
#include "nccl_cpp/detail/backend/nccl_settings.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The part of the NCCL 2 backend that makes and ends communicators.
class NcclLifecycle : public NcclCommon {
 public:
  using NcclCommon::NcclCommon;

  ncclUniqueId growth_id(ncclComm_t comm) override {
    ncclUniqueId id{};
    check(api.ncclCommGetUniqueId(comm, &id), "ncclCommGetUniqueId");
    return id;
  }

  [[gnu::cold]] void create(const InitArgs& args, PendingInit& pending_init) override {
    const ncclUniqueId id = args.id ? *args.id : NamedId(unique_id());
    NcclConfig config = to_config(args.options);
    NcclConfig* given = has_config(args.options) ? &config : nullptr;
    std::vector<NamedId> ids = args.ids;
    begin(pending_init, [&] {
      for (std::size_t i = 0; i < args.devices.size(); ++i) {
        select_device(args.devices[i]);
        ncclComm_t* comm = &pending_init.handles[i];
        const int rank = args.first_rank + static_cast<int>(i);
        if (args.joins_growth) {
          check(api.ncclCommGrow(nullptr, args.size, &id, rank, comm, &config), "ncclCommGrow");
        } else if (ids.size() > 1) {
          check(api.ncclCommInitRankScalable(comm, args.size, rank, static_cast<int>(ids.size()),
                                             ids.data(), &config),
                "ncclCommInitRankScalable");
        } else if (given != nullptr) {
          check(api.ncclCommInitRankConfig(comm, args.size, id, rank, given),
                "ncclCommInitRankConfig");
        } else {
          check(api.ncclCommInitRank(comm, args.size, id, rank), "ncclCommInitRank");
        }
      }
    });
  }

  [[gnu::cold]] void create_child(ncclComm_t parent, const ChildArgs& how,
                                  PendingInit& pending_init) override {
    NcclConfig config = to_config(how.options);
    NcclConfig* given = has_config(how.options) ? &config : nullptr;
    ncclComm_t* child = pending_init.handles.data();
    if (how.kind == ChildArgs::Kind::grow) {
      return begin(pending_init, [&] {
        check(api.ncclCommGrow(parent, how.size, how.id ? &*how.id : nullptr, -1, child, given),
              "ncclCommGrow");
      });
    }
    std::vector<int> excluded = how.excluded;  // NCCL sorts it.
    try {
      if (how.kind == ChildArgs::Kind::split) {
        check(api.ncclCommSplit(parent, how.color, how.key, child, given), "ncclCommSplit");
      } else {
        check(api.ncclCommShrink(parent, excluded.data(), static_cast<int>(excluded.size()), child,
                                 given, 0),
              "ncclCommShrink");
      }
      // A non-blocking parent reports success while it is still at work.
      pending_init.await_ready(parent);
    } catch (const Fault&) {
      pending_init.publish();  // A failed child may have a handle.
      throw;
    }
    pending_init.publish();
    if (*child != nullptr) pending_init.await_ready(*child);
  }

  [[nodiscard, gnu::cold]] bool shares_abort_flag(ChildArgs::Kind kind,
                                                  const Options& parent) const override {
    if (kind == ChildArgs::Kind::grow) return false;
    const bool split = kind == ChildArgs::Kind::split;
    if (const auto forced = split ? settings().split_share : settings().shrink_share)
      return *forced != 0;
    return (split ? parent.split_share : parent.shrink_share).value_or(false);
  }

  [[nodiscard]] bool is_non_blocking(const Options& options) const override {
    const std::optional<long long> forced = settings().blocking;
    if (forced == 0 && library().version() >= Version{2, 17}) return true;
    return forced != 1 && !options.blocking.value_or(true);
  }

  Progress poll(ncclComm_t comm) override {
    if (!library().has(Feature::async_errors)) return Progress::done;
    ncclResult_t state = ncclSuccess;
    check(api.ncclCommGetAsyncError(comm, &state), "ncclCommGetAsyncError");
    return check(state, "NCCL's background work");
  }

  void destroy(ncclComm_t comm) override { check(api.ncclCommDestroy(comm), "ncclCommDestroy"); }
  void abort(ncclComm_t comm) override { check(api.ncclCommAbort(comm), "ncclCommAbort"); }
  void revoke(ncclComm_t comm) override { check(api.ncclCommRevoke(comm, 0), "ncclCommRevoke"); }

 protected:
  /// Ends a group by `end`, in which NCCL selects each rank's device and then the thread's.
  template <class End>
  Progress end_group_with(const End& end) {
    --process::thread_context.groups;
    const int device = device_to_lend();
    // The driver may not be loaded until the library has used CUDA.
    if (device == 0) return keeping_device(process::used_device >= 0, end);
    std::optional<DeviceGuard> guard;
    ignore_errors([&] { guard.emplace(*this, device); });  // The group must end in any case.
    return end();
  }

 private:
  /// NCCL reads these once, for its first communicator, and the first question here comes just
  /// before that.
  const NcclSettings& settings() const {
    const std::lock_guard<std::mutex> lock(settings_mutex_);
    if (!settings_) settings_.emplace(library().version());
    return *settings_;
  }

  /// Runs `init` in a group, whose end is where NCCL waits for the other ranks.
  [[gnu::cold]] void begin(PendingInit& pending_init, FunctionRef<void()> init) {
    // Before 2.14 the handles come only at the end, and a failed group destroys them itself.
    const bool early = library().has(Feature::non_blocking);
    grouped(*this, [&] {
      try {
        init();
      } catch (const Fault&) {
        if (early) pending_init.publish();
        throw;
      }
      if (early) pending_init.publish();
    });
    if (!early) pending_init.publish();
    for (ncclComm_t comm : pending_init.handles) pending_init.await_ready(comm);
  }

  mutable std::mutex settings_mutex_;
  mutable std::optional<NcclSettings> settings_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE

#endif
