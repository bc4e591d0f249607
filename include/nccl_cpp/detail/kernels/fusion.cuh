#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/call/request.hpp"
#include "nccl_cpp/detail/kernels/pack.cuh"

// The checks of a fused operation, and its steps.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A schedule whose chunks have been copied to the device.
struct Route {
  Schedule schedule;
  const Chunk* chunks = nullptr;
};

inline void check_disjoint(const std::vector<Region>& tensors, const Context& context) {
  std::vector<const Region*> order;
  for (const Region& tensor : tensors) {
    if (tensor.count != 0) order.push_back(&tensor);
  }
  std::sort(order.begin(), order.end(),
            [](const Region* a, const Region* b) { return std::less<>()(a->data, b->data); });
  const auto found =
      std::adjacent_find(order.begin(), order.end(), [](const Region* a, const Region* b) {
        return overlap(a->data, a->count * a->element.size, b->data, b->count * b->element.size);
      });
  if (found == order.end()) return;
  const auto [first, second] = std::minmax(found[0], found[1]);
  context.refuse("tensors ", first - tensors.data(), " and ", second - tensors.data(), " overlap");
}

/// Returns a hash that is equal on ranks whose plans match.
inline std::uint32_t fingerprint(const std::vector<Region>& tensors,
                                 const Schedule& schedule) noexcept {
  std::uint64_t hash = 0;
  const auto add = [&](std::size_t count, Element element) {
    hash = mix(mix(mix(hash, count), element.size), static_cast<std::uint64_t>(element.type));
  };
  for (const Region& tensor : tensors) add(tensor.count, tensor.element);
  for (const Region& tensor : schedule.direct) add(tensor.count, tensor.element);
  for (const Round& round : schedule.rounds) {
    for (const Round::Run& run : round.runs) add(run.bytes, run.element);
  }
  return static_cast<std::uint32_t>(hash);
}

/// The call has all that the kernel needs, so that the plan may die while a `Group` holds it.
template <class B, Direction Way>
void add_copy(Composite& composite, const Chunk* chunks, std::size_t count, char* scratch,
              double scale, Phase phase) {
  if (count == 0) return;
  Call& call = composite.local_step(chunks, scratch, 0, phase, [](const Call& step) {
    double factor = 0;
    std::memcpy(&factor, &step.extras.factor.bits, sizeof factor);
    launch_pack<B, Way>(static_cast<const Chunk*>(step.in), step.extras.offset,
                        static_cast<char*>(step.out), factor, step.stream);
  });
  call.extras.offset = count;
  std::memcpy(&call.extras.factor.bits, &scale, sizeof scale);
}

/// Queues the rounds of an all-reduce or a broadcast, and returns the last phase.
template <class B>
Phase add_rounds(Composite& composite, const Call& whole, const Route& route, char* scratch,
                 double scale) {
  const bool reduces = whole.operation == Operation::all_reduce;
  const bool gives = reduces || whole.root == whole.context.rank;
  Phase phase = 0;
  const auto add_collective = [&](void* data, std::size_t count, Element element) {
    Call& call = composite.step(whole.operation, gives ? data : nullptr, data, count, phase);
    call.element = element;
    call.root = whole.root;
  };
  for (const Round& round : route.schedule.rounds) {
    phase += 2;
    const bool is_first = phase == 2;
    const std::size_t first = is_first && scale != 1 ? 0 : round.first_chunk;
    if (gives) {
      add_copy<B, Direction::pack>(composite, route.chunks + first,
                                   round.first_chunk + round.chunks - first, scratch, scale,
                                   phase - 1);
    }
    for (const Round::Run& run : round.runs)
      add_collective(scratch + run.offset, run.bytes / run.element.size, run.element);
    if (is_first) {
      for (const Region& tensor : route.schedule.direct)
        add_collective(tensor.data, tensor.count, tensor.element);
    }
    if (reduces || !gives)
      add_copy<B, Direction::unpack>(composite, route.chunks + round.first_chunk, round.chunks,
                                     scratch, 1, phase + 1);
  }
  return phase + 2;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
