#pragma once

#include <algorithm>
#include <cstdio>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <utility>

#include "nccl_cpp/core/errand.hpp"
#include "nccl_cpp/gpu/monitor.hpp"
#include "nccl_cpp/gpu/wait.hpp"

namespace nccl_cpp::detail {

inline constexpr const char* slow_release =
    "NCCL has not released the communicator, which is leaked until it does. It waits for every "
    "CUDA graph that captured it to be destroyed, and may wait for other ranks or other work on "
    "the GPU";

inline void abort_rank(const RankPtr& rank, const char* reason, CallSite site) {
  rank->given_up = true;
  rank->fail({Fault::Kind::error, concat(reason, " (", site, ")")});
  stop_failed({rank});
}

/// Aborts a failed rank, even a revoked one. False if NCCL takes longer than `deadline` to free it.
/// A free that has to wait for the caller's next steps is left to happen after them.
inline bool dispose(const RankPtr& rank, const Deadline& deadline) {
  if (!rank->let_go) stop_failed({rank});
  const unsigned deferrals = rank->deferrals;
  return deadline.poll([&] {
    Stage stage = Stage::revoked;
    if (rank->stage.compare_exchange_strong(stage, Stage::live) || stage == Stage::live)
      stop_failed({rank});
    stage = rank->stage;
    if (stage == Stage::freed || stage == Stage::abandoned || process::registry().is_exiting)
      return true;
    // The first deferral may have been decided before the owner let go.
    return stage == Stage::flagged && rank->handle == nullptr &&
           (rank->deferrals - deferrals > 1 || Stop::is_held_up(*rank, false));
  });
}

/// Takes the rank out of the library's care. A handle that it still has lives on.
inline void detach(Rank& rank) noexcept {
  rank.let_go = true;
  quietly([&] { rank.circle->drop(*rank.fate, rank.rank); });
  bool lives_on = rank.stage == Stage::ordered || rank.stage == Stage::abandoned || rank.leaked;
  if (rank.borrowed) {
    const std::lock_guard<Gate> inside(rank.gate);
    lives_on = rank.handle.exchange(nullptr) != nullptr;
  }
  process::registry().remove(rank, lives_on);
  if (rank.watchdog) quietly([&] { rank.watchdog->release(); });
  if (void* byte = std::exchange(rank.barrier_byte, nullptr)) {
    retire({&rank.backend, rank.device, byte, nullptr});
  }
  sweep();
}

/// Destroys the handle of a rank whose work is done, unless it has failed.
inline void destroy_handle(const RankPtr& rank, const Context& context, const Deadline& deadline) {
  if (rank->fate->failed()) return;
  // NCCL refuses to destroy a communicator that has an error, and frees nothing.
  if (!process::registry().is_exiting) rank->poll();
  if (rank->fate->failed()) rank->raise_failure(context);
  Stage live = Stage::live;
  if (!rank->stage.compare_exchange_strong(live, Stage::freed)) return;
  rank->circle->drop(*rank->fate, rank->rank);
  const Errand destroy([self = rank->shared_from_this()] {
    ncclComm_t comm = (std::lock_guard<Gate>(self->gate), self->handle.exchange(nullptr));
    process::registry().unless_exiting([&] {
      self->backend.serve(self->device);
      self->backend.destroy(comm);
    });
  });
  if (!context.attempt([&] { return destroy.await(deadline); })) {
    context.raise(deadline.fault(": ", slow_release));
  }
}

/// Flushes and releases. The rank is released, or leaked, even if this throws. Once its work is
/// over, NCCL gets at most `patience` of what is left of the deadline.
inline void close_rank(const RankPtr& rank, const Context& context,
                       Seconds patience = Seconds(std::numeric_limits<double>::infinity())) {
  const Deadline whole(rank->timeout);
  const auto rest = [&] { return Deadline(std::clamp(whole.left(), Seconds(0.2), patience)); };
  std::exception_ptr error;
  try {
    if (!rank->given_up)
      flush(rank, context, rank->borrowed ? Reach::our_streams : Reach::all_streams);
    if (!rank->borrowed) destroy_handle(rank, context, rest());
  } catch (const Error&) {
    error = std::current_exception();
  }
  const char* leak = nullptr;
  if (!rank->borrowed && rank->fate->failed() && rank->stage != Stage::freed) {
    if (!dispose(rank, rest())) leak = slow_release;
    if (rank->stage == Stage::abandoned)
      leak = "it has failed and cannot be aborted, so it is leaked";
  }
  detach(*rank);
  if (error) std::rethrow_exception(error);
  if (leak != nullptr) std::fprintf(stderr, "nccl_cpp: %s\n", context.describe(leak).c_str());
}

/// Registers a rank and returns the pointer through which it is owned. The `Communicator` and any
/// open group that holds its calls share that pointer; the last of them closes the rank.
inline RankPtr own(const RankPtr& rank, CallSite created) {
  Monitor::enlist(rank);
  const int exceptions = std::uncaught_exceptions();
  const auto close = [rank, created, exceptions](Rank* /*same*/) noexcept {
    try {
      if (rank->is_inherited()) return process::registry().bury(rank);
      if (rank->departed) return;
      if (rank->borrowed) return detach(*rank);
      // Its peers may never make the calls that its work is waiting for.
      if (std::uncaught_exceptions() > exceptions) {
        abort_rank(rank, "an exception destroyed the communicator", created);
      }
      // What NCCL waits for by then, such as a graph, may well be next in line for destruction.
      close_rank(rank, rank->context("~Communicator", created), Seconds(5));
    } catch (const std::exception& error) {
      std::fprintf(stderr, "nccl_cpp: %s\n", error.what());
    }
  };
  return {rank.get(), close};
}

}  // namespace nccl_cpp::detail
