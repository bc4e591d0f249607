#pragma once

#include <cstddef>
#include <exception>
#include <initializer_list>
#include <mutex>
#include <string>

#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/call/creation.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Empty unless the exception is a standard one.
[[gnu::cold]] inline std::string text_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::exception& standard) {
    return standard.what();
  } catch (...) {
    return {};
  }
  return {};
}

/// Aborts those of `ranks` that are not null, because their thread's function has thrown `error`.
[[gnu::cold]] inline void abort_for_exception(std::initializer_list<RankPtr> ranks,
                                              const std::exception_ptr& error) {
  const std::string text = text_of(error);
  const Fault cause{Fault::Kind::error, concat(function_threw, text.empty() ? "" : ": ",
                                               text.substr(0, text.find('\n')))};
  for (const RankPtr& rank : ranks) {
    if (rank) abort_with(rank, cause);
  }
}

/// The threads of one `run_ranks`, and what they have thrown.
class RankThreads {
 public:
  [[gnu::cold]] explicit RankThreads(const Vector<const RankPtr*>& owners)
      : owners_(owners), errors_(owners.size()) {
    ranks_.reserve(owners.size());
    for (const RankPtr* owner : owners) ranks_.push_back((*owner)->shared_from_this());
  }

  /// Runs `function(i)` on the thread of rank `i`, and records what it throws.
  [[gnu::cold]] void run(std::size_t i, FunctionRef<void(std::size_t)> function, CallSite site) {
    const RankPtr& latest = *owners_[i];
    Rank& original = *ranks_[i];
    try {
      const Context context = original.context("run_ranks", site);
      context.attempt([&] { original.backend.select_device(original.device); });
      original.check.calling_thread = process::thread_serial();
      function(i);
      if (latest) latest->backend.note_return(latest->lifecycle.handle());
      if (latest && !latest->lifecycle.is_error_reported()) flush(latest, context);
    } catch (const RankDied&) {
      record_failure(i, nullptr);
    } catch (...) {
      record_failure(i, std::current_exception());
    }
    // No rank need wait for this thread any more, whether in a rendezvous round or to free a failed
    // communicator. A healthy communicator that was moved out belongs to its new owner.
    if (latest) latest->children.reforming = nullptr;
    for (const RankPtr& rank : {latest, ranks_[i]}) {
      if (!rank || (rank != latest && !rank->has_failed())) continue;
      rank->lifecycle.release();
      rank->leave();
    }
  }

  /// Call this once all threads have ended.
  [[gnu::cold]] void rethrow_cause() const {
    if (in_order_.empty()) return;
    // The errors of the other ranks only repeat that of the one that failed first. But an exception
    // that destroys a child communicator reaches them before it is caught here.
    const int origin = ranks_.front()->error_state->origin();
    const std::exception_ptr first =
        origin >= 0 ? errors_[static_cast<std::size_t>(origin)] : nullptr;
    const auto is_cause = [](const std::exception_ptr& error) {
      return error && !is_caused_by_exception(text_of(error));
    };
    if (is_cause(first)) std::rethrow_exception(first);
    const auto cause = find_if(in_order_, is_cause);
    std::rethrow_exception(cause != in_order_.end() ? *cause : in_order_.front());
  }

 private:
  [[gnu::cold]] void record_failure(std::size_t i, const std::exception_ptr& error) {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      errors_[i] = error;
      if (error) in_order_.push_back(error);
    }
    abort_for_exception({*owners_[i], ranks_[i]}, error);
  }

  const Vector<const RankPtr*>& owners_;
  /// The ranks at the start, since the function may close or replace its communicator.
  Vector<RankPtr> ranks_;
  std::mutex mutex_;
  Vector<std::exception_ptr> errors_;
  Vector<std::exception_ptr> in_order_;
};

[[gnu::cold]] NCCL_CPP_DETAIL_API void run_threads(const Vector<const RankPtr*>& owners,
                                                   FunctionRef<void(std::size_t)> function,
                                                   CallSite site) {
  RankThreads threads(owners);
  Context{"run_ranks", site}.attempt([&] {
    run_together<JoiningThread>(owners.size(),
                                [&](std::size_t i) { threads.run(i, function, site); });
  });
  threads.rethrow_cause();
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
