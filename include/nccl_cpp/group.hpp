#pragma once

#include <chrono>
#include <type_traits>

#include "nccl_cpp/detail/boundary.hpp"
#include "nccl_cpp/options.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Holds back this thread's operations and launches them together when its scope ends: all of
/// them or, if an exception leaves the scope, none. They must not depend on each other.
///
/// Groups nest, and only the outermost launches. Raw NCCL calls made meanwhile join the same NCCL
/// group, ahead of ours, and cannot be cancelled. The destructor throws if the launch fails.
template <class B>
class Group {
 public:
  explicit Group(CallSite site = CallSite::current())
      : level_(detail::backend_for<B>({"Group", site}), site) {}

  /// Gives `config` to the collectives that are made in it, and in the groups nested in it.
  template <class Config, std::enable_if_t<std::is_same_v<Config, CallConfig>, int> = 0>
  explicit Group(const Config& config, CallSite site = CallSite::current()) : Group(site) {
    static_assert(detail::if_used<features::call_config, Config>,
                  "nccl_cpp: a CallConfig needs NCCL 2.32");
    level_.configure(config, {"Group", site});
  }

  Group(const Group&) = delete;             // nccl_cpp: a Group belongs to its scope
  Group& operator=(const Group&) = delete;  // nccl_cpp: a Group belongs to its scope

  /// Ends the group before its scope does.
  void end(CallSite site = CallSite::current()) { level_.end({"Group::end", site}); }

  /// How long NCCL's model expects the held calls to take. They stay held. All ranks must ask,
  /// since NCCL may connect them, and the group must have no raw calls.
  [[nodiscard]] std::chrono::duration<double> estimate(CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::estimates, B>, "nccl_cpp: estimate needs NCCL 2.22");
    return level_.estimate({"Group::estimate", site});
  }

  /// Drops the calls made since this group opened; those of the groups around it stay. Does
  /// nothing once the group is over.
  void cancel(CallSite site = CallSite::current()) { level_.cancel({"Group::cancel", site}); }

 private:
  detail::GroupLevel level_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
