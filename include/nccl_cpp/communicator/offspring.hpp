#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/communicator/creation.hpp"

// Communicators made from another: by NCCL from its handle, or anew after a roll call.
namespace nccl_cpp::detail {

/// Makes this process's rank of the communicator that a roll call has brought together.
inline RankPtr found_from_roster(Backend& backend, const std::shared_ptr<Circle>& circle,
                                 const Roster& roster, int device, const Options& options,
                                 const Context& context, const Deadline& deadline) {
  Founding founding{std::nullopt, roster.rank, roster.size, {device}, options};
  try {
    // Only now, since NCCL never releases an id that is not used.
    if (roster.rank == 0) circle->share_id(*roster.fate, backend.unique_id());
    founding.id = circle->await_id(roster, deadline);
  } catch (const Fault& fault) {
    circle->fail(*roster.fate, fault, roster.rank);
    circle->drop(*roster.fate, roster.rank);
    context.raise(fault);
  }
  return found_ranks(backend, founding, {circle, roster.fate, true}, context, deadline).front();
}

inline Options inherited_options(const Rank& parent) {
  Options options = parent.options;
  options.timeout = parent.timeout;
  return options;
}

/// Gives up `parent` and starts anew with those of its ranks that do the same in time.
/// Returns the new rank and the old ranks that are not in it.
inline std::pair<RankPtr, std::vector<int>> reform(const RankPtr& parent,
                                                   const std::vector<int>& excluded,
                                                   const Context& context) {
  refuse_inside_group(context);
  if (!parent->is_whole) {
    context.refuse(
        "the ranks of a communicator from a bare id or a handle have no way to meet; make a new "
        "id");
  }
  if (parent->size > most_in_roll)
    context.refuse("a roll call holds at most ", most_in_roll, " ranks");
  if (parent->fate->failed() && parent->failure().kind == Fault::Kind::death)
    parent->raise_failure(context);
  abort_rank(parent, "it was given up for a new one", context.site);
  const Options options = inherited_options(*parent);
  const Roster roster = context.attempt([&] {
    return parent->circle->call_roll({Message::Kind::reseat, parent->fate->name, parent->rank,
                                      parent->size, 0, pack_ranks(excluded)},
                                     Deadline(options.timeout));
  });
  // The roll call may have used all of the timeout, so the start gets its own.
  const Deadline deadline(options.timeout);
  // A free waits for the whole device, and so would hold up the new communicator's first calls.
  dispose(parent, Deadline(std::min(options.timeout / 2, Seconds(2))));
  RankPtr child = found_from_roster(parent->backend, parent->circle, roster, parent->device,
                                    options, context, deadline);
  child->shares_device = parent->shares_device;
  return {std::move(child), roster.absent};
}

/// Supervises a call of NCCL's on the parent's handle. Any fault but a refusal fails the parent,
/// since only its abort ends that call.
inline void supervise_parent(const RankPtr& parent, const RankPtr& child, const Context& context,
                             std::function<void(ncclComm_t)> call) {
  std::vector<RankPtr> inside{parent};
  if (child) inside.push_back(child);
  const bool is_revoked = parent->stage == Stage::revoked;
  try {
    supervise(inside, {inside.begin() + int{is_revoked}, inside.end()}, Deadline(parent->timeout),
              [&handle = parent->handle, call = std::move(call)] { call(handle); });
  } catch (const Fault& fault) {
    if (!fault.is_refusal()) {
      parent->given_up = true;
      parent->fail(fault);
      if (is_revoked) parent->stage = Stage::live;
      // Before the child, whose flags this abort also writes.
      stop_failed({parent});
    }
    const Fault cause = fault.is_refusal() || is_revoked ? fault : parent->failure();
    if (child) miscarry({child}, cause, context);
    context.raise(cause);
  }
}

/// Has NCCL make a child. Null if this rank gets none. `kind` tells apart calls that different
/// sets of ranks make, so that each set arrives at the same name for its child.
inline RankPtr derive(const RankPtr& parent, const Derivation& how, std::uint64_t kind,
                      const Context& context) {
  Backend& backend = parent->backend;
  const std::uint64_t name = mix(mix(mix(parent->fate->name, kind), ++parent->children[kind]),
                                 static_cast<std::uint64_t>(how.color));
  const Team team{parent->circle, parent->circle->fate_of(name),
                  parent->is_whole && how.kind != Derivation::Kind::grow};
  const auto child = std::make_shared<Rank>(backend, Membership{*parent}, team, how.options);
  child->shares_device = parent->shares_device;
  parent->birth = prepare_birth({child});
  supervise_parent(parent, child, context, [&backend, how, birth = parent->birth](ncclComm_t comm) {
    backend.derive(comm, how, *birth);
  });
  if (child->handle == nullptr) return nullptr;
  try {
    static_cast<Membership&>(*child) = backend.membership(child->handle);
  } catch (const Fault& fault) {
    miscarry({child}, fault, context);
  }
  team.circle->hold(*team.fate, child->rank);
  return own(child, context.site);
}

inline void check_derivation(const RankPtr& parent, Feature feature, const Options& options,
                             const Context& context) {
  context.attempt([&] { parent->backend.library().require_with_header(feature); });
  check_creation(parent->backend.library(), options, context);
}

/// Throws a failure that the parent already has, with its kernels stopped.
inline void require_healthy(const RankPtr& parent, const Context& context) {
  if (!parent->fate->failed()) return;
  stop_failed({parent});
  parent->raise_failure(context);
}

inline void check_split(const RankPtr& parent, int color, const Options& options,
                        const Context& context) {
  check_derivation(parent, Feature::split, options, context);
  if (color < -1) context.refuse("the color must be no_color or not negative, not ", color);
  require_healthy(parent, context);
}

inline RankPtr split(const RankPtr& parent, int color, int key, const Options& options,
                     const Context& context) {
  check_split(parent, color, options, context);
  return derive(parent, {Derivation::Kind::split, options, color, key}, 0, context);
}

inline RankPtr shrink(const RankPtr& parent, std::vector<int> excluded, const Context& context) {
  const Options options = inherited_options(*parent);
  check_derivation(parent, Feature::shrink, options, context);
  std::sort(excluded.begin(), excluded.end());
  excluded.erase(std::unique(excluded.begin(), excluded.end()), excluded.end());
  if (excluded.empty()) context.refuse("the list of ranks to exclude is empty");
  for (const int rank : excluded) {
    check_ranks(rank, 1, parent->size, context);
    if (rank == parent->rank) context.refuse("an excluded rank must not call shrink");
  }
  const auto by_nccl = [&] {
    const Derivation how{Derivation::Kind::shrink, options, 0, 0, excluded};
    return derive(parent, how, mix(1U, pack_ranks(excluded)), context);
  };
  try {
    if (!parent->given_up) flush(parent, context);
    if (!parent->fate->failed()) return by_nccl();
  } catch (const Error&) {
    if (!parent->is_whole || !parent->fate->failed()) throw;
  }
  if (!parent->is_whole) {
    Deadline(parent->timeout).poll([&] {
      return parent->stage != Stage::ordered &&
             (parent->stage != Stage::flagged || parent->handle == nullptr);
    });
    if (parent->stage != Stage::revoked) require_healthy(parent, context);
    return by_nccl();
  }
  auto [child, absent] = reform(parent, excluded, context);
  if (absent != excluded) {
    context.raise({Fault::Kind::error,
                   concat("the survivors are without ", name_ranks(absent), ", not only ",
                          name_ranks(excluded), "; reform goes on with whoever is left")});
  }
  return std::move(child);
}

inline ncclUniqueId make_growth_id(const RankPtr& parent, const Context& context) {
  check_derivation(parent, Feature::grow, inherited_options(*parent), context);
  require_healthy(parent, context);
  if (!parent->growth_id) {
    const auto id = std::make_shared<ncclUniqueId>();
    supervise_parent(parent, nullptr, context, [id, &backend = parent->backend](ncclComm_t comm) {
      *id = backend.growth_id(comm);
    });
    parent->growth_id = *id;
  }
  return *parent->growth_id;
}

inline RankPtr grow(const RankPtr& parent, int size, const Context& context) {
  Derivation how{Derivation::Kind::grow, inherited_options(*parent)};
  check_derivation(parent, Feature::grow, how.options, context);
  if (size <= parent->size)
    context.refuse("the new size must be above ", parent->size, ", not ", size);
  require_healthy(parent, context);
  how.size = size;
  how.id = std::exchange(parent->growth_id, std::nullopt);
  return derive(parent, how, 2, context);
}

inline void revoke(const RankPtr& rank, const Context& context) {
  context.attempt([&] { rank->backend.library().require_with_header(Feature::revoke); });
  if (rank->borrowed) context.refuse("a borrowed handle is for its owner to revoke");
  Stop stop(rank, Remedy::revoke);
  rank->given_up = true;
  rank->fail({Fault::Kind::error, concat("the communicator was revoked (", context.site, ")")});
  std::move(stop).start();
  stop_failed({rank});
}

}  // namespace nccl_cpp::detail
