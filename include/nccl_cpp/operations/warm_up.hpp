#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "nccl_cpp/buffer.hpp"
#include "nccl_cpp/operations/barrier.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Opens the connections that NCCL would otherwise open in the first calls that need them. It
/// exchanges one element with each of `peers`, runs `ncclAllReduce`, `ncclBroadcast`,
/// `ncclAllGather` and `ncclReduceScatter` at several sizes, and blocks in a final `barrier`. Until
/// then it holds 32 MiB of device memory. It must not be inside a raw NCCL group.
///
/// All ranks must call it, and each of `peers` must name this rank too. It throws `InvalidArgument`
/// if a peer is not a rank or during a graph capture, `Unsupported` if there are peers and NCCL is
/// older than 2.7, and whatever `barrier` throws.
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

/// Warms up with every rank as a peer, or only the collectives if NCCL has no `ncclSend`.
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
