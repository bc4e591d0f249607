#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/runtime/creation.hpp"

// Communicators that start from a roll call.
namespace nccl_cpp::detail {

/// The place that a roll call gave this rank, which is kept while this lives.
class Place {
 public:
  Place(std::shared_ptr<Circle> circle, Roster its_roster)
      : roster(std::move(its_roster)), circle_(std::move(circle)) {}
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() {
    quietly([&] { circle_->drop(*roster.fate, roster.rank); });
  }

  const Roster roster;

  [[nodiscard]] RankPtr found(Backend& backend, int device, const Options& options,
                              const Context& context, const Deadline& deadline) const {
    Founding founding{std::nullopt, roster.rank, roster.size, {device}, options};
    try {
      // Only now, since NCCL never releases an id that is not used.
      if (roster.rank == 0) circle_->share_id(*roster.fate, backend.unique_id());
      founding.id = circle_->await_id(roster, deadline);
    } catch (const Fault& fault) {
      circle_->fail(*roster.fate, fault, roster.rank);
      context.raise(fault);
    }
    return found_ranks(backend, founding, {circle_, roster.fate, true, roster.term}, context,
                       deadline)
        .front();
  }

 private:
  std::shared_ptr<Circle> circle_;
};
inline Options inherited_options(const Rank& parent) {
  Options options = parent.options;
  options.timeout = parent.timeout;
  return options;
}

inline void check_reform(Rank& parent, const Context& context) {
  refuse_inside_group_or_capture(context);
  if (!parent.is_whole) {
    context.refuse(
        "the ranks of a communicator from a bare id or a handle have no way to meet; make a new "
        "id");
  }
  if (parent.size > most_in_roll)
    context.refuse("a roll call holds at most ", most_in_roll, " ranks");
  // A second roll call could gather some of the ranks into a rival of the first one's result.
  if (parent.is_reformed) context.refuse("the communicator has been re-formed already");
  if (parent.fate->failed() && parent.failure().kind == Fault::Kind::death)
    parent.raise_failure(context);
}

/// Gives up `parent` and starts anew with those of its ranks that do the same in time.
/// Returns the new rank and the old ranks that are not in it.
inline std::pair<RankPtr, std::vector<int>> reform(const RankPtr& parent,
                                                   const std::vector<int>& excluded,
                                                   const Context& context) {
  check_reform(*parent, context);
  abort_rank(parent, "it was given up for a new one", context.site);
  const Options options = inherited_options(*parent);
  Message seat{Message::Kind::reseat, parent->fate->name, parent->rank, parent->size, 0,
               pack_ranks(excluded)};
  std::vector<int> left(
      static_cast<std::size_t>(parent->size));  // The old rank of each present one.
  std::iota(left.begin(), left.end(), 0);
  std::vector<int> lost;
  // A rank may be lost during the new start too. Those that have finished that start then re-form
  // its result, and the others must come to that same roll call.
  for (std::optional<Place> place;;) {
    const Roster roster =
        context.attempt([&] { return parent->circle->call_roll(seat, Deadline(options.timeout)); });
    const bool is_last_try = place && roster.absent.empty();
    place.emplace(parent->circle, roster);
    parent->is_reformed = true;
    for (const int absent : roster.absent) {
      lost.push_back(std::exchange(left.at(static_cast<std::size_t>(absent)), -1));
    }
    left.erase(std::remove(left.begin(), left.end(), -1), left.end());
    std::sort(lost.begin(), lost.end());
    // The roll call may have used all of the timeout, so the start gets its own.
    const Deadline deadline(options.timeout);
    // A free waits for the whole device, and so would hold up the new communicator's first calls.
    dispose(parent, Deadline(std::min(options.timeout / 2, Seconds(2))));
    try {
      return {place->found(parent->backend, parent->device, options, context, deadline), lost};
    } catch (const Error&) {
      if (is_last_try) throw;
    }
    seat = {Message::Kind::reseat, roster.fate->name, roster.rank, roster.size};
  }
}

}  // namespace nccl_cpp::detail
