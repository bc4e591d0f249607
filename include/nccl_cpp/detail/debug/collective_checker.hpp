#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/recorder.hpp"
#include "nccl_cpp/detail/debug/disagreement.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Compares the call signatures of one checked communicator, and knows what each call still waits
/// for.
class CollectiveChecker {
 public:
  /// The answer that lets a rank go on.
  struct Approval {
    int client;
    Message message;
  };

  /// Takes a message of signatures, and returns the approvals that are due. A launch's last
  /// collective is approved once all ranks agree on it, and any other message at once. Throws a
  /// mismatch if the ranks disagree.
  std::vector<Approval> take(int client, const Message& message) {
    size_ = message.size;
    std::vector<Approval> due{
        {client, {Message::Kind::approval, message.subject, message.rank, 0, message.value}}};
    const std::vector<CallSignature> signatures = unpack_signatures(message);
    for (const CallSignature& signature : signatures) {
      History& history = ranks_[signature.rank];
      history.last = signature.call;
      if (signature.follows_wait) history.ungrouped.clear();
      if (!signature.is_collective()) {
        take_half(signature);
        continue;
      }
      Collective& collective = collectives_[signature.call.number];
      collective.signatures.push_back(signature);
      if (collective.signatures.size() >= static_cast<std::size_t>(size_)) {
        require_agreement(collective.signatures);
        for (Approval& approval : collective.held) due.push_back(std::move(approval));
        collectives_.erase(signature.call.number);
      } else if (&signature == &signatures.back() && signature.followers == 0) {
        collective.held.push_back(std::move(due.front()));
        due.erase(due.begin());
      }
    }
    return due;
  }

  /// Throws if a collective waits for one of the ranks that are `gone`.
  void require_no_gone_ranks(const std::set<int>& gone) const {
    if (gone.empty() || collectives_.empty()) return;
    const std::vector<CallSignature>& signatures = (--collectives_.end())->second.signatures;
    std::vector<int> lost = absent_from(signatures);
    erase_where(lost, [&](int rank) { return gone.count(rank) == 0; });
    if (lost.empty()) return;
    throw Fault{Fault::Kind::timeout,
                describe(signatures, lost, " left the communicator without making this call")};
  }

  /// Says why the ranks may be stuck, in lines that each start with a newline.
  [[nodiscard]] std::string diagnose() const {
    std::string text = describe_cycle();
    if (text.empty()) text = describe_unmatched();
    if (collectives_.empty()) return text;
    const std::vector<CallSignature>& signatures = collectives_.begin()->second.signatures;
    return concat("\n", describe(signatures, absent_from(signatures), " never arrived"), text);
  }

 private:
  struct Collective {
    std::vector<CallSignature> signatures;
    std::vector<Approval> held;
  };
  /// An ungrouped send or receive.
  struct UngroupedTransfer {
    CallSignature signature;
    std::uint64_t partner = UINT64_MAX;  // The peer's launch that has the other half.
  };

  struct TransferKey {
    int from;
    int to;
    std::uint64_t number;

    bool operator<(const TransferKey& other) const noexcept {
      if (from != other.from) return from < other.from;
      return to != other.to ? to < other.to : number < other.number;
    }
  };

  struct History {
    RecordedCall last;
    std::vector<UngroupedTransfer> ungrouped;  // Those that may be running.
  };

  void take_half(const CallSignature& signature) {
    // The other half of a transfer may be a raw call, and then never comes.
    constexpr std::size_t most_halves = 100000;
    // A stuck stream blocks its host thread after about this many launches.
    constexpr std::size_t most_ungrouped = 1024;
    if (signature.is_alone) {
      std::vector<UngroupedTransfer>& ungrouped = ranks_[signature.rank].ungrouped;
      if (ungrouped.size() == 2 * most_ungrouped)
        ungrouped.erase(ungrouped.begin(), ungrouped.begin() + most_ungrouped);
      ungrouped.push_back({signature});
    }
    const bool sends = signature.call.to >= 0;
    const int from = sends ? signature.rank : signature.peer();
    const int to = sends ? signature.peer() : signature.rank;
    const TransferKey key{from, to, signature.call.number};
    const auto other = halves_.find(key);
    if (other == halves_.end()) {
      if (halves_.size() < most_halves) halves_[key] = signature;
      return;
    }
    require_agreement({other->second, signature});
    pair(signature, other->second);
    pair(other->second, signature);
    halves_.erase(other);
  }

