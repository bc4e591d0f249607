#pragma once

#include <cstdint>
#include <string>

#include "nccl_cpp/detail/base/text.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// How messages and dumps name a rank and its communicator. The world is the communicator that was
/// made first, and from which this one descends through `split`, `shrink`, `reform` or `grow`.
struct Identity {
  /// The `ErrorState::name` of the world.
  std::uint64_t world = 0;
  /// The rank in the world, or -1 while this is to be a world itself.
  int world_rank = -1;
  /// `Options::comm_name` or the axis of a `Mesh`. It may be empty.
  std::string name{};
  /// For example "communicator 'tensor'". It is empty for a world that has no name.
  std::string label{};
  /// Whether the world was borrowed or adopted, so that `world` is only a hash of its size.
  bool is_from_handle = false;
};

/// How a message names another rank.
struct RankName {
  int rank = -1;
  int world_rank = -1;    // -1 if it is not known.
  std::string process{};  // For example "pid 4711 on node2". It may be empty.

  [[nodiscard]] bool is_renumbered() const noexcept {
    return world_rank >= 0 && world_rank != rank;
  }

  /// For example "rank 1", or "world rank 3" where the two numbers differ.
  [[nodiscard]] std::string number() const {
    return is_renumbered() ? concat("world rank ", world_rank) : concat("rank ", rank);
  }
  [[nodiscard]] std::string text() const {
    return process.empty() ? number() : concat(number(), " (", process, ")");
  }
};

/// Where a rank stands among its communicator's ranks on its node.
struct Locality {
  int rank = 0;
  int size = 0;        // 0 while this is not known.
  int first_rank = 0;  // The communicator's lowest rank on the node.
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
