#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/base/machine.hpp"
#include "nccl_cpp/detail/bootstrap/checked_mode.hpp"
#include "nccl_cpp/detail/bootstrap/reform.hpp"
#include "nccl_cpp/detail/debug/child_check.hpp"
#include "nccl_cpp/detail/runtime/locality.hpp"

// Communicators that NCCL makes from another's handle.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Makes an NCCL call on the parent's handle, under its deadline. Any fault but a refusal fails the
/// parent, since only its abort ends that call.
inline void run_on_parent(const RankPtr& parent, const RankPtr& child, const Context& context,
                          Callback<ncclComm_t> call) {
  Vector<RankPtr> inside{parent};
  if (child) inside.push_back(child);
  const bool is_revoked = parent->lifecycle.stage() == Stage::revoked;
  try {
    run_with_deadline(
        inside, {inside.begin() + int{is_revoked}, inside.end()}, Deadline(parent->timeout),
        [&lifecycle = parent->lifecycle, call = std::move(call)] { call(lifecycle.handle()); });
  } catch (Fault& fault) {
    if (fault.kind == Fault::Kind::timeout) fault.text += advice_on_split(*parent);
    if (!fault.is_refusal()) {
      parent->fail(fault);
      if (child) child->fail(is_revoked ? fault : parent->failure());
      parent->lifecycle.reopen();
      // The parent is aborted before the child, whose flags this abort also writes.
      abort_with(parent, fault);
    }
    const Fault cause = fault.is_refusal() || is_revoked ? fault : parent->failure();
    if (child) abort_init({child}, cause, context);
    context.raise(cause);
  }
}

/// Counts one more child of this kind, and returns how many there now are.
inline std::uint64_t count_child(Rank& parent, std::uint64_t kind) {
  for (Children::Count& children : parent.children.counts) {
    if (children.kind == kind) return ++children.count;
  }
  parent.children.counts.push_back({kind, 1});
  return 1;
}

/// Has NCCL make a child. Null if this rank gets none.
inline RankPtr create_child(const RankPtr& parent, const ChildArgs& how, Identity identity,
                            const Context& context) {
  Backend& backend = parent->backend;
  // Calls that different sets of ranks make are counted apart, so that each set arrives at the same
  // name for its child.
  auto kind = static_cast<std::uint64_t>(how.kind);
  for (const int rank : how.excluded) kind = mix(kind, static_cast<std::uint64_t>(rank));
  const std::uint64_t name =
      mix(mix(mix(parent->error_state->name, kind), count_child(*parent, kind)),
          static_cast<std::uint64_t>(how.color));
  const Coordination coordination{parent->coordinator, parent->coordinator->error_state_of(name),
                                  parent->is_whole && how.kind != ChildArgs::Kind::grow,
                                  parent->term, std::move(identity)};
  const Creation creation(backend, {}, context);
  const auto child = new_shared<Rank>(backend, Membership{*parent}, coordination, how.options);
  child->check.calling_thread = parent->check.calling_thread.load();
  if (!parent->has_failed() && backend.shares_abort_flag(how.kind, parent->options))
    child->origin.abort_flag = parent->origin.abort_flag;
  // The parent's handle may have been adopted, with a config that is unknown.
  if (!has_config(how.options)) {
    child->origin.signals = parent->origin.signals;
    child->origin.signal_contexts = parent->origin.signal_contexts;
  }
  parent->pending_init = prepare_init({child});
  run_on_parent(parent, child, context,
                [&backend, how, pending_init = parent->pending_init](ncclComm_t comm) {
                  backend.create_child(comm, how, *pending_init);
                });
  if (child->lifecycle.handle() == nullptr) return nullptr;
  try {
    static_cast<Membership&>(*child) = backend.membership(child->lifecycle.handle());
    child->join();
  } catch (const Fault& fault) {
    abort_init({child}, fault, context);
  }
  return bootstrap_checked({register_rank(child, context)}, context).front();
}

inline void check_child(const RankPtr& parent, Feature feature, const Options& options,
                        const Context& context) {
  context.attempt([&] { parent->backend.library().require_with_header(feature); });
  check_creation(parent->backend.library(), options, context);
  if (parent->lifecycle.is_suspended() && !parent->has_failed())
    parent->runtime.ready_handle(*parent, context);
}

/// Throws a failure that the parent already has, with its kernels stopped.
inline void require_healthy(const RankPtr& parent, const Context& context) {
  if (parent->has_failed()) fail_ranks(parent, *parent, {}, context);
}

/// NCCL gives a child without a config that of its parent, so the child's rank must know that one.
inline Options with_config_of(const Rank& parent, const Options& own) {
  Options options = parent.options;
  options.timeout = own.timeout;
  options.watchdog = own.watchdog;
  options.watchdog_handler = own.watchdog_handler;
  options.checked = own.checked;
  options.profiler = own.profiler;
  return options;
}

inline void check_split(const RankPtr& parent, int color, const Options& options,
                        const Context& context) {
  check_child(parent, Feature::split, options, context);
  if (color < -1) context.refuse("the color must be no_color or not negative, not ", color);
  require_healthy(parent, context);
}

/// A name that the child only inherits would not tell it from its parent.
inline Identity identity_of_split(const Rank& parent, int color, std::string name,
                                  const Options& options, CallSite site) {
  if (name.empty() && options.comm_name != parent.options.comm_name) name = options.comm_name;
  return {parent.identity.world, parent.identity.world_rank, std::move(name),
          concat("the communicator of color ", color, " from the split at ", site),
          parent.identity.is_from_handle};
}

