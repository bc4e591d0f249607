#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/runtime/teardown.hpp"
#include "nccl_cpp/options.hpp"

namespace nccl_cpp::detail {

template <class B>
Backend& backend_for(const Context& context) {
  return context.attempt([]() -> Backend& { return BackendOf<B>::get(); });
}

/// Refuses what is wrong with the options and variables that are ours, not NCCL's.
inline void check_settings(const Options& options, const Context& context) {
  check_timeout(options.timeout, context);

  if ((options.profiler.begin == nullptr) != (options.profiler.end == nullptr))
    context.refuse("a profiler needs both begin and end");
  context.attempt([&] { is_checked(options); });
  const std::string folder = dump_folder();
  const std::string why = folder.empty() ? "" : prepare_dump_folder(folder);
  if (!why.empty()) context.refuse("cannot write to NCCL_CPP_DUMP_DIR, '", folder, "': ", why);
}

/// Refuses to make a communicator here and now, or with these options.
inline void check_creation(const Library& library, const Options& options, const Context& context) {
  refuse_inside_group_or_capture(context);
  check_settings(options, context);
  if (options.watchdog_handler && !options.watchdog)
    context.refuse("watchdog_handler needs watchdog too");
  // NCCL ignores, without a word, the fields of a config that is newer than itself.
  context.attempt([&] {
    for_each_need(options, [&](Feature feature) { library.require_with_header(feature); });
    for_each_tuning(options,
                    [&](const char* name, Version first) { library.require_option(name, first); });
  });
  if (options.min_ctas && !options.max_ctas) context.refuse("min_ctas needs max_ctas too");
}

inline void check_ranks(int first_rank, std::size_t count, int size, const Context& context) {
  const long long last = first_rank + static_cast<long long>(count) - 1;
  if (size < 1) context.refuse("the size must be positive, not ", size);
  checked_index("rank ", first_rank < 0 ? first_rank : last, size, context);
}

/// A team of the ranks that one call makes in this process. `name` is the same on all ranks.
inline Team local_team(std::uint64_t name, bool is_whole) {
  const auto circle = std::make_shared<LocalCircle>(name);
  return {circle, circle->fate_of(name), is_whole};
}

/// Makes a call in which NCCL waits for other ranks, on a thread that holds the gates of `inside`.
/// Throws its fault, the failure of one of `watched`, or a timeout; the caller must then stop
/// `inside`, which is what ends the call.
inline void supervise(std::vector<RankPtr> inside, std::vector<RankPtr> watched,
                      const Deadline& deadline, std::function<void()> call) {
  for (RankPtr& rank : inside) rank = rank->shared_from_this();
  for (RankPtr& rank : watched) rank = rank->shared_from_this();
  const auto throw_any_failure = [watched] {
    for (const RankPtr& rank : watched) {
      if (rank->fate->failed()) throw rank->fate->as_seen_by(rank->rank);
    }
  };
  const Errand errand([inside = std::move(inside), throw_any_failure, call = std::move(call)] {
    inside.front()->backend.serve(inside.front()->device);
    std::optional<Gates> gates;
    // Only the gate of a revoked rank, which has failed, can take more than one try.
    for (; !gates.emplace(inside).has_all(); back_off({})) throw_any_failure();
    throw_any_failure();
    call();
  });
  while (!errand.await()) {
    throw_any_failure();
    // A backend with a deadline of its own can say more, so it gets to go first.
    if (deadline.left() < Seconds(-0.1))
      throw deadline.fault(" while NCCL waited for the other ranks");
  }
}

/// A place for the handles of `ranks`, which all keep it alive.
inline std::shared_ptr<Birth> prepare_birth(const std::vector<RankPtr>& ranks) {
  auto birth = std::make_shared<Birth>();
  std::vector<Rank*> born;
  for (const RankPtr& rank : ranks) {
    born.push_back(rank.get());
    rank->birth = birth;
  }
  birth->handles.resize(ranks.size());
  birth->publish = [born, &handles = birth->handles] {
    for (std::size_t i = 0; i < born.size(); ++i) born[i]->handle = handles[i];
  };
  birth->settle = [first = born.front()](ncclComm_t comm) { first->settle(comm); };
  return birth;
}

/// Gives up ranks that were being made, and throws why.
[[noreturn]] inline void miscarry(const std::vector<RankPtr>& ranks, const Fault& fault,
                                  const Context& context) {
  ranks.front()->fail(fault);
  stop_failed(ranks);
  for (const RankPtr& rank : ranks) rank->leave();
  context.raise(ranks.front()->failure());
}

/// Makes the ranks of `founding`, whose arguments have been checked, and returns their owners.
inline std::vector<RankPtr> found_ranks(Backend& backend, const Founding& founding,
                                        const Team& team, const Context& context,
                                        const Deadline& deadline) {
  const std::vector<int>& devices = founding.devices;
  std::vector<RankPtr> ranks;
  for (const int device : devices) {
    const Membership membership{founding.first_rank + static_cast<int>(ranks.size()), founding.size,
                                device};
    ranks.push_back(std::make_shared<Rank>(backend, membership, team, founding.options));
    if (devices.size() == 1) ranks.back()->driver = process::thread_serial();
    ranks.back()->join();
  }
  try {
    supervise(ranks, {ranks.front()}, deadline, [&backend, founding, birth = prepare_birth(ranks)] {
      backend.create(founding, *birth);
    });
  } catch (const Fault& fault) {
    miscarry(ranks, fault, context);
  }
  for (RankPtr& rank : ranks) rank = own(rank, context);
  return ranks;
}

inline std::vector<RankPtr> create_ranks(Backend& backend, const Founding& founding,
                                         const Context& context) {
  const std::vector<int>& devices = founding.devices;
  const Deadline deadline(founding.options.timeout);
  check_creation(backend.library(), founding.options, context);
  if (founding.joins_growth)
    context.attempt([&] { backend.library().require_with_header(Feature::grow); });
  if (founding.ids.size() > 1)
    context.attempt([&] { backend.library().require_with_header(Feature::scalable_init); });
  if (devices.empty()) context.refuse("the list of devices is empty");
  check_ranks(founding.first_rank, devices.size(), founding.size, context);
  for (const int device : devices) check_device(backend, device, context);
  const bool is_whole = devices.size() == static_cast<std::size_t>(founding.size);
  const std::uint64_t name =
      founding.id ? mix(0U, {founding.id->internal, sizeof(ncclUniqueId)}) : random_number();
  return found_ranks(backend, founding, local_team(name, is_whole), context, deadline);
}

/// The result borrows the handle.
inline RankPtr wrap_handle(Backend& backend, ncclComm_t comm, const Options& options,
                           const Context& context) {
  if (comm == nullptr) context.refuse("the handle is null");
  check_settings(options, context);
  if (has_config(options))
    context.refuse("an existing communicator takes none of NCCL's config options");
  const Membership membership = context.attempt([&] {
    // A non-blocking one refuses all else while it is at work.
    const Deadline deadline(options.timeout);
    if (deadline.poll([&] { return backend.poll(comm) == Progress::done; }))
      return backend.membership(comm);
    throw deadline.fault(" while NCCL was still at work on the handle");
  });
  // Nothing else about a handle is the same in every process.
  const std::uint64_t name = mix(0U, static_cast<std::uint64_t>(membership.size));
  const auto rank = std::make_shared<Rank>(backend, membership, local_team(name, false), options);
  rank->handle = comm;
  rank->borrowed = true;
  return own(rank, context);
}

}  // namespace nccl_cpp::detail
