#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/deadline.hpp"
#include "nccl_cpp/detail/call/identity.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The most ranks in a rendezvous round.
inline constexpr int most_rendezvous_ranks = 16384;

/// The cause of failure of a rank whose connection closed without notice.
inline constexpr const char* process_ended = "its process ended";

/// The cause of failure of a rank that has left `Socket::most_unsent_bytes` unread.
inline constexpr const char* reads_nothing = "its process has left 4 MiB of messages unread";

/// The cause of failure of a rank whose machine acknowledges nothing.
inline std::string machine_is_silent(Seconds silence) {
  return concat("its machine has been silent for ", __builtin_llrint(silence.count()), " s");
}

/// What a survivor gets that comes too late to re-form.
inline Fault excluded_fault() {
  return {Fault::Kind::error, "the other ranks have gone on without this one"};
}

enum class Mode : std::uint8_t { unknown, unchecked, checked };

/// What ranks and their `Coordinator` tell each other. A `RootDirectory` uses `host` and `reject`
/// too, in its own way.
struct Message {
  enum class Kind : std::uint8_t {
    // From a client to the server.
    hello,      // subject: its node. value: the server's local key. text: the token.
    keepalive,  // This idle connection times the connection `subject`. value: milliseconds.
    ping,       // value: a serial number.
    // From a client to the coordinator.
    join,            // For the round that starts a job. text: its GPU, and how that was chosen.
    rejoin,          // For a round of survivors. value: its timeout in ms. text: who is gone.
    close_round,     // The sender's deadline has passed.
    hold,            // The sender has this rank. value: a `Mode`. text: the communicator's label.
    drop,            // The rank makes no more calls. value: `exits` or 0. text: its call counts.
    signatures,      // For checked mode. value: a serial number. text: the call signatures.
    waiting,         // Has a rank left without the other half of a transfer? text: call counts.
    question,        // Why is this communicator stuck?
    close_question,  // The sender can wait no longer for the diagnosis.
    counts,          // Answers the query `value` for one rank. text: its call counts.
    end_of_counts,   // The sender has answered the query `value` for all of its ranks.
    // From a client, and passed on to the communicator's ranks.
    failure,  // value: the kind of fault. size: NCCL's code for it. text: its cause.
    id,       // text: NCCL's id.
    // From the coordinator to a client.
    assignment,  // value: the new communicator. text: the ranks that are absent.
    refusal,     // value and text: as for a failure.
    shared_gpu,  // text: two ranks that have the same GPU.
    locality,    // size: its node's ranks. value: its local rank, and above it the lowest of them.
    gone,        // text: all ranks that are. rank: one that did not wait to close, or -1.
    departure,   // As its `drop`, but the text starts with a reason and a zero byte.
    closed,      // Every rank has been dropped.
    host,        // This rank's process runs the coordinator; -1 once the rank has been dropped.
    approval,    // value: the serial number of signatures. The rank may go on.
    query,       // How many calls has each of the client's ranks made? value: a serial number.
    diagnosis,   // text: why the communicator is stuck.
    // From the server to a client.
    welcome,   // subject: the connection. value: the server's network stack. text: its address.
    pong,      // All that came before the ping `value` has been passed on.
    reject,    // text: why. The client may try again.
    shutdown,  // The server's process is ending in good order.
  };

  static constexpr Kind last_kind = Kind::shutdown;
  /// The `value` of a `drop` or a `departure` whose rank does not wait for the others to close.
  static constexpr std::uint64_t exits = 1;

  Kind kind = Kind::ping;
  std::uint64_t subject = 0;  // A communicator, or the rendezvous round that starts a job.
  int rank = 0;
  int size = 0;
  std::uint64_t value = 0;
  std::string text{};
  int world_rank = -1;
  std::string process{};  // The process of `rank`, or else of the sender.

  static Message about(Kind kind, std::uint64_t subject, const RankName& who,
                       std::uint64_t value = 0, std::string text = {}) {
    return {kind, subject, who.rank, 0, value, std::move(text), who.world_rank, who.process};
  }
  [[gnu::cold]] static Message of(Kind kind, std::uint64_t subject, const RankName& who,
                                  const Fault& fault) {
    Message message = about(kind, subject, who, static_cast<std::uint64_t>(fault.kind), fault.text);
    message.size = static_cast<int>(fault.nccl);
    return message;
  }

  /// The `value` that stands for a timeout, and the timeout that `value` stands for.
  static std::uint64_t value_of(Seconds timeout) noexcept {
    return static_cast<std::uint64_t>(std::min(timeout.count(), 1e9) * 1000);
  }
  [[nodiscard]] Seconds timeout() const noexcept {
    return Seconds(static_cast<double>(value) / 1000);
  }

  // These two rely on the order of the kinds.
  [[nodiscard]] bool is_for_client() const noexcept { return kind >= Kind::failure; }
  [[nodiscard]] bool answers_join() const noexcept {
    return kind >= Kind::assignment && kind <= Kind::shared_gpu;
  }

  [[nodiscard]] RankName who() const { return {rank, world_rank, process}; }

  /// Only the kinds that mean the same on another rank are kept.
  [[nodiscard]] Fault fault() const {
    const auto is = [&](Fault::Kind its) { return value == static_cast<std::uint64_t>(its); };
    const bool is_kept = is(Fault::Kind::timeout) || is(Fault::Kind::mismatch) ||
                         (is(Fault::Kind::invalid_argument) && kind == Kind::refusal);
    // Every release's `ncclResult_t` can hold a code below 8.
    const auto code =
        static_cast<ncclResult_t>(kind == Kind::failure && size > 0 && size < 8 ? size : 0);
    return {is_kept ? static_cast<Fault::Kind>(value) : Fault::Kind::error, text, code};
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

/// For example "rank 2" or "ranks 0-3, 7", from an ascending list.
[[gnu::cold]] inline std::string name_ranks(const std::vector<int>& ranks) {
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