/// Makes a split that has been checked and recorded.
inline RankPtr run_split(const RankPtr& parent, int color, int key, Options options,
                         const Context& context, const std::string& name) {
  if (!has_config(options)) options = with_config_of(*parent, options);
  options.checked |= parent->options.checked;
  return create_child(parent, {ChildArgs::Kind::split, options, color, key},
                      identity_of_split(*parent, color, name, options, context.site), context);
}

NCCL_CPP_DETAIL_API RankPtr split(const RankPtr& parent, int color, int key, Options options,
                                  const Context& context, const std::string& name) {
  check_split(parent, color, options, context);
  record_child({parent}, Operation::split, {}, context);
  return run_split(parent, color, key, std::move(options), context, name);
}

NCCL_CPP_DETAIL_API RankPtr split_by_node(const RankPtr& parent, const Context& context) {
  const Options options = inherited_options(*parent);
  check_split(parent, 0, options, context);
  std::size_t first = 0;
  if (parent->is_whole) {
    first = static_cast<std::size_t>(locality(*parent, context).first_rank);
  } else {
    const std::string own = concat(node_id());
    const std::vector<std::string> nodes = context.attempt(
        [&] { return gather_lines({parent}, {own}, "did not call split_by_node", context); });
    while (nodes.at(first) != own) ++first;
  }
  return split(parent, static_cast<int>(first), 0, options, context, "node");
}

NCCL_CPP_DETAIL_API Vector<RankPtr> split_all(const Vector<RankPtr>& parents,
                                              const std::vector<int>& colors,
                                              const std::vector<int>& keys, CallSite site,
                                              const std::string& axis, const std::string& mesh) {
  const Context all{mesh.empty() ? "split" : "Mesh", site};
  for (std::size_t i = 0; i < parents.size(); ++i) {
    const Context context = context_of(parents[i], all.name, site);
    check_split(parents[i], colors[i], inherited_options(*parents[i]), context);
  }
  record_child(parents, Operation::split, mesh, all);
  Vector<RankPtr> children(parents.size());
  const auto run = [&](std::size_t i) {
    children[i] =
        run_split(parents[i], colors[i], keys.empty() ? 0 : keys[i], inherited_options(*parents[i]),
                  parents[i]->context(all.name, site), axis);
  };
  all.attempt([&] {
    if (parents.size() == 1) return run(0);
    run_together(parents.size(), run);
  });
  return children;
}

NCCL_CPP_DETAIL_API RankPtr shrink(const RankPtr& parent, std::vector<int> excluded,
                                   const Context& context) {
  const Options options = inherited_options(*parent);
  check_child(parent, Feature::shrink, options, context);
  std::sort(excluded.begin(), excluded.end());
  excluded.erase(std::unique(excluded.begin(), excluded.end()), excluded.end());
  if (excluded.empty()) context.refuse("the list of ranks to exclude is empty");
  for (const int rank : excluded) {
    checked_rank("rank ", rank, context);
    if (rank == parent->rank) context.refuse("an excluded rank must not call shrink");
  }
  const auto by_nccl = [&] {
    const ChildArgs how{ChildArgs::Kind::shrink, options, 0, 0, excluded};
    return create_child(parent, how, parent->identity, context);
  };
  try {
    if (!parent->lifecycle.is_error_reported()) flush(parent, context);
    if (!parent->has_failed()) return by_nccl();
  } catch (const Error&) {
    if (!parent->is_whole || !parent->has_failed()) throw;
  }
  if (!parent->is_whole) {
    Deadline(parent->timeout).poll([&] {
      return parent->lifecycle.stage() != Stage::abort_requested &&
             (parent->lifecycle.stage() != Stage::aborting ||
              parent->lifecycle.handle() == nullptr);
    });
    if (parent->lifecycle.stage() != Stage::revoked) require_healthy(parent, context);
    return by_nccl();
  }
  auto [child, absent] = reform(parent, excluded, context);
  if (absent != excluded) {
    context.raise(
        {Fault::Kind::error,
         concat("the survivors are without ", name_ranks(absent), ", not only ",
                name_ranks(excluded), "; to accept any loss, call reform instead of shrink")});
  }
  return std::move(child);
}

NCCL_CPP_DETAIL_API ncclUniqueId make_growth_id(const RankPtr& parent, const Context& context) {
  check_child(parent, Feature::grow, inherited_options(*parent), context);
  require_healthy(parent, context);
  if (!parent->children.growth_id) {
    const auto id = new_shared<ncclUniqueId>();
    run_on_parent(parent, nullptr, context, [id, &backend = parent->backend](ncclComm_t comm) {
      *id = backend.growth_id(comm);
    });
    parent->children.growth_id = *id;
  }
  return *parent->children.growth_id;
}

NCCL_CPP_DETAIL_API RankPtr grow(const RankPtr& parent, int size, const Context& context) {
  ChildArgs how{ChildArgs::Kind::grow, inherited_options(*parent)};
  check_child(parent, Feature::grow, how.options, context);
  if (size <= parent->size)
    context.refuse("the new size must be above ", parent->size, ", not ", size);
  require_healthy(parent, context);
  record_child({parent}, Operation::grow, concat(size, " ranks"), context);
  how.size = size;
  how.id = std::exchange(parent->children.growth_id, std::nullopt);
  return create_child(parent, how, parent->identity, context);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
