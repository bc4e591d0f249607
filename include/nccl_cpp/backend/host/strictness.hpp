#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/core/call.hpp"

// Mistakes that would happen to work on CPU threads, and that on NCCL hang or give wrong data.
namespace nccl_cpp::detail::host {

/// Refuses a group in which one call writes memory that another uses: NCCL reorders them.
inline void check_independent(const std::vector<Call>& calls) {
  struct Use {
    std::uintptr_t begin;
    std::uintptr_t end;
    const Call* call;
    bool writes;
  };
  std::vector<Use> uses;
  const auto add = [&](const Call& call, const void* data, std::size_t bytes, bool writes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    if (bytes != 0) uses.push_back({begin, begin + bytes, &call, writes});
  };
  for (const Call& call : calls) {
    if (call.operation == Operation::barrier) continue;
    // The root of an in-place broadcast or scatter only reads.
    const bool only_reads =
        (call.operation == Operation::broadcast || call.operation == Operation::scatter) &&
        overlap(call.in, call.in_bytes(), call.out, call.out_bytes());
    add(call, call.in, call.in_bytes(), false);
    add(call, call.out, call.out_bytes(), !only_reads);
  }
  std::sort(uses.begin(), uses.end(), [](const Use& a, const Use& b) { return a.begin < b.begin; });
  for (auto use = uses.begin(); use != uses.end(); ++use) {
    for (auto other = use + 1; other != uses.end() && other->begin < use->end; ++other) {
      if (other->call == use->call || !(use->writes || other->writes)) continue;
      const auto [first, second] = std::minmax(use->call, other->call);
      throw Fault{Fault::Kind::invalid_argument,
                  concat("grouped calls run in no fixed order, but one of these writes memory "
                         "that the other uses\n  rank ",
                         first->context.rank, ": ", *first, "\n  rank ", second->context.rank, ": ",
                         *second)};
    }
  }
}

/// Notices one thread that drives several ranks without a `Group`. NCCL connects lazily, so there
/// any collective, and the first transfer between two ranks, can block until the peers call too.
class Drivers {
 public:
  explicit Drivers(int size) : ranks_(static_cast<std::size_t>(size)) {}

  /// Takes the calls of one launch on this communicator.
  void launch(const std::vector<const Call*>& calls) {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const Call* call : calls) check(*call);
    for (const Call* call : calls) {
      History& rank = history(call->context.rank);
      rank.driver = std::this_thread::get_id();
      if (call->is_collective()) ++rank.collectives;
      if (call->to >= 0) rank.sent_to.insert(call->to);
      if (call->from >= 0) rank.received_from.insert(call->from);
    }
  }

 private:
  struct History {
    std::thread::id driver;
    std::uint64_t collectives = 0;
    std::set<int> sent_to;
    std::set<int> received_from;
  };

  History& history(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  void check(const Call& call) {
    const int rank = call.context.rank;
    const History& self = history(rank);
    const auto refuse_if = [&](bool waits, int peer) {
      if (!waits || peer == rank || history(peer).driver != std::this_thread::get_id()) return;
      throw Fault{Fault::Kind::error,
                  concat("this thread also made rank ", peer, "'s matching call, in which NCCL ",
                         "can block; put the calls of both ranks in one Group")};
    };
    for (int peer = 0; call.is_collective() && peer < call.context.size; ++peer) {
      refuse_if(history(peer).collectives > self.collectives, peer);
    }
    if (call.to >= 0 && self.sent_to.count(call.to) == 0) {
      refuse_if(history(call.to).received_from.count(rank) != 0, call.to);
    }
    if (call.from >= 0 && self.received_from.count(call.from) == 0) {
      refuse_if(history(call.from).sent_to.count(rank) != 0, call.from);
    }
  }

  std::mutex mutex_;
  std::vector<History> ranks_;
};

}  // namespace nccl_cpp::detail::host
