#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/base/fault.hpp"
#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/base/vector.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

[[gnu::cold]] inline std::thread start_thread(Callback<> run) try {
  return std::thread(std::move(run));
} catch (const std::exception& error) {
  throw Fault{Fault::Kind::error, concat("cannot start a thread: ", error.what())};
}

/// Creates the thread already detached, because glibc's `pthread_detach` can crash if the thread
/// ends during that call.
[[gnu::cold]] inline void start_detached_thread(Callback<> run) {
  auto* const owned = new Callback<>(std::move(run));
  const auto run_and_delete = [](void* callback) noexcept -> void* {
    (*static_cast<Callback<>*>(callback))();
    delete static_cast<Callback<>*>(callback);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run_and_delete, owned);
  pthread_attr_destroy(&attributes);
  if (error == 0) return;
  delete owned;
  throw Fault{Fault::Kind::error, concat("cannot start a thread: ", std::strerror(error))};
}

/// Runs `call(i)` for each `i` below `count` on a thread of its own, and rethrows the exception of
/// the lowest `i` that threw. The calls may wait for each other, so none is made unless all threads
/// have started. A `Joining` object lives while the caller only waits for them.
template <class Joining = std::nullptr_t>
[[gnu::cold]] void run_together(std::size_t count, FunctionRef<void(std::size_t)> call) {
  Vector<std::exception_ptr> errors(count);
  Vector<std::thread> threads;
  threads.reserve(count);
  std::mutex mutex;
  const auto run = [&](std::size_t i) {
    if (const std::lock_guard<std::mutex> lock(mutex); threads.size() != count) return;
    try {
      call(i);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  };
  const auto join = [&] {
    for (std::thread& thread : threads) {
      [[maybe_unused]] const Joining joining{};
      thread.join();
    }
  };

  try {
    const std::lock_guard<std::mutex> starting(mutex);
    for (std::size_t i = 0; i < count; ++i) threads.push_back(start_thread([&run, i] { run(i); }));
  } catch (...) {
    join();
    throw;
  }
  join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

namespace process {
NCCL_CPP_DETAIL_SHARED inline std::atomic<int>& joining_threads() {
  static PerProcess<std::atomic<int>> count([] { count.renew(); });
  return count.get();
}
}  // namespace process

/// While this lives, its thread only waits for ranks to end. `Host` needs to know that to prove
/// that no thread is left to make a call.
struct JoiningThread {
  JoiningThread() { ++count; }
  JoiningThread(const JoiningThread&) = delete;
  JoiningThread& operator=(const JoiningThread&) = delete;
  ~JoiningThread() { --count; }

  std::atomic<int>& count = process::joining_threads();
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
