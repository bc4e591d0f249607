#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/core/options.hpp"
#include "nccl_cpp/gpu/wait.hpp"

namespace nccl_cpp::detail {

inline void check_timeout(const Options& options, const Context& context) {
  if (options.timeout.count() > 0) return;
  context.refuse("the timeout must be positive, not ", std::to_string(options.timeout.count()),
                 " s");
}

/// NCCL ignores, without a word, the fields of a config that is newer than itself.
inline void check_config(const Library& library, const Options& options, const Context& context) {
  context.attempt([&] {
    for_each_need(options, [&](Feature feature) {
      if (!library.has(feature) || !release_has(header_version, feature)) library.refuse(feature);
    });
  });
  if (options.min_ctas && !options.max_ctas) context.refuse("min_ctas needs max_ctas too");
}

inline void abort_rank(const RankPtr& rank, const char* reason, CallSite site) {
  rank->fail({Fault::Kind::error, concat(reason, " (", site, ")")});
  rank->given_up = true;
  abort_ranks({rank}, [] {});
}

/// Takes the rank out of the library's care and returns its handle, if it still has one.
inline ncclComm_t detach(Rank& rank) noexcept {
  ncclComm_t comm = nullptr;
  {
    const std::lock_guard<Gate> inside(rank.gate);
    comm = rank.handle.exchange(nullptr);
  }
  process::registry().remove(rank, comm != nullptr);
  if (void* byte = std::exchange(rank.barrier_byte, nullptr)) {
    retire({&rank.backend, rank.device, byte, nullptr});
  }
  sweep();
  return comm;
}

inline void destroy_handle(Rank& rank, const Context& context) {
  if (rank.borrowed || rank.handle == nullptr || rank.fate->failed()) return;
  try {
    const DeviceGuard guard(rank.backend, rank.device);
    const std::lock_guard<Gate> inside(rank.gate);
    // NCCL refuses to destroy a communicator that has an error, and frees nothing.
    if (ncclComm_t comm = rank.handle) rank.backend.poll(comm);
    if (ncclComm_t comm = rank.handle.exchange(nullptr)) rank.backend.destroy(comm);
  } catch (const Fault& fault) {
    rank.fail(fault);
    // A static object that outlives CUDA leaks its handle.
    if (fault.cuda != cudaErrorCudartUnloading) context.raise(fault);
  }
}

/// Flushes and releases. The rank is released even if this throws.
inline void close_rank(const RankPtr& rank, const Context& context) {
  std::exception_ptr error;
  try {
    if (!rank->given_up) flush(rank, context);
    destroy_handle(*rank, context);
  } catch (const Error&) {
    error = std::current_exception();
  }
  if (rank->fate->failed()) abort_ranks({rank}, [] {});
  detach(*rank);
  if (error) std::rethrow_exception(error);
}

/// Registers a rank and returns the pointer through which it is owned. The `Communicator` and any
/// open group that holds its calls share that pointer; the last of them closes the rank.
inline RankPtr own(const RankPtr& rank, CallSite created) {
  process::registry().add(rank);
  const int exceptions = std::uncaught_exceptions();
  const auto close = [rank, created, exceptions](Rank* /*same*/) noexcept {
    try {
      if (rank->borrowed) {
        detach(*rank);
        return;
      }
      // Its peers may never make the calls that its work is waiting for.
      if (std::uncaught_exceptions() > exceptions && rank->handle != nullptr) {
        abort_rank(rank, "an exception destroyed the communicator", created);
      }
      close_rank(rank, rank->context("~Communicator", created));
    } catch (const std::exception& error) {
      std::fprintf(stderr, "nccl_cpp: %s\n", error.what());
    }
  };
  return {rank.get(), close};
}

inline std::vector<RankPtr> create_ranks(Backend& backend, const Founding& founding,
                                         const Context& context) {
  const std::vector<int>& devices = founding.devices;
  refuse_inside_group(context);
  check_timeout(founding.options, context);
  check_config(backend.library(), founding.options, context);
  if (devices.empty()) context.refuse("the list of devices is empty");
  const long long last = founding.first_rank + static_cast<long long>(devices.size()) - 1;
  if (founding.size < 1) context.refuse("the size must be positive, not ", founding.size);
  if (founding.first_rank < 0 || last >= founding.size) {
    context.refuse("rank ", founding.first_rank < 0 ? founding.first_rank : last, " is not in 0..",
                   founding.size - 1);
  }
  for (const int device : devices) check_device(backend, device, context);

  const std::vector<ncclComm_t> comms = context.attempt([&] { return backend.create(founding); });
  const auto fate = std::make_shared<Fate>();
  std::vector<RankPtr> ranks;
  for (std::size_t i = 0; i < comms.size(); ++i) {
    const Membership membership{founding.first_rank + static_cast<int>(i), founding.size,
                                devices[i]};
    const auto rank =
        std::make_shared<Rank>(backend, comms[i], membership, founding.options.timeout, fate);
    rank->shares_device = std::count(devices.begin(), devices.end(), devices[i]) > 1;
    ranks.push_back(own(rank, context.site));
  }
  return ranks;
}

inline RankPtr wrap_handle(Backend& backend, ncclComm_t comm, bool borrowed, const Options& options,
                           const Context& context) {
  if (comm == nullptr) context.refuse("the handle is null");
  check_timeout(options, context);
  if (has_config(options)) context.refuse("an existing communicator takes no option but timeout");
  const Membership membership = context.attempt([&] { return backend.membership(comm); });
  const auto rank =
      std::make_shared<Rank>(backend, comm, membership, options.timeout, std::make_shared<Fate>());
  rank->borrowed = borrowed;
  return own(rank, context.site);
}

}  // namespace nccl_cpp::detail
