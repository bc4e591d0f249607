#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/deadline.hpp"
#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/detail/base/threads.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Runs a call that has no time limit of its own on another thread, so that the caller can give up.
/// The call then runs on, and so must own all that it uses.
class AsyncCall {
 public:
  [[gnu::cold]] explicit AsyncCall(Callback<> call) {
    start_detached_thread([state = state_, call = std::move(call)]() mutable {
      std::exception_ptr error;
      try {
        call();
      } catch (...) {
        error = std::current_exception();
      }
      call.reset();
      const std::lock_guard<std::mutex> lock(state->mutex);
      state->error = std::move(error);
      state->done = true;
      state->changed.notify_all();
    });
  }

  /// One step of a wait: whether the call has returned. Rethrows, once, what it threw.
  [[gnu::cold]] bool await() const {
    std::unique_lock<std::mutex> lock(state_->mutex);
    state_->changed.wait_for(lock, Seconds(0.01), [&] { return state_->done; });
    if (state_->error) std::rethrow_exception(std::exchange(state_->error, nullptr));
    return state_->done;
  }

  [[gnu::cold]] bool await(const Deadline& deadline) const {
    return deadline.poll([&] { return await(); });
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    std::exception_ptr error;
    bool done = false;
  };
  std::shared_ptr<State> state_ = new_shared<State>();
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
