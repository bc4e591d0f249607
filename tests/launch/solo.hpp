#pragma once

#include <cstdio>
#include <cstdlib>
#include <nccl_cpp/detail/host/host_backend.hpp>
#include <nccl_cpp/host.hpp>
#include <thread>

#include "support/harness.hpp"

/// Stands in for NCCL in one process of several, where there is no GPU. Its ranks start through the
/// real rendezvous, but no data passes between them.
struct Solo final : nccl_cpp::detail::host::HostBackend {
  /// Whether operations and teardown never end, as when a peer is lost.
  std::atomic<bool> hangs{false};
  /// Whether CUDA refuses every call, as after an illegal address.
  std::atomic<bool> is_broken{false};
  /// Whether NCCL reports an error, as when a peer that it reaches over sockets has ended.
  std::atomic<bool> has_lost_connection{false};
  /// From the last id that a rank was created with: the process that made it.
  std::atomic<int> id_maker{0};

  static Solo& get() {
    static auto* const backend = new Solo();
    return *backend;
  }

  ncclUniqueId unique_id() override {
    ncclUniqueId id = HostBackend::unique_id();
    std::snprintf(&id.internal[64], 64, "%d", getpid());
    return id;
  }

  void create(const nccl_cpp::detail::InitArgs& args,
              nccl_cpp::detail::PendingInit& pending_init) override {
    require_device();
    id_maker = args.id ? std::atoi(&args.id->internal[64]) : getpid();
    HostBackend::create({std::nullopt, 0, 1, args.devices, args.options}, pending_init);
  }

  cudaEvent_t create_event(unsigned flags) override {
    require_device();
    return HostBackend::create_event(flags);
  }

  void require_device() const {
    if (is_broken) throw nccl_cpp::detail::Fault{{}, "an illegal memory access was encountered"};
  }

  nccl_cpp::detail::Progress poll(ncclComm_t comm) override {
    if (has_lost_connection)
      throw nccl_cpp::detail::Fault{{}, "connection closed by remote peer", ncclSystemError};
    return HostBackend::poll(comm);
  }

  /// As NCCL 2.32 does for a lost peer.
  void destroy(ncclComm_t comm) override {
    while (hangs) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    HostBackend::destroy(comm);
  }

  nccl_cpp::detail::Progress launch(const nccl_cpp::detail::Call& call) override {
    require_device();
    nccl_cpp::detail::Call alone = call;
    alone.context.rank = 0;
    alone.context.size = 1;
    if (hangs) inject(call.comm, nccl_cpp::HostFault::stalls, 1);
    return HostBackend::launch(alone);
  }
};

inline bool is_solo() { return std::getenv("NCCL_CPP_TEST_SOLO") != nullptr; }

/// Sums rank + 1 over all ranks, and throws if the result is wrong.
inline void check_sum(const Comm& comm, const Stream& stream) {
  Buffer<int> data(1, comm);
  data.copy_from({comm.rank() + 1}, stream);
  nc::all_reduce(comm, data, nc::sum, stream);
  const int sum = data.to_vector(stream)[0];
  if (!is_solo() && sum != triangle(comm.size()))
    throw std::logic_error("WRONG SUM " + std::to_string(sum));
}

/// Prints what a launcher's test looks for.
inline void report(const Comm& comm) {
  check_sum(comm, Stream(comm));
  std::printf("rank %d of %d on device %d, %s\n", comm.rank(), comm.size(), comm.device(),
              is_solo() ? nc::detail::concat("id from ", Solo::get().id_maker.load()).c_str()
                        : "sum right");
}
