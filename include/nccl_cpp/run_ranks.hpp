#pragma once

#include <cstddef>
#include <exception>
#include <mutex>
#include <vector>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/dormant.hpp"
#include "nccl_cpp/detail/base/threads.hpp"

namespace nccl_cpp {
namespace detail {

/// Runs `function(comm)` on a thread for each of `comms`, and stops the others if one throws.
template <class B, class Function>
void run_threads(std::vector<Communicator<B>>& comms, Function& function, CallSite site) {
  std::vector<RankPtr> ranks;  // The function may close or replace its communicator.
  ranks.reserve(comms.size());
  for (const Communicator<B>& comm : comms)
    ranks.push_back(Access::state(comm)->shared_from_this());
  std::mutex mutex;
  std::vector<std::exception_ptr> errors(ranks.size());
  std::exception_ptr first;

  const auto give_up = [&](std::size_t i, const std::exception_ptr& error) {
    {
      const std::lock_guard<std::mutex> lock(mutex);
      errors[i] = error;
      if (!first) first = error;
    }
    for (const RankPtr& rank : {Access::state(comms[i]), ranks[i]}) {
      if (!rank) continue;
      rank->error_reported = true;
      rank->fail({Fault::Kind::error, "its function threw an exception"});
      abort_failed({rank});
    }
  };
  const auto run = [&](std::size_t i) {
    const RankPtr& latest = Access::state(comms[i]);
    try {
      const Context context = ranks[i]->context("run_ranks", site);
      context.attempt([&] { ranks[i]->backend.select_device(ranks[i]->device); });
      ranks[i]->calling_thread = process::thread_serial();
      function(comms[i]);
      if (latest) latest->backend.note_return(latest->handle);
      if (latest && !latest->error_reported) flush(latest, context);
    } catch (const RankDied&) {
      give_up(i, nullptr);
    } catch (...) {
      give_up(i, std::current_exception());
    }
    // Nobody need wait for this thread, in a roll call or to free a failed communicator. A healthy
    // one that was moved out is its new owner's.
    for (const RankPtr& rank : {latest, ranks[i]}) {
      if (!rank || (rank != latest && !rank->error_state->failed())) continue;
      rank->released = true;
      rank->leave();
    }
  };

  Context{"run_ranks", site}.attempt([&] { run_together<JoiningThread>(ranks.size(), run); });
  if (!first) return;
  // The errors of the other ranks only repeat that of the one that failed first.
  const int origin = ranks.front()->error_state->origin();
  const std::exception_ptr& cause = origin >= 0 ? errors[static_cast<std::size_t>(origin)] : first;
  std::rethrow_exception(cause ? cause : first);
}

}  // namespace detail

/// Calls `function(comm)` on one thread for each of `devices`, with that device selected, and
/// returns when all have returned and their operations are done. The threads share `function`.
/// If one throws, the others' calls throw too, and the first exception is rethrown.
template <class B = Linked, class Function>
void run_ranks(const std::vector<int>& devices, Function&& function, const Options& options = {},
               CallSite site = CallSite::current()) {
  std::vector<Communicator<B>> comms = Communicator<B>::for_devices(devices, options, site);
  detail::run_threads(comms, function, site);
  for (Communicator<B>& comm : comms) comm.close(site);
}

/// The same with `count` ranks, rank r on device r. If there are fewer GPUs, ranks share them in
/// turn, which NCCL allows only from 2.30.3 and with `NCCL_MULTI_RANK_GPU_ENABLE=1`.
template <class B = Linked, class Count, class Function,
          std::enable_if_t<std::is_integral_v<Count>, int> = 0>
void run_ranks(Count count, Function&& function, const Options& options = {},
               CallSite site = CallSite::current()) {
  constexpr unsigned most_threads = 4096;
  const detail::Context context{"run_ranks", site};
  // That is what `device_count` gives with no GPU, and the backend can say why there is none.
  if (count == 0) context.attempt([] { detail::BackendOf<B>::get().device_count(); });
  detail::check_rank_count(count, most_threads, context);
  std::vector<int> devices;
  context.attempt([&] {
    detail::Backend& backend = detail::BackendOf<B>::get();
    for (int rank = 0; rank < static_cast<int>(count); ++rank) {
      devices.push_back(detail::device_for(backend, rank));
    }
  });
  run_ranks<B>(devices, function, options, site);
}

}  // namespace nccl_cpp
