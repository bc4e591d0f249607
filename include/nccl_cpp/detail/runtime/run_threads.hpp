#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/call/creation.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API void run_threads(const std::vector<const RankPtr*>& owners,
                                     const std::function<void(std::size_t)>& function,
                                     CallSite site) {
  std::vector<RankPtr> ranks;  // The function may close or replace its communicator.
  ranks.reserve(owners.size());
  for (const RankPtr* owner : owners) ranks.push_back((*owner)->shared_from_this());
  std::mutex mutex;
  std::vector<std::exception_ptr> errors(ranks.size());
  std::exception_ptr first;

  const auto record_failure = [&](std::size_t i, const std::exception_ptr& error) {
    {
      const std::lock_guard<std::mutex> lock(mutex);
      errors[i] = error;
      if (!first) first = error;
    }
    for (const RankPtr& rank : {*owners[i], ranks[i]}) {
      if (!rank) continue;
      rank->error_reported = true;
      rank->fail({Fault::Kind::error, "its function threw an exception"});
      abort_failed({rank});
    }
  };
  const auto run = [&](std::size_t i) {
    const RankPtr& latest = *owners[i];
    try {
      const Context context = ranks[i]->context("run_ranks", site);
      context.attempt([&] { ranks[i]->backend.select_device(ranks[i]->device); });
      ranks[i]->calling_thread = process::thread_serial();
      function(i);
      if (latest) latest->backend.note_return(latest->handle);
      if (latest && !latest->error_reported) flush(latest, context);
    } catch (const RankDied&) {
      record_failure(i, nullptr);
    } catch (...) {
      record_failure(i, std::current_exception());
    }
    // No rank need wait for this thread any more, whether in a rendezvous round or to free a failed
    // communicator. A healthy communicator that was moved out belongs to its new owner.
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
NCCL_CPP_DETAIL_END_NAMESPACE
