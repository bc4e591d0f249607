#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/backend/resource_op.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/host/fault_injector.hpp"
#include "nccl_cpp/detail/host/group_rule.hpp"
#include "nccl_cpp/detail/host/host_graphs.hpp"
#include "nccl_cpp/detail/host/matcher.hpp"
#include "nccl_cpp/detail/host/registrations.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::host {

/// The part of the simulator that stands in for NCCL's creation of communicators.
class HostLifecycle : public HostGraphs {
 public:
  using HostGraphs::HostGraphs;

  ncclUniqueId unique_id() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const IdContent content{id_magic, ++last_id_};
    unfinished_[content.number] = nullptr;
    ncclUniqueId id{};
    std::memcpy(&id, &content, sizeof content);
    return id;
  }

  ncclUniqueId growth_id(ncclComm_t comm) override {
    const std::shared_ptr<HostRank> member = members.find(comm);
    const ncclUniqueId id = unique_id();
    const std::lock_guard<std::mutex> lock(mutex_);
    return member->communicator->growth_ids[member->growths] = id;
  }

  void create(const InitArgs& args, PendingInit& pending_init) override {
    const ncclUniqueId id = args.id ? *args.id : NamedId(unique_id());
    IdContent content{};
    std::memcpy(&content, &id, sizeof content);
    const std::shared_ptr<HostCommunicator> communicator = communicator_for(content, args.size);
    communicator->matcher.join(args);
    for (std::size_t i = 0; i < args.devices.size(); ++i) {
      const Membership place{args.first_rank + static_cast<int>(i), args.size, args.devices[i]};
      pending_init.handles[i] = add_rank(place, communicator, args.options);
    }
    pending_init.publish();
    communicator->matcher.await_all(args.first_rank, args.options.timeout);
    const std::lock_guard<std::mutex> lock(mutex_);
    unfinished_.erase(content.number);
  }

  void create_child(ncclComm_t parent, const ChildArgs& how, PendingInit& pending_init) override {
    const std::shared_ptr<HostRank> member = members.find(parent);
    if (how.kind == ChildArgs::Kind::grow) return grow(*member, how, pending_init);
    const std::shared_ptr<SplitRound> split = join_split(*member, how);
    if (how.color >= 0) {
      const std::lock_guard<std::mutex> lock(mutex_);
      const auto own = std::make_tuple(how.color, how.key, member->place.rank);
      Membership place{0, 0, member->place.device};
      for (const auto& other : split->requests) {
        if (std::get<0>(other) != how.color) continue;
        ++place.size;
        place.rank += static_cast<int>(other < own);
      }
      std::shared_ptr<HostCommunicator>& communicator = split->communicators[how.color];
      if (!communicator) communicator = new_shared<HostCommunicator>(place.size);
      pending_init.handles.front() = add_rank(place, communicator, how.options);
    }
    pending_init.publish();
  }

  [[nodiscard]] bool shares_abort_flag(ChildKind /*kind*/,
                                       const Options& /*parent*/) const override {
    return false;
  }
  [[nodiscard]] bool is_non_blocking(const Options& options) const override {
    return !options.blocking.value_or(true);
  }

  Membership membership(ncclComm_t comm) override { return members.find(comm)->place; }

  void begin_resource_op(ncclComm_t comm, ResourceOp& resource) override {
    const std::shared_ptr<HostRank> member = members.find(comm);
    if (resource.kind == ResourceOp::Kind::registration)
      resource.handle = member->registrations.add(resource.data, resource.bytes);
    if (resource.kind == ResourceOp::Kind::window) {
      resource.handle =
          &member->communicator->matcher.one_sided.open(member->place.rank, resource.data);
      member->registrations.add_window(resource.data, resource.bytes, resource.flags,
                                       resource.handle);
    }
    member->is_suspended = resource.kind == ResourceOp::Kind::suspend;
  }
  void release_resource(ncclComm_t comm, const ResourceOp& resource) override {
    const std::shared_ptr<HostRank> member = members.find(comm);
    member->registrations.remove(resource.handle);
    if (resource.kind == ResourceOp::Kind::window)
      static_cast<OneSided::Bases*>(resource.handle)->set(member->place.rank, nullptr);
  }
  bool is_granted(void* window) override { return window != nullptr; }

  void* peer_address(void* window, int peer) override {
    return static_cast<OneSided::Bases*>(window)->of(peer);
  }
  MemoryStats memory_stats(ncclComm_t comm) override {
    return {0, 0, 0, members.find(comm)->is_suspended};
  }

  /// `Host` has no model of time.
  Seconds estimate(const std::vector<Call>& /*calls*/) override { return Seconds(0); }

  void query_properties(ncclComm_t /*comm*/, void* /*properties*/) override {
    library().refuse(Feature::device_api);
  }
  void set_encryption(const char* /*key*/) override { library().refuse(Feature::encryption); }
  std::string parameter(const std::string& /*name*/) override {
    library().refuse(Feature::parameters);
  }
  std::vector<std::string> parameter_names() override { library().refuse(Feature::parameters); }

 protected:
  struct SplitRound;
  /// One communicator.
  struct HostCommunicator {
    explicit HostCommunicator(int size) : matcher(size), group_rule(size) {}
    Matcher matcher;
    GroupRule group_rule;
    // The open splits and shrinks, by the ranks that they exclude.
    std::map<std::vector<int>, std::shared_ptr<SplitRound>> splits;
    std::map<int, ncclUniqueId> growth_ids;
  };
  /// One split or shrink.
  struct SplitRound {
    std::vector<std::tuple<int, int, int>> requests;                 // Color, key and rank.
    std::map<int, std::shared_ptr<HostCommunicator>> communicators;  // By color.
  };
  /// One rank.
  struct HostRank {
    Membership place;
    std::shared_ptr<HostCommunicator> communicator;
    int growths = 0;
    bool is_suspended = false;
    bool is_one_sided = false;  // It is set up for such calls.
    std::atomic<bool> aborted{false};
    FaultInjector fault_injector;
    Registrations registrations;
  };

  std::set<int> peers_of(int device) override {
    std::set<const HostCommunicator*> own;
    members.for_each([&](const HostRank& member) {
      if (member.place.device == device) own.insert(member.communicator.get());
    });
    std::set<int> peers;
    members.for_each([&](const HostRank& member) {
      if (own.count(member.communicator.get()) != 0) peers.insert(member.place.device);
    });
    return peers;
  }

  Handles<ncclComm_t, HostRank> members{"communicator"};

 private:
  struct IdContent {
    std::uint64_t magic;
    std::uint64_t number;
  };
  static constexpr std::uint64_t id_magic = 0x74736f486c63636e;  // "ncclHost"

  ncclComm_t add_rank(Membership place, std::shared_ptr<HostCommunicator> communicator,
                      const Options& options) {
    use_device(place.device);
    const auto member = new_shared<HostRank>();
    member->is_one_sided = options.rma_eager_init.value_or(false);
    member->place = place;
    member->communicator = std::move(communicator);
    return members.add(member);
  }

  std::shared_ptr<HostCommunicator> communicator_for(IdContent id, int size) {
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
    if (!found->second) found->second = new_shared<HostCommunicator>(size);
    return found->second;
  }

  /// Waits until `done()`, asked under the mutex. As in NCCL, only an abort ends the wait sooner.
  template <class Predicate>
  void await(const HostRank& member, const Predicate& done) {
    const auto is_done = [&] {
      const std::lock_guard<std::mutex> lock(mutex_);
      return done();
    };
    for (const auto start = Clock::now(); !is_done();) {
      if (member.aborted) throw Fault{Fault::Kind::error, "aborted", ncclInternalError};
      back_off(Clock::now() - start);
    }
  }

  std::shared_ptr<SplitRound> join_split(const HostRank& member, const ChildArgs& how) {
    const std::size_t expected = static_cast<std::size_t>(member.place.size) - how.excluded.size();
    std::shared_ptr<SplitRound> split;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      std::shared_ptr<SplitRound>& open = member.communicator->splits[how.excluded];
      if (!open) open = new_shared<SplitRound>();
      split = open;
      split->requests.emplace_back(how.color, how.key, member.place.rank);
      if (split->requests.size() == expected) member.communicator->splits.erase(how.excluded);
    }
    await(member, [&] { return split->requests.size() == expected; });
    return split;
  }

  void grow(HostRank& member, const ChildArgs& how, PendingInit& pending_init) {
    InitArgs args{std::nullopt, member.place.rank, how.size, {member.place.device}, how.options};
    await(member, [&] {
      const auto found = member.communicator->growth_ids.find(member.growths);
      if (found != member.communicator->growth_ids.end()) args.id = found->second;
      return args.id.has_value();
    });
    ++member.growths;
    create(args, pending_init);
  }

  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  /// The communicators that ranks can still join, by id.
  std::map<std::uint64_t, std::shared_ptr<HostCommunicator>> unfinished_;
};

}  // namespace detail::host
NCCL_CPP_DETAIL_END_NAMESPACE
