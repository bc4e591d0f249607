#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/call/group.hpp"
#include "nccl_cpp/detail/compose/device_barrier.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Gathers a short line from each rank of one communicator. `ranks[i]` contributes `own[i]`. If a
/// rank sent something that is not such a line, this throws a mismatch that ends in `otherwise`.
inline std::vector<std::string> gather_lines(const Vector<RankPtr>& ranks,
                                             const std::vector<std::string>& own,
                                             const char* otherwise, const Context& context) {
  constexpr std::size_t width = 256;
  const std::string mark = "nccl_cpp:";
  Backend& backend = ranks.front()->backend;
  const Runtime& runtime = ranks.front()->runtime;
  const std::size_t bytes = width * static_cast<std::size_t>(ranks.front()->size);
  std::string all(bytes, '\0');
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    (mark + own[i]).copy(&all[width * static_cast<std::size_t>(ranks[i]->rank)], width - 1);
  }

  struct Staged {
    const Runtime* runtime = nullptr;
    StreamState stream;
    Block block;
    ~Staged() {
      if (stream.handle != nullptr) runtime->release_stream(stream);
      if (block.memory != nullptr) runtime->release_memory({stream.backend, stream.device}, block);
    }
  };
  Vector<Staged> staged(ranks.size());
  const auto each = [&](const auto& step) {
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const DeviceGuard guard(backend, ranks[i]->device);
      step(ranks[i], staged[i]);
    }
  };
  each([&](const RankPtr& rank, Staged& its) {
    its.runtime = &runtime;
    its.stream = {backend.create_stream(0, cudaStreamNonBlocking), &backend, rank->device};
    its.block = runtime.allocate({&backend, rank->device}, bytes, context);
    backend.copy(its.block.memory, all.data(), bytes, its.stream.handle);
  });
  // On a shared GPU, a peer's copies and allocations could be stuck behind this rank's kernel, or
  // afterwards behind its next one.
  const bool has_met = meet_on_device(ranks, 1, false);
  GroupLevel group(backend, context.site);
  each([&](const RankPtr& rank, const Staged& its) {
    Call call{rank->context(context.name, context.site), Operation::all_gather};
    call.device = rank->device;
    call.stream = its.stream.handle;
    call.in = static_cast<char*>(its.block.memory) + width * static_cast<std::size_t>(rank->rank);
    call.out = its.block.memory;
    call.in_count = call.count = width;
    call.out_count = bytes;
    runtime.dispatch_slow(rank, call.copy(), its.stream, process::open_queue);
  });
  group.end(context);
  each([&](const RankPtr& rank, const Staged& its) {
    runtime.wait_for_stream(backend, rank->device, its.stream, context);
    backend.copy(all.data(), its.block.memory, bytes, its.stream.handle);
  });
  staged.clear();
  if (has_met) meet_on_device(ranks, 0, true);

  std::vector<std::string> lines;
  for (std::size_t at = 0; at < bytes; at += width) {
    if (all.compare(at, mark.size(), mark) != 0) {
      throw Fault{Fault::Kind::mismatch, concat("rank ", at / width, " ", otherwise)};
    }
    lines.emplace_back(&all[at + mark.size()]);
  }
  return lines;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
