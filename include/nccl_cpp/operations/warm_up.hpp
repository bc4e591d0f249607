#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <vector>

#include "nccl_cpp/detail/compose/composite.hpp"
#include "nccl_cpp/operations/barrier.hpp"

namespace nccl_cpp {
namespace detail {

inline constexpr std::size_t most_warm_up_bytes = std::size_t{32} << 20U;

/// NCCL chooses an algorithm by kind and size, and connects each when it is first chosen. It would
/// choose for all calls of a group together, so each has a phase of its own. Returns the last.
inline Phase add_warm_up(Composite& composite, Span<float> memory, Rank& rank) {
  Phase phase = 0;
  const auto add = [&](Operation operation, float* in, float* out, std::size_t count) -> Call& {
    // On a shared GPU, connecting could wait for a kernel that waits for a slower rank's launch.
    composite.local_step(nullptr, nullptr, 0, phase + 1, [&rank](const Call& step) {
      Deadline::never().poll(
          [&] { return rank.backend.stream_is_idle(step.stream) || rank.error_state->failed(); });
    });
    return composite.step(operation, in, out, count, phase += 2);
  };
  const auto ranks = static_cast<std::size_t>(rank.size);
  for (std::size_t count = memory.size(); count != 0; count /= 16) {
    const std::size_t part = count / ranks;
    float* all = memory.data();
    float* own = all + part * static_cast<std::size_t>(rank.rank);
    add(Operation::all_reduce, all, all, count);
    add(Operation::broadcast, all, all, count).root = 0;
    if (part == 0) continue;
    add(Operation::all_gather, own, all, part).out_count *= ranks;
    add(Operation::reduce_scatter, all, own, part).in_count *= ranks;
  }
  return phase;
}

}  // namespace detail

/// Opens the connections that NCCL would open in the first calls: those of the collectives, and
/// those for sending to and receiving from `peers`. Each of the peers must name this rank too. It
/// ends with a `barrier`, and takes 32 MiB until then.
template <class B>
void warm_up(const Communicator<B>& comm, std::vector<int> peers, detail::StreamOn<B> stream,
             CallSite site = CallSite::current()) {
  const detail::RankPtr& rank = detail::Access::state(comm);
  const detail::Context context = detail::context_of(rank, "warm_up", site);
  stream.check(rank->backend, rank->device, context);
  detail::refuse_any_capture(rank->backend, stream.handle, context);
  std::sort(peers.begin(), peers.end());
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  peers.erase(std::remove(peers.begin(), peers.end(), rank->rank), peers.end());
  for (const int peer : peers) detail::checked_rank("peer ", peer, context);
  if (!peers.empty()) context.attempt([&] { rank->backend.library().require(Feature::send_recv); });
  Buffer<float, B> memory(detail::most_warm_up_bytes / sizeof(float), comm, site);
  detail::barrier_byte(*rank, site);  // Now, while no kernel waits for this thread.
  detail::Call whole{context, detail::Operation::barrier, detail::ReductionCode::sum, rank->device};
  whole.stream = stream.handle;
  whole.element = {detail::Type::float32, sizeof(float)};
  detail::compose(rank, whole, stream, [&](detail::Composite& composite) {
    // It was admitted as an operation that needs no transfers.
    whole.operation = detail::Operation::warm_up;
    for (const int peer : peers) {
      composite.record(1, peer, -1);
      composite.record(1, -1, peer);
      composite.send(memory.data() + rank->rank, 1, peer);
      composite.recv(memory.data() + peer, 1, peer);
    }
    const detail::Phase last = detail::add_warm_up(composite, memory, *rank);
    whole.reduction = detail::ReductionCode::none;
    composite.finish(whole.operation, 0, last);
  });
  barrier(comm, stream, site);
}

/// With every rank as a peer, if NCCL has transfers.
template <class B>
void warm_up(const Communicator<B>& comm, detail::StreamOn<B> stream,
             CallSite site = CallSite::current()) {
  const detail::Rank& rank = detail::require(detail::Access::state(comm), "warm_up", site);
  const bool has_transfers = rank.backend.library().has(Feature::send_recv);
  std::vector<int> peers(static_cast<std::size_t>(has_transfers ? rank.size : 0));
  std::iota(peers.begin(), peers.end(), 0);
  warm_up(comm, std::move(peers), stream, site);
}

}  // namespace nccl_cpp
