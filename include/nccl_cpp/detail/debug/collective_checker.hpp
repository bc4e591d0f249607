#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/debug/disagreement.hpp"

namespace nccl_cpp::detail {

/// Compares the claims of one checked communicator, and knows what each of them still waits for.
class Ledger {
 public:
  /// The answer that lets a rank go on.
  struct Verdict {
    int client;
    Message message;
  };

  /// Takes a message of claims, and returns the answers that are due. That to a launch's last
  /// collective is due once all ranks agree on it, and any other at once. Throws a mismatch.
  std::vector<Verdict> take(int client, const Message& message) {
    size_ = message.size;
    std::vector<Verdict> due{
        {client, {Message::Kind::verdict, message.subject, message.rank, 0, message.value}}};
    const std::vector<Claim> claims = unpack_claims(message);
    for (const Claim& claim : claims) {
      last_[claim.rank] = claim.call;
      if (claim.follows_wait) lone_.erase(claim.rank);
      if (!claim.is_collective()) {
        take_half(claim);
        continue;
      }
      const auto open = collectives_.try_emplace(claim.call.number).first;
      Collective& collective = open->second;
      collective.claims.push_back(claim);
      if (collective.claims.size() >= static_cast<std::size_t>(size_)) {
        require_agreement(collective.claims);
        for (Verdict& verdict : collective.held) due.push_back(std::move(verdict));
        collectives_.erase(open);
      } else if (&claim == &claims.back() && claim.followers == 0) {
        collective.held.push_back(std::move(due.front()));
        due.erase(due.begin());
      }
    }
    return due;
  }

  /// Throws if a collective waits for one of the ranks that are `gone`.
  void require_presence(const std::set<int>& gone) const {
    if (gone.empty() || collectives_.empty()) return;
    const std::vector<Claim>& claims = collectives_.rbegin()->second.claims;
    std::vector<int> lost = absent_from(claims);
    lost.erase(
        std::remove_if(lost.begin(), lost.end(), [&](int rank) { return gone.count(rank) == 0; }),
        lost.end());
    if (lost.empty()) return;
    throw Fault{Fault::Kind::timeout,
                describe(claims, lost, " left the communicator without making this call")};
  }

  /// Says why the ranks may be stuck, in lines that each start with a line end.
  [[nodiscard]] std::string diagnose() const {
    std::string text = describe_cycle();
    if (text.empty()) text = describe_unmatched();
    if (collectives_.empty()) return text;
    const std::vector<Claim>& claims = collectives_.begin()->second.claims;
    return concat("\n", describe(claims, absent_from(claims), " never arrived"), text);
  }

 private:
  struct Collective {
    std::vector<Claim> claims;
    std::vector<Verdict> held;
  };
  /// An ungrouped send or receive.
  struct Lone {
    Claim claim;
    std::uint64_t partner = UINT64_MAX;  // The peer's launch that has the other half.
  };

  void take_half(const Claim& claim) {
    // The other half of a transfer may be a raw call, and then never comes.
    constexpr std::size_t most_halves = 100000;
    constexpr std::size_t most_lone = 1024;  // About then, a stuck stream blocks its host.
    if (claim.is_alone) {
      std::deque<Lone>& lone = lone_[claim.rank];
      if (lone.size() == most_lone) lone.pop_front();
      lone.push_back({claim});
    }
    const bool sends = claim.call.to >= 0;
    const std::tuple key(sends ? claim.rank : claim.peer(), sends ? claim.peer() : claim.rank,
                         claim.call.number);
    const auto other = halves_.find(key);
    if (other == halves_.end()) {
      if (halves_.size() < most_halves) halves_.emplace(key, claim);
      return;
    }
    require_agreement({other->second, claim});
    pair(claim, other->second);
    pair(other->second, claim);
    halves_.erase(other);
  }

  void pair(const Claim& own, const Claim& other) {
    std::deque<Lone>& all = lone_[own.rank];
    for (auto lone = all.rbegin(); lone != all.rend() && lone->claim.launch >= own.launch; ++lone) {
      if (lone->claim.launch == own.launch) lone->partner = other.launch;
    }
  }

  [[nodiscard]] std::vector<int> absent_from(const std::vector<Claim>& claims) const {
    std::set<int> present;
    for (const Claim& claim : claims) present.insert(claim.rank);
    std::vector<int> absent;
    for (int rank = 0; rank < size_; ++rank) {
      if (present.count(rank) == 0) absent.push_back(rank);
    }
    return absent;
  }

  [[nodiscard]] std::string describe(const std::vector<Claim>& claims,
                                     const std::vector<int>& absent, const char* fault) const {
    std::string text =
        concat(subject_of(claims), ": ", name_ranks(absent), fault, tabulate(claims));
    for (std::size_t i = 0; i < std::min(absent.size(), most_rows); ++i) {
      const auto last = last_.find(absent[i]);
      text += concat(
          "\n  rank ", absent[i],
          last == last_.end() ? " has made no call" : " last called " + to_string(last->second));
    }
    return text;
  }

  [[nodiscard]] std::string describe_unmatched() const {
    std::string text;
    std::size_t rows = 0;
    for (auto open = halves_.begin(); open != halves_.end() && rows++ < most_rows; ++open) {
      const Claim& claim = open->second;
      text += concat("\n", subject_of({claim}), ": rank ", claim.peer(), " never called ",
                     claim.call.to >= 0 ? "recv" : "send", tabulate({claim}));
    }
    return text;
  }

  /// Plays the ungrouped transfers through: each ends once its peer has reached the other half.
  [[nodiscard]] std::string describe_cycle() const {
    std::map<int, std::size_t> ended;
    const auto next_of = [&](int rank) -> const Lone* {
      const auto found = lone_.find(rank);
      const bool is_over = found == lone_.end() || ended[rank] == found->second.size();
      return is_over ? nullptr : &found->second[ended[rank]];
    };
    for (const auto& start : lone_) {
      for (std::vector<const Lone*> path; next_of(start.first) != nullptr;) {
        if (path.empty()) path.push_back(next_of(start.first));
        const Lone* ahead = next_of(path.back()->claim.peer());
        if (ahead == nullptr || ahead->claim.launch >= path.back()->partner) {
          ++ended[path.back()->claim.rank];
          path.pop_back();
          continue;
        }
        const auto again = std::find(path.begin(), path.end(), ahead);
        if (again == path.end()) {
          path.push_back(ahead);
          continue;
        }
        std::vector<Claim> cycle;
        for (auto lone = again; lone != path.end(); ++lone) cycle.push_back((*lone)->claim);
        return concat("\nungrouped calls of ", cycle.front().call.operation,
                      " wait for each other; use send_recv, or put each rank's sends and receives "
                      "in one Group",
                      tabulate(cycle));
      }
    }
    return {};
  }

  int size_ = 0;
  std::map<std::uint64_t, Collective> collectives_;              // Those that some rank lacks.
  std::map<std::tuple<int, int, std::uint64_t>, Claim> halves_;  // By sender, receiver and number.
  std::map<int, std::deque<Lone>> lone_;                         // Those that may be running.
  std::map<int, RecordedCall> last_;
};
}  // namespace nccl_cpp::detail
