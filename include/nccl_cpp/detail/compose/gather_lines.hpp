#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "nccl_cpp/buffer.hpp"
#include "nccl_cpp/group.hpp"

namespace nccl_cpp::detail {

/// Gathers a short line from each rank of one communicator, of which `ranks` give `own`.
/// `otherwise` says what it means if a rank gave something else.
inline std::vector<std::string> gather_lines(const std::vector<RankPtr>& ranks,
                                             const std::vector<std::string>& own,
                                             const char* otherwise, const Context& context) {
  constexpr std::size_t width = 256;
  const std::string mark = "nccl_cpp:";
  Backend& backend = ranks.front()->backend;
  const std::size_t bytes = width * static_cast<std::size_t>(ranks.front()->size);
  std::string all(bytes, '\0');
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    (mark + own[i]).copy(&all[width * static_cast<std::size_t>(ranks[i]->rank)], width - 1);
  }

  struct Scratch {
    DeferredRelease memory;
    DeferredRelease stream;
    ~Scratch() {
      if (stream.stream != nullptr) defer_release(stream);
      if (memory.memory != nullptr) defer_release(memory);
    }
  };
  std::vector<Scratch> scratch(ranks.size());
  const auto each = [&](const auto& step) {
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const DeviceGuard guard(backend, ranks[i]->device);
      step(ranks[i], scratch[i], StreamState{scratch[i].stream.stream, &backend, ranks[i]->device});
    }
  };
  each([&](const RankPtr& rank, Scratch& its, const StreamState& /*none*/) {
    its.stream = {&backend, rank->device, nullptr, backend.create_stream(0, cudaStreamNonBlocking)};
    its.memory = {&backend, rank->device, allocate(backend, rank->device, bytes, context), nullptr};
    backend.copy(its.memory.memory, all.data(), bytes, its.stream.stream);
  });
  GroupLevel group(backend, context.site);
  each([&](const RankPtr& rank, const Scratch& its, const StreamState& stream) {
    Call call{rank->context(context.name, context.site), Operation::all_gather};
    call.device = rank->device;
    call.stream = stream.handle;
    call.in = static_cast<char*>(its.memory.memory) + width * static_cast<std::size_t>(rank->rank);
    call.out = its.memory.memory;
    call.in_count = call.count = width;
    call.out_count = bytes;
    add_to_group(*process::open_queue, rank, call, stream);
  });
  group.end(context);
  each([&](const RankPtr& rank, const Scratch& its, const StreamState& stream) {
    wait_for_stream(backend, rank->device, stream, context);
    backend.copy(all.data(), its.memory.memory, bytes, stream.handle);
  });

  std::vector<std::string> lines;
  for (std::size_t at = 0; at < bytes; at += width) {
    if (all.compare(at, mark.size(), mark) != 0) {
      throw Fault{Fault::Kind::mismatch, concat("rank ", at / width, " ", otherwise)};
    }
    lines.emplace_back(&all[at + mark.size()]);
  }
  return lines;
}

}  // namespace nccl_cpp::detail
