#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "nccl_cpp/detail/base/fault.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The most ranks in a rendezvous round. A list of them all still fits a socket's buffer.
inline constexpr int most_rendezvous_ranks = 16384;

/// The cause of failure of a rank whose connection closed without notice.
inline constexpr const char* process_ended = "its process ended";

enum class Mode : std::uint8_t { unknown, unchecked, checked };

/// What ranks and their `Coordinator` tell each other.
struct Message {
  enum class Kind : std::uint8_t {
    // From a client to the coordinator.
    hello,        // text: the token.
    join,         // A join request for the round that starts a job.
    rejoin,       // A join request for a round of survivors. text: ranks known to be gone.
    close_round,  // The sender's deadline has passed.
    hold,         // The sender has this rank. value: a `Mode`.
    drop,         // The sender has closed this rank or, if value is 1, is exiting with it open.
    ping,
    // From a client, and passed on to all.
    failure,  // value: the kind of fault. text: its cause.
    id,       // text: NCCL's id.
    // From the coordinator to a client.
    assignment,  // value: the new communicator. text: the ranks that are absent.
    refusal,     // value and text: as for a failure.
    gone,        // This rank has been lost or, if value is 1, left behind.
    host,        // This rank's process runs the coordinator; -1 once the rank has been dropped.
    pong,        // Every earlier message has been passed on.
    reject,      // text: why. The client may try again.
    shutdown,    // The coordinator's process is ending in good order.
    // For checked mode: a rank's request, and then the coordinator's answer.
    signatures,  // value: a serial number. text: the call signatures.
    approval,    // value: that number. The rank may go on.
    question,    // Why is this communicator stuck?
    diagnosis,   // text: why.
  };

  static constexpr Kind last_kind = Kind::diagnosis;

  Kind kind = Kind::ping;
  std::uint64_t subject = 0;  // A communicator, or the rendezvous round that starts a job.
  int rank = 0;
  int size = 0;
  std::uint64_t value = 0;
  std::string text{};

  static Message of(Kind kind, std::uint64_t subject, int rank, const Fault& fault) {
    return {kind, subject, rank, 0, static_cast<std::uint64_t>(fault.kind), fault.text};
  }

  /// Only the kinds that mean the same on another rank are kept.
  [[nodiscard]] Fault fault() const {
    for (const Fault::Kind shared : {Fault::Kind::timeout, Fault::Kind::mismatch}) {
      if (value == static_cast<std::uint64_t>(shared)) return {shared, text};
    }
    return {Fault::Kind::error, text};
  }
};

/// Appends the lowest `count` bytes of a number, least significant first.
[[gnu::noinline]] inline void put_number(std::string& bytes, std::uint64_t number,
                                         std::size_t count) {
  for (; count > 0; --count, number >>= 8U) bytes += static_cast<char>(number & 0xFFU);
}

inline std::uint64_t number_at(const std::string& bytes, std::size_t at, std::size_t count) {
  std::uint64_t number = 0;
  while (count-- > 0) number = number << 8U | static_cast<unsigned char>(bytes[at + count]);
  return number;
}

inline std::string pack_ranks(const std::vector<int>& ranks) {
  std::string text;
  for (const int rank : ranks)
    text += {static_cast<char>(rank % 128), static_cast<char>(rank / 128)};
  return text;
}

inline std::vector<int> unpack_ranks(const std::string& text) {
  std::vector<int> ranks;
  for (std::size_t i = 0; i + 1 < text.size(); i += 2) {
    ranks.push_back(static_cast<unsigned char>(text[i]) +
                    128 * static_cast<unsigned char>(text[i + 1]));
  }
  return ranks;
}

/// For example "rank 2" or "ranks 0-3, 7", from an ascending list.
inline std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t longest = 400;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (text.size() > longest) return concat(text, " and ", ranks.size() - first, " more");
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += concat(first == 0 ? "" : ", ", ranks[first]);
    if (last != first) text += concat("-", ranks[last]);
  }
  return text;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
