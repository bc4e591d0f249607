#pragma once

#include "nccl_cpp/features.hpp"

#if NCCL_CPP_HAS_GROUPS

#include <cstddef>
#include <string>
#include <vector>

#include "nccl_cpp/detail/backend/nccl_common.hpp"
#include "nccl_cpp/detail/backend/nccl_config.hpp"

namespace nccl_cpp::detail {

/// The part of the seam over NCCL 2 that makes and ends communicators.
class NcclLifecycle : public NcclCommon {
 public:
  using NcclCommon::NcclCommon;

  ncclUniqueId growth_id(ncclComm_t comm) override {
    ncclUniqueId id{};
    check(api.ncclCommGetUniqueId(comm, &id), "ncclCommGetUniqueId");
    return id;
  }

  void create(const Founding& founding, Birth& birth) override {
    const ncclUniqueId id = founding.id ? *founding.id : NamedId(unique_id());
    NcclConfig config = to_config(founding.options);
    NcclConfig* given = has_config(founding.options) ? &config : nullptr;
    std::vector<NamedId> ids = founding.ids;
    begin(birth, [&] {
      for (std::size_t i = 0; i < founding.devices.size(); ++i) {
        select_device(founding.devices[i]);
        ncclComm_t* comm = &birth.handles[i];
        const int rank = founding.first_rank + static_cast<int>(i);
        if (founding.joins_growth) {
          check(api.ncclCommGrow(nullptr, founding.size, &id, rank, comm, &config), "ncclCommGrow");
        } else if (ids.size() > 1) {
          check(api.ncclCommInitRankScalable(comm, founding.size, rank,
                                             static_cast<int>(ids.size()), ids.data(), &config),
                "ncclCommInitRankScalable");
        } else if (given != nullptr) {
          check(api.ncclCommInitRankConfig(comm, founding.size, id, rank, given),
                "ncclCommInitRankConfig");
        } else {
          check(api.ncclCommInitRank(comm, founding.size, id, rank), "ncclCommInitRank");
        }
      }
    });
  }

  void derive(ncclComm_t parent, const Derivation& how, Birth& birth) override {
    NcclConfig config = to_config(how.options);
    NcclConfig* given = has_config(how.options) ? &config : nullptr;
    ncclComm_t* child = birth.handles.data();
    if (how.kind == Derivation::Kind::grow) {
      return begin(birth, [&] {
        check(api.ncclCommGrow(parent, how.size, how.id ? &*how.id : nullptr, -1, child, given),
              "ncclCommGrow");
      });
    }
    std::vector<int> excluded = how.excluded;  // NCCL sorts it.
    try {
      if (how.kind == Derivation::Kind::split) {
        check(api.ncclCommSplit(parent, how.color, how.key, child, given), "ncclCommSplit");
      } else {
        check(api.ncclCommShrink(parent, excluded.data(), static_cast<int>(excluded.size()), child,
                                 given, 0),
              "ncclCommShrink");
      }
      // A non-blocking parent reports success while it is still at work.
      birth.settle(parent);
    } catch (const Fault&) {
      birth.publish();  // A failed child may have a handle.
      throw;
    }
    birth.publish();
    if (*child != nullptr) birth.settle(*child);
  }

  [[nodiscard]] bool shares_abort_flag(Derivation::Kind kind,
                                       const Options& parent) const override {
    if (kind == Derivation::Kind::grow) return false;
    const bool split = kind == Derivation::Kind::split;
    const std::string setting =
        variable(split ? "NCCL_COMM_SPLIT_SHARE_RESOURCES" : "NCCL_COMM_SHRINK_SHARE_RESOURCES");
    if (!setting.empty()) return setting != "0";
    return (split ? parent.split_share : parent.shrink_share).value_or(false);
  }

  [[nodiscard]] bool is_non_blocking(const Options& options) const override {
    const std::string forced = variable("NCCL_COMM_BLOCKING");
    if (forced == "0" && library().version() >= Version{2, 17}) return true;
    return forced != "1" && NcclCommon::is_non_blocking(options);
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

 private:
  /// Runs `init` in a group, whose end is where NCCL waits for the other ranks.
  template <class Init>
  void begin(Birth& birth, const Init& init) {
    // Before 2.14 the handles come only at the end, and a failed group destroys them itself.
    const bool early = library().has(Feature::non_blocking);
    grouped(*this, [&] {
      try {
        init();
      } catch (const Fault&) {
        if (early) birth.publish();
        throw;
      }
      if (early) birth.publish();
    });
    if (!early) birth.publish();
    for (ncclComm_t comm : birth.handles) birth.settle(comm);
  }
};

}  // namespace nccl_cpp::detail

#endif
