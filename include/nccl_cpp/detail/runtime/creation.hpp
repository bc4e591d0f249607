#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/backend/init_args.hpp"
#include "nccl_cpp/detail/backend/options.hpp"
#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/base/map.hpp"
#include "nccl_cpp/detail/bootstrap/local_client.hpp"
#include "nccl_cpp/detail/call/creation.hpp"
#include "nccl_cpp/detail/runtime/blocking_calls.hpp"
#include "nccl_cpp/detail/runtime/monitor.hpp"
#include "nccl_cpp/detail/runtime/teardown.hpp"

// The creation of ranks: the checks of their options, and NCCL's init under a deadline.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Refuses what is wrong with the options and variables that are ours, not NCCL's.
[[gnu::cold]] inline void check_settings(const Options& options, const Context& context) {
  check_timeout(options.timeout, context);

  if ((options.profiler.begin == nullptr) != (options.profiler.end == nullptr))
    context.refuse("a profiler needs both begin and end");
  context.attempt([&] {
    is_checked(options), keepalive_timeout(options);
    process::state().malloc_probe.read_setting();
  });
  const std::string folder = dump_folder();
  const std::string why = folder.empty() ? "" : prepare_dump_folder(folder);
  if (!why.empty()) context.refuse("cannot write to NCCL_CPP_DUMP_DIR, '", folder, "': ", why);
}

