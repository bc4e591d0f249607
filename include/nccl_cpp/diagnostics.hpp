#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "nccl_cpp/error.hpp"

namespace nccl_cpp {

/// A collective, a send or a receive that a rank has made. `send_recv` gives two, and an uneven
/// operation one for each transfer and then one for itself.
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

namespace detail {

/// For example "all_reduce #17".
inline std::string title_of(const RecordedCall& call) {
  return call.number == 0 ? call.operation : concat(call.operation, " #", call.number);
}

/// For example "1024 x float, sum, root 0"; empty for a barrier.
inline std::string arguments_of(const RecordedCall& call) {
  std::string text = call.type.empty() ? "" : concat(call.count, " x ", call.type);
  if (!call.reduction.empty()) text += ", " + call.reduction;
  if (call.root >= 0) text += concat(", root ", call.root);
  if (call.to >= 0) text += concat(" to ", call.to);
  if (call.from >= 0) text += concat(" from ", call.from);
  return text;
}

inline std::string site_of(const RecordedCall& call) {
  return concat("(", call.file, ":", call.line, ")");
}

}  // namespace detail

/// For example "all_reduce #17 of 1024 x float, sum (train.cpp:88)".
inline std::string to_string(const RecordedCall& call) {
  return detail::concat(detail::title_of(call), call.type.empty() ? "" : " of ",
                        detail::arguments_of(call), " ", detail::site_of(call));
}

}  // namespace nccl_cpp
