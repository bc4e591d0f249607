#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "nccl_cpp/communicator/communicator.hpp"

namespace nccl_cpp {
namespace detail {

/// Runs `body(i)` on a thread for each of `ranks`, and stops the others if one throws.
template <class Body>
void run_threads(const std::vector<RankPtr>& ranks, const Body& body, CallSite site) {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::exception_ptr> errors(ranks.size());
  std::exception_ptr first;
  std::size_t finished = 0;

  const auto finish = [&](std::size_t i, const std::exception_ptr& error) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (error) ranks[i]->fail({Fault::Kind::error, "its function threw an exception"});
    errors[i] = error;
    if (!first) first = error;
    ++finished;
    changed.notify_one();
  };
  const auto run = [&](std::size_t i) {
    std::exception_ptr error;
    try {
      Rank& rank = *ranks[i];
      const Context context = rank.context("run_ranks", site);
      context.attempt([&] { rank.backend.select_device(rank.device); });
      body(i);
      if (!rank.given_up) flush(ranks[i], context);
    } catch (...) {
      error = std::current_exception();
    }
    finish(i, error);
  };

  std::vector<std::thread> threads;
  try {
    for (std::size_t i = 0; i < ranks.size(); ++i) threads.emplace_back(run, i);
  } catch (...) {
    finish(threads.size(), std::current_exception());
  }
  const auto join = [&] {
    for (std::thread& thread : threads) thread.join();
  };

  std::unique_lock<std::mutex> lock(mutex);
  const Fate& fate = *ranks.front()->fate;
  // A failure that a rank catches is not announced here, but its peers must be released too.
  while (finished < ranks.size() && !fate.failed()) {
    changed.wait_for(lock, std::chrono::milliseconds(50));
  }
  lock.unlock();
  if (fate.failed()) {
    // The handles are freed only after the join, since a thread may be inside a raw NCCL call.
    abort_ranks(ranks, join);
  } else {
    join();
  }
  if (!first) return;
  for (const RankPtr& rank : ranks) rank->given_up = true;
  // The errors of the other ranks only repeat that one's.
  const std::exception_ptr& cause = errors[static_cast<std::size_t>(fate.origin())];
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
  std::vector<detail::RankPtr> ranks;
  ranks.reserve(comms.size());
  for (const Communicator<B>& comm : comms) ranks.push_back(detail::Access::state(comm));
  detail::run_threads(
      ranks, [&](std::size_t i) { function(comms[i]); }, site);
  for (Communicator<B>& comm : comms) comm.close(site);
}

/// The same with `count` ranks, rank r on device r. If there are fewer GPUs, ranks share them in
/// turn, which NCCL allows only from 2.30 and with `NCCL_MULTI_RANK_GPU_ENABLE=1`.
template <class B = Linked, class Count, class Function,
          std::enable_if_t<std::is_integral_v<Count>, int> = 0>
void run_ranks(Count count, Function&& function, const Options& options = {},
               CallSite site = CallSite::current()) {
  constexpr int most_threads = 4096;
  const detail::Context context{"run_ranks", site};
  if (count < 1 || static_cast<unsigned long long>(count) > most_threads) {
    context.refuse("the number of ranks must be in 1..", most_threads, ", not ", count);
  }
  std::vector<int> devices;
  context.attempt([&] {
    detail::Backend& backend = detail::BackendOf<B>::get();
    for (int rank = 0; rank < static_cast<int>(count); ++rank) {
      devices.push_back(backend.has_device(rank) ? rank : rank % backend.device_count());
    }
  });
  run_ranks<B>(devices, function, options, site);
}

}  // namespace nccl_cpp