/// Refuses to make a communicator here and now, or with these options.
[[gnu::cold]] inline void check_creation(const Library& library, const Options& options,
                                         const Context& context) {
  refuse_inside_group_or_capture(context);
  check_settings(options, context);
  if (options.watchdog_handler && !options.watchdog)
    context.refuse("watchdog_handler needs watchdog too");
  // NCCL silently ignores the fields of a config that is newer than itself.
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

/// Readies the process for new ranks while it lives. What can fail does so here, before there is a
/// handle that could leak.
class Creation {
 public:
  Creation(Backend& backend, const std::vector<int>& devices, const Context& context) {
    context.attempt([&] {
      for (const int device : devices) process::state().pools.add_rank_device(backend, device);
      process::registry().begin_creation([] { start_detached_thread(Monitor::run); });
    });
  }
  Creation(const Creation&) = delete;
  Creation& operator=(const Creation&) = delete;
  ~Creation() { process::registry().end_creation(); }
};

/// Coordinates only the ranks that one call makes in this process. `name` is the same on all ranks.
inline Coordination local_coordination(std::uint64_t name, bool is_whole) {
  const auto coordinator = new_shared<LocalClient>(name);
  return {coordinator, coordinator->error_state_of(name), is_whole};
}

/// Makes the place to which NCCL writes the handles of `ranks`. Each of them keeps it alive.
[[gnu::cold]] inline std::shared_ptr<PendingInit> prepare_init(const Vector<RankPtr>& ranks) {
  auto pending_init = new_shared<PendingInit>();
  Vector<Rank*> created;
  for (const RankPtr& rank : ranks) {
    created.push_back(rank.get());
    rank->pending_init = pending_init;
  }
  pending_init->handles.resize(ranks.size());
  pending_init->publish = [created, &handles = pending_init->handles] {
    for (std::size_t i = 0; i < created.size(); ++i) created[i]->lifecycle.set_handle(handles[i]);
  };
  pending_init->await_ready = [first = created.front()](ncclComm_t comm) {
    first->await_ready(comm);
  };
  return pending_init;
}

/// Aborts ranks that were being made, and throws the cause.
[[noreturn]] inline void abort_init(const Vector<RankPtr>& ranks, const Fault& fault,
                                    const Context& context) {
  abort_with(ranks, fault);
  for (const RankPtr& rank : ranks) {
    rank->leave();
    if (!awaits_abort(*rank)) continue;
    // No thread could be started for the abort. The monitor tries again, for a registered rank.
    process::registry().add(rank);
    detach(*rank);
  }
  context.raise(ranks.front()->failure());
}

/// Names two ranks that one call has put on one device. Empty if there are none.
[[gnu::cold]] inline std::string describe_shared_device(const InitArgs& args) {
  Map<int, int> users;
  int rank = args.first_rank;
  for (const int device : args.devices) {
    if (users.contains(device)) {
      return concat("ranks ", users[device], " and ", rank, " share device ", device,
                    ", from the list of devices or because there are more ranks than GPUs");
    }
    users[device] = rank++;
  }
  return {};
}

/// Tells the `MallocProbe` of the devices of new ranks. Its block is never freed, since a free
/// could wait for the user's kernels.
[[gnu::cold]] inline void probe_malloc(Backend& backend, const std::vector<int>& devices) {
  // A smaller block could come from a page that CUDA has already mapped.
  const auto allocate = [&] { backend.allocate(std::size_t{2} << 20U); };
  for (const int device : devices)
    process::state().malloc_probe.add_device(backend, device, allocate);
}

/// Makes the ranks of `args`, whose arguments have been checked, and returns their owners.
/// `shared_gpu` names two ranks in different calls that have one GPU, if that is known.
[[gnu::cold]] inline Vector<RankPtr> init_ranks(Backend& backend, const InitArgs& args,
                                                const Coordination& coordination,
                                                const Context& context, const Deadline& deadline,
                                                std::string shared_gpu = {}) {
  const std::vector<int>& devices = args.devices;
  const Creation creation(backend, devices, context);
  Vector<RankPtr> ranks;
  for (const int device : devices) {
    const Membership membership{args.first_rank + static_cast<int>(ranks.size()), args.size,
                                device};
    ranks.push_back(new_shared<Rank>(backend, membership, coordination, args.options));
    if (devices.size() == 1) ranks.back()->check.calling_thread = process::thread_serial();
    context.attempt([&] { ranks.back()->join(); });
  }
  try {
    run_with_deadline(
        ranks, {ranks.front()}, deadline,
        [&backend, kept = new_shared<InitArgs>(args), pending_init = prepare_init(ranks)] {
          probe_malloc(backend, kept->devices);
          backend.create(*kept, *pending_init);
        });
  } catch (Fault& fault) {
    if (shared_gpu.empty()) shared_gpu = describe_shared_device(args);
    if (is_invalid_usage(fault) && !shared_gpu.empty())
      fault.add_clause(shared_gpu + "; give each rank a device of its own");
    abort_init(ranks, fault, context);
  }
  for (RankPtr& rank : ranks) rank = register_rank(rank, context);
  return ranks;
}

[[gnu::cold]] inline Vector<RankPtr> create_ranks(Backend& backend, const InitArgs& args,
                                                  const Context& context) {
  const std::vector<int>& devices = args.devices;
  const Deadline deadline(args.options.timeout);
  check_creation(backend.library(), args.options, context);
  if (args.joins_growth)
    context.attempt([&] { backend.library().require_with_header(Feature::grow); });
  if (args.ids.size() > 1)
    context.attempt([&] { backend.library().require_with_header(Feature::scalable_init); });
  if (devices.empty()) context.refuse("the list of devices is empty");
  check_ranks(args.first_rank, devices.size(), args.size, context);
  for (const int device : devices) check_device(backend, device, context);
  const bool is_whole = devices.size() == static_cast<std::size_t>(args.size);
  const std::uint64_t name =
      args.id ? mix(0U, {args.id->internal, sizeof(ncclUniqueId)}) : random_number();
  return init_ranks(backend, args, local_coordination(name, is_whole), context, deadline);
}

/// Makes a rank that borrows an existing handle.
[[gnu::cold]] inline RankPtr wrap_handle(Backend& backend, ncclComm_t comm, const Options& options,
                                         const Context& context) {
  if (comm == nullptr) context.refuse("the handle is null");
  check_settings(options, context);
  if (has_config(options))
    context.refuse("an existing communicator takes none of NCCL's config options");
  const Membership membership = context.attempt([&] {
    // A non-blocking communicator refuses all other calls while it is in progress.
    const Deadline deadline(options.timeout);
    if (deadline.poll([&] { return backend.poll(comm) == Progress::done; }))
      return backend.membership(comm);
    throw deadline.fault(" while NCCL was still at work on the handle");
  });
  const Creation creation(backend, {membership.device}, context);
  // The size is all that is known to be the same about a handle in every process.
  const std::uint64_t name = mix(0U, static_cast<std::uint64_t>(membership.size));
  const auto rank = new_shared<Rank>(backend, membership, local_coordination(name, false), options);
  rank->identity.is_from_handle = true;
  rank->lifecycle.set_handle(comm);
  rank->lifecycle.set_borrowed(true);
  // The config of an existing handle is unknown.
  rank->origin.signals = rank->origin.signal_contexts = INT_MAX;
  return register_rank(rank, context);
}

[[gnu::cold]] NCCL_CPP_DETAIL_API Vector<RankPtr> create_local_ranks(
    Backend& backend, const std::vector<int>& devices, const Options& options,
    const Context& context) {
  return create_ranks(backend, {std::nullopt, 0, context.size, devices, options}, context);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
