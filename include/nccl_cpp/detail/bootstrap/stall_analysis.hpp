#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/map.hpp"
#include "nccl_cpp/detail/bootstrap/communicator_record.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Finds, from the call counts of all ranks of a job, who keeps each communicator waiting. A rank
/// that is behind on one communicator may only be waiting on another, so this follows such waits
/// back to a process that waits for nobody. It takes time in proportion to the counts.
class StallAnalysis {
 public:
  [[gnu::cold]] StallAnalysis(const CommunicatorRecords& records, Transport& transport) {
    for (const auto& [name, record] : records) add(name, record, transport);
    Vector<std::size_t> explained;
    for (std::size_t at = 0; at < stalls_.size(); ++at) {
      Stall& stall = stalls_[at];
      const auto root = find_if(stall.late, [&](const Late& late) { return !waits(late.process); });
      if (root == stall.late.end()) continue;
      stall.cause = root->clause();
      explained.push_back(at);
    }
    for (std::size_t next = 0; next < explained.size(); ++next) {
      const Stall& stall = stalls_[explained[next]];
      for (const std::uint64_t waiter : stall.waiters) {
        // Each process passes on only the first cause that reaches it.
        for (const std::size_t at : std::exchange(processes_[waiter].blocks, {})) {
          if (!stalls_[at].cause.empty()) continue;
          stalls_[at].cause = stall.cause;
          explained.push_back(at);
        }
      }
    }
  }

  /// Says who a communicator waits for, in clauses that each start with "; ".
  [[nodiscard, gnu::cold]] std::string diagnose(std::uint64_t name) const {
    const Stall* stall = std::partition_point(stalls_.begin(), stalls_.end(),
                                              [&](const Stall& one) { return one.name < name; });
    if (stall == stalls_.end() || stall->name != name) return {};
    const std::string own = stall->late.empty() ? "" : stall->late.front().clause();
    std::string text = stall->cause + (own == stall->cause ? "" : own);
    if (stall->late.size() < 2) return text;
    RankSet ranks;
    bool differ = false;
    for (const Late& late : stall->late) {
      ranks.insert(late.who.world_rank < 0 ? late.who.rank : late.who.world_rank);
      differ = differ || late.who.is_renumbered();
    }
    return concat(text, "; in all, it waits for ", differ ? "world " : "",
                  name_ranks(ranks.list()));
  }

 private:
  /// A rank that has not made a call that another rank has, or that does not answer.
  struct Late {
    RankName who;
    std::uint64_t process;
    std::string fault;

    [[nodiscard]] std::string clause() const { return concat("; ", who.text(), " ", fault); }
  };
  struct Stall {
    std::uint64_t name;
    Vector<Late> late{};
    Vector<std::uint64_t> waiters{};  // The processes that have made a call that may be pending.
    std::string cause{};              // The clause about the process that is at fault in the end.
  };
  struct Process {
    bool waits = false;            // For a rank that is known to be late.
    Vector<std::size_t> blocks{};  // The stalls that cannot end while this process is held up.
  };

  /// The ranks of one thread are told apart, as if each were a process.
  static std::uint64_t process_of(const Member& member) noexcept {
    return std::uint64_t{static_cast<std::uint32_t>(member.client.number)} << 32U |
           static_cast<std::uint32_t>(member.world_rank);
  }

  [[gnu::cold]] static Late never_made(const std::string& call, int rank, const Member& member,
                                       const CommunicatorRecord& record) {
    const char* verb = member.is_held      ? "never made "
                       : member.has_exited ? "has exited without making "
                                           : "has left without making ";
    return {member.name(rank), process_of(member),
            concat(verb, call, record.label.empty() ? "" : " on ", record.label,
                   member.counts.is_exact() ? "" : ", unless by a raw call or a graph")};
  }

  bool waits(std::uint64_t process) { return processes_[process].waits; }

  [[gnu::cold]] void add(std::uint64_t name, const CommunicatorRecord& record,
                         Transport& transport) {
    Stall& stall = stalls_.emplace_back(Stall{name});
    RankSet late;
    RankSet waiting;
    const auto note = [&](int rank, const Member& member, const std::string& call) {
      if (call.empty()) return false;
      if (!late.contains(rank)) stall.late.push_back(never_made(call, rank, member, record));
      late.insert(rank);
      return true;
    };
    const CallCounts none;
    const CallCounts* ahead = &none;
    for (const auto& [rank, member] : record.members) {
      if (member.counts.collectives() > ahead->collectives()) ahead = &member.counts;
      if (!member.is_held || member.counts.is_known()) continue;
      const Seconds silence = transport.silence(member.client.number);
      stall.late.push_back(
          {member.name(rank), process_of(member),
           concat("does not answer",
                  silence > Seconds(0) ? ", and " + machine_is_silent(silence) : "")});
      late.insert(rank);
    }
    bool lacks_collective = !late.empty();
    for (const auto& [rank, member] : record.members)
      lacks_collective |= note(rank, member, member.counts.missing_collective(*ahead));
    for (const auto& [rank, member] : record.members) {
      if (lacks_collective && !late.contains(rank)) waiting.insert(rank);
    }
    for (const auto& [rank, member] : record.members) {
      for (const CallCounts::Transfers& with : member.counts.transfers()) {
        const auto peer = record.members.find(with.peer);
        if (peer != record.members.end() &&
            note(with.peer, peer->second,
                 peer->second.counts.missing_transfer(member.name(rank), with)))
          waiting.insert(rank);
      }
    }
    // If all have made their calls, any of them may be stuck behind earlier work on its stream.
    for (const auto& [rank, member] : record.members) {
      if (!member.is_held) continue;
      Process& process = processes_[process_of(member)];
      process.waits = process.waits || waiting.contains(rank);
      if (late.empty() || waiting.contains(rank)) stall.waiters.push_back(process_of(member));
      if (late.empty() || late.contains(rank)) process.blocks.push_back(stalls_.size() - 1);
    }
  }

  Vector<Stall> stalls_;  // One for each communicator, sorted by name.
  Map<std::uint64_t, Process> processes_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
