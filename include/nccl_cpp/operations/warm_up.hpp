#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "nccl_cpp/buffer.hpp"
#include "nccl_cpp/operations/barrier.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Opens the connections that NCCL would open in the first calls: those of the collectives, and
/// those for sending to and receiving from `peers`. Each of the peers must name this rank too. It
/// ends with a `barrier`, and takes 32 MiB until then.
template <class B>
void warm_up(const Communicator<B>& comm, std::vector<int> peers, detail::StreamOn<B> stream,
             CallSite site = CallSite::current()) {
  const detail::RankPtr& rank = detail::Access::state(comm);
  const detail::Context context = detail::context_of(rank, "warm_up", site);
  detail::check_warm_up(*rank, peers, stream, context);
  Buffer<float, B> memory(detail::most_warm_up_bytes / sizeof(float), comm, site);
  detail::enqueue_warm_up(rank, peers, memory, stream, context);
  barrier(comm, stream, site);
}

/// With every rank as a peer, if NCCL has transfers.
template <class B>
void warm_up(const Communicator<B>& comm, detail::StreamOn<B> stream,
             CallSite site = CallSite::current()) {
  const detail::Rank& rank = detail::require(detail::Access::state(comm), "warm_up", site);
  const bool has_transfers = rank.backend.library().has(Feature::send_recv);
  std::vector<int> peers(static_cast<std::size_t>(has_transfers ? rank.size : 0));
  for (std::size_t i = 0; i < peers.size(); ++i) peers[i] = static_cast<int>(i);
  warm_up(comm, std::move(peers), stream, site);
}

NCCL_CPP_DETAIL_END_NAMESPACE