  void pair(const CallSignature& own, const CallSignature& other) {
    std::vector<UngroupedTransfer>& all = ranks_[own.rank].ungrouped;
    for (std::size_t i = all.size(); i-- > 0 && all[i].signature.launch >= own.launch;) {
      if (all[i].signature.launch == own.launch) all[i].partner = other.launch;
    }
  }

  [[nodiscard]] std::vector<int> absent_from(const std::vector<CallSignature>& signatures) const {
    std::set<int> present;
    for (const CallSignature& signature : signatures) present.insert(signature.rank);
    std::vector<int> absent;
    for (int rank = 0; rank < size_; ++rank) {
      if (present.count(rank) == 0) absent.push_back(rank);
    }
    return absent;
  }

  [[nodiscard]] std::string describe(const std::vector<CallSignature>& signatures,
                                     const std::vector<int>& absent, const char* fault) const {
    std::string text =
        concat(subject_of(signatures), ": ", name_ranks(absent), fault, tabulate(signatures));
    for (std::size_t i = 0; i < std::min(absent.size(), most_rows); ++i) {
      const auto last = ranks_.find(absent[i]);
      text += concat("\n  rank ", absent[i],
                     last == ranks_.end() ? " has made no call"
                                          : " last called " + detail::describe(last->second.last));
    }
    return text;
  }

  [[nodiscard]] std::string describe_unmatched() const {
    std::string text;
    std::size_t rows = 0;
    for (auto open = halves_.begin(); open != halves_.end() && rows++ < most_rows; ++open) {
      const CallSignature& signature = open->second;
      const std::vector<CallSignature> half(1, signature);
      text += concat("\n", subject_of(half), ": rank ", signature.peer(), " never called ",
                     signature.call.to >= 0 ? "recv" : "send", tabulate(half));
    }
    return text;
  }

  /// Simulates the ungrouped transfers to find a cycle: each ends once its peer has reached the
  /// other half.
  [[nodiscard]] std::string describe_cycle() const {
    std::map<int, std::size_t> ended;
    const auto next_of = [&](int rank) -> const UngroupedTransfer* {
      const auto found = ranks_.find(rank);
      const bool is_over = found == ranks_.end() || ended[rank] == found->second.ungrouped.size();
      return is_over ? nullptr : &found->second.ungrouped[ended[rank]];
    };
    for (const auto& start : ranks_) {
      for (std::vector<const UngroupedTransfer*> path; next_of(start.first) != nullptr;) {
        if (path.empty()) path.push_back(next_of(start.first));
        const UngroupedTransfer* ahead = next_of(path.back()->signature.peer());
        if (ahead == nullptr || ahead->signature.launch >= path.back()->partner) {
          ++ended[path.back()->signature.rank];
          path.pop_back();
          continue;
        }
        const auto again =
            find_if(path, [&](const UngroupedTransfer* step) { return step == ahead; });
        if (again == path.end()) {
          path.push_back(ahead);
          continue;
        }
        std::vector<CallSignature> cycle;
        for (auto transfer = again; transfer != path.end(); ++transfer)
          cycle.push_back((*transfer)->signature);
        return concat("\nungrouped calls of ", cycle.front().call.operation,
                      " wait for each other; use send_recv, or put each rank's sends and receives "
                      "in one Group",
                      tabulate(cycle));
      }
    }
    return {};
  }

  int size_ = 0;
  std::map<std::uint64_t, Collective> collectives_;  // Those that some rank has yet to call.
  std::map<TransferKey, CallSignature> halves_;      // Those whose other half has yet to come.
  std::map<int, History> ranks_;
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
