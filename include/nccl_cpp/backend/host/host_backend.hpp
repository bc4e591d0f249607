#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/backend/host/host_devices.hpp"
#include "nccl_cpp/backend/host/strictness.hpp"
#include "nccl_cpp/backend/host/world.hpp"

namespace nccl_cpp::detail {
namespace host {

/// A thread's open group, as NCCL keeps one.
struct OpenGroup {
  int depth = 0;
  std::vector<ncclComm_t> aborted;  // Freed when the group ends.
  std::vector<Call> calls;
};

}  // namespace host

namespace process {
NCCL_CPP_DETAIL_SHARED inline thread_local host::OpenGroup* host_group = nullptr;
}

namespace host {

/// The half of the seam that stands in for NCCL.
class HostBackend : public HostDevices {
 public:
  HostBackend() : HostDevices(emulated_library()) {}

  ncclUniqueId unique_id() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const IdContent content{id_magic, ++last_id_};
    unfinished_[content.number] = nullptr;
    ncclUniqueId id{};
    std::memcpy(&id, &content, sizeof content);
    return id;
  }

  std::vector<ncclComm_t> create(const Founding& founding) override {
    const ncclUniqueId id = founding.id != nullptr ? *founding.id : unique_id();
    IdContent content{};
    std::memcpy(&content, &id, sizeof content);
    const std::shared_ptr<Team> team = team_for(content, founding.size);
    team->world.join(founding);
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      unfinished_.erase(content.number);
    }
    std::vector<ncclComm_t> comms;
    int rank = founding.first_rank;
    for (const int device : founding.devices) {
      const Member member{{rank++, founding.size, device}, founding.options.timeout, team};
      comms.push_back(members_.add(std::make_shared<Member>(member)));
    }
    return comms;
  }

  Membership membership(ncclComm_t comm) override { return members_.find(comm)->membership; }

  Progress poll(ncclComm_t comm) override {
    members_.find(comm)->team->world.throw_fault();
    return Progress::done;
  }

  void destroy(ncclComm_t comm) override {
    const std::shared_ptr<Member> member = members_.remove(comm);
    World& world = member->team->world;
    if (world.drain(member->membership.rank, member->timeout)) return world.throw_fault();
    world.abort(member->membership.rank);
    throw Fault{Fault::Kind::timeout, "timed out with an operation still waiting for its peers"};
  }

  void abort(ncclComm_t comm) override {
    const std::shared_ptr<Member> member = members_.find(comm);
    member->team->world.abort(member->membership.rank);
    if (process::host_group != nullptr) {
      process::host_group->aborted.push_back(comm);
    } else {
      members_.remove(comm);
    }
  }

  void group_start() override {
    if (process::host_group == nullptr) process::host_group = new OpenGroup();
    ++process::host_group->depth;
  }

  Progress group_end() override {
    if (--process::host_group->depth > 0) return Progress::done;
    const std::unique_ptr<OpenGroup> group(std::exchange(process::host_group, nullptr));
    for (ncclComm_t comm : group->aborted) members_.remove(comm);
    check_independent(group->calls);
    start(group->calls);
    return Progress::done;
  }

  void admit(const Call& call) override {
    library().require_for(call);
    const int device = worker(call.stream, call.device)->device();
    if (device != call.device) {
      throw Fault{Fault::Kind::invalid_argument,
                  concat("the stream is on device ", device, ", not on device ", call.device)};
    }
  }

  Progress launch(const Call& call) override {
    return grouped(*this, [&] {
      admit(call);
      process::host_group->calls.push_back(call);
    });
  }

 private:
  struct IdContent {
    std::uint64_t magic;
    std::uint64_t number;
  };
  struct Team {
    explicit Team(int size) : world(size), drivers(size) {}
    World world;
    Drivers drivers;
  };
  struct Member {
    Membership membership;
    Seconds timeout;
    std::shared_ptr<Team> team;
  };
  static constexpr std::uint64_t id_magic = 0x74736f486c63636e;  // "ncclHost"

  /// The header's release, except that ranks can always be stopped: a test must not hang.
  static Library emulated_library() {
    Library library(header_version, "the Host backend");
    library.set(Feature::bfloat16, features::bfloat16);
    library.set(Feature::fp8, features::fp8);
    library.set(Feature::abort, true);
    library.set(Feature::interrupt, true);
    return library;
  }

  std::shared_ptr<Team> team_for(IdContent id, int size) {
    constexpr int most_ranks = 4096;
    if (size > most_ranks) {
      throw Fault{Fault::Kind::invalid_argument,
                  concat("Host holds at most ", most_ranks, " ranks, not ", size)};
    }
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = unfinished_.find(id.number);
    if (id.magic != id_magic || found == unfinished_.end()) {
      throw Fault{Fault::Kind::invalid_argument,
                  "the id has been used before, or is not from this process's Host backend"};
    }
    if (!found->second) found->second = std::make_shared<Team>(size);
    return found->second;
  }

  /// Starts the calls of one group: for each rank, in order of appearance, one task on a stream.
  void start(const std::vector<Call>& calls) {
    std::vector<std::shared_ptr<Member>> order;
    std::map<const Member*, std::vector<Call>> by_member;
    std::map<Team*, std::vector<const Call*>> by_team;
    for (const Call& call : calls) {
      const std::shared_ptr<Member> member = members_.find(call.comm);
      if (by_member.count(member.get()) == 0) order.push_back(member);
      by_member[member.get()].push_back(call);
      by_team[member->team.get()].push_back(&call);
    }
    for (const auto& [team, its_calls] : by_team) {
      try {
        team->drivers.launch(its_calls);
      } catch (const Fault& fault) {
        team->world.fail(fault);
        throw;
      }
    }
    for (const auto& member : order) start(*member, std::move(by_member[member.get()]));
  }

  /// As in NCCL, all streams that one rank uses in a group wait for each other.
  void start(const Member& member, std::vector<Call> calls) {
    std::vector<std::shared_ptr<Worker>> others;
    const std::shared_ptr<Worker> lead = worker(calls.front().stream, calls.front().device);
    for (const Call& call : calls) {
      const std::shared_ptr<Worker> stream = worker(call.stream, call.device);
      if (stream == lead || std::find(others.begin(), others.end(), stream) != others.end()) {
        continue;
      }
      others.push_back(stream);
      lead->order_after(stream->mark());
    }
    const int rank = member.membership.rank;
    lead->push([team = member.team, rank, ticket = member.team->world.take_ticket(rank),
                calls = std::move(calls)] { team->world.run(rank, ticket, calls); });
    for (const auto& stream : others) stream->order_after(lead->mark());
  }

  Handles<ncclComm_t, Member> members_{"communicator"};
  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::shared_ptr<Team>> unfinished_;  // Ids that ranks can still join.
};

}  // namespace host

namespace process {
NCCL_CPP_DETAIL_SHARED inline host::HostBackend& host_backend() {
  static auto* const backend = new host::HostBackend();
  return *backend;
}
}  // namespace process

}  // namespace nccl_cpp::detail
