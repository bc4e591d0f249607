#pragma once

// The plain structs that a communicator reports about itself.

#include <cstddef>
#include <cstdint>
#include <string>

#include "nccl_cpp/declarations.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Describes a collective, a send or a receive that a rank has made, for
/// `Communicator::recent_calls`. A `send_recv` gives two records, and an uneven operation gives one
/// for each transfer and then one for itself.
struct RecordedCall {
  std::string operation;
  /// Counts from 1: the communicator's collectives, or else the transfers to or from that peer.
  /// Calls that belong together have the same number on each rank. One-sided calls have 0.
  std::uint64_t number = 0;
  std::size_t count = 0;  ///< Elements; in a collective with a part for each rank, those of a part.
  std::string type;       ///< Empty for a call that has no one count, such as a barrier.
  std::string reduction;  ///< Empty if there is none.
  int root = -1;
  int to = -1;
  int from = -1;
  std::string file;
  int line = 0;
};

/// Says how many bytes of GPU memory NCCL holds for one rank. `memory_stats` returns it.
struct MemoryStats {
  std::uint64_t total = 0;
  std::uint64_t suspendable = 0;
  std::uint64_t persistent = 0;
  bool is_suspended = false;
};

NCCL_CPP_DETAIL_END_NAMESPACE
