#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "nccl_cpp/core/data_type.hpp"
#include "nccl_cpp/core/error.hpp"
#include "nccl_cpp/core/reduction.hpp"

namespace nccl_cpp::detail {

enum class Operation : std::uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  gather,
  scatter,
  all_to_all,
  barrier,
  send,
  recv,
  send_recv,
};

inline constexpr std::array<const char*, 12> operation_names{
    "all_reduce", "reduce",     "broadcast", "all_gather", "reduce_scatter", "gather",
    "scatter",    "all_to_all", "barrier",   "send",       "recv",           "send_recv"};

constexpr const char* name(Operation operation) noexcept {
  return operation_names[static_cast<std::size_t>(operation)];
}

/// Whether two runs of bytes share one.
inline bool overlap(const void* a, std::size_t a_bytes, const void* b,
                    std::size_t b_bytes) noexcept {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return a_bytes != 0 && b_bytes != 0 && first < second + b_bytes && second < first + a_bytes;
}

/// One validated operation, as a backend gets it. A buffer that the rank does not use is null.
struct Call {
  Context context;
  Operation operation;
  ReductionCode reduction = ReductionCode::none;
  int device = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  Element element{};
  const void* in = nullptr;
  void* out = nullptr;
  std::size_t in_count = 0;
  std::size_t out_count = 0;
  std::size_t count = 0;  // A collective's count as NCCL means it: one rank's part.
  int root = -1;
  int to = -1;
  int from = -1;

  /// As `Context::copy`.
  [[nodiscard]] Call copy() const noexcept {
    return {context.copy(),
            operation,
            reduction,
            device,
            comm,
            stream,
            {element.type, element.size},
            in,
            out,
            in_count,
            out_count,
            count,
            root,
            to,
            from};
  }

  [[nodiscard]] bool is_collective() const noexcept { return operation < Operation::send; }
  /// Whether NCCL carries it out with a send to `peer`, or a receive from it.
  [[nodiscard]] bool sends_to(int peer) const noexcept {
    return peer == to || has_transfer(peer, Operation::gather, Operation::scatter);
  }
  [[nodiscard]] bool receives_from(int peer) const noexcept {
    return peer == from || has_transfer(peer, Operation::scatter, Operation::gather);
  }
  [[nodiscard]] std::size_t bytes() const noexcept { return count * element.size; }
  [[nodiscard]] std::size_t in_bytes() const noexcept { return in_count * element.size; }
  [[nodiscard]] std::size_t out_bytes() const noexcept { return out_count * element.size; }

 private:
  [[nodiscard]] bool has_transfer(int peer, Operation with_root, Operation at_root) const noexcept {
    return count != 0 &&
           (operation == Operation::all_to_all || (operation == with_root && peer == root) ||
            (operation == at_root && context.rank == root));
  }
};

/// For example "reduce of 1024 x float, sum, root 0 (train.cpp:88)".
inline void append(std::string& text, const Call& call) {
  text += name(call.operation);
  if (call.is_collective() && call.operation != Operation::barrier) {
    text += concat(" of ", call.count, " x ", call.element);
  }
  if (call.reduction != ReductionCode::none) text += concat(", ", name(call.reduction));
  if (call.root >= 0) text += concat(", root ", call.root);
  if (call.to >= 0) text += concat(" of ", call.in_count, " x ", call.element, " to ", call.to);
  if (call.to >= 0 && call.from >= 0) text += " and";
  if (call.from >= 0) {
    text += concat(" of ", call.out_count, " x ", call.element, " from ", call.from);
  }
  text += concat(" (", call.context.site, ")");
}

}  // namespace nccl_cpp::detail
