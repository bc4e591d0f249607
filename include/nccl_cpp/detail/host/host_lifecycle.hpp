#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/host/fault_injector.hpp"
#include "nccl_cpp/detail/host/group_rule.hpp"
#include "nccl_cpp/detail/host/host_graphs.hpp"
#include "nccl_cpp/detail/host/matcher.hpp"

namespace nccl_cpp::detail::host {

/// The part of the seam that stands in for NCCL's making of communicators.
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
    const std::shared_ptr<Member> member = members.find(comm);
    const ncclUniqueId id = unique_id();
    const std::lock_guard<std::mutex> lock(mutex_);
    return member->crew->growth_ids[member->growths] = id;
  }

  void create(const Founding& founding, Birth& birth) override {
    const ncclUniqueId id = founding.id ? *founding.id : NamedId(unique_id());
    IdContent content{};
    std::memcpy(&content, &id, sizeof content);
    const std::shared_ptr<Crew> crew = crew_for(content, founding.size);
    crew->world.sit(founding);
    for (std::size_t i = 0; i < founding.devices.size(); ++i) {
      const Membership place{founding.first_rank + static_cast<int>(i), founding.size,
                             founding.devices[i]};
      birth.handles[i] = enrol(place, crew, founding.options);
    }
    birth.publish();
    crew->world.await_all(founding.first_rank, founding.options.timeout);
    const std::lock_guard<std::mutex> lock(mutex_);
    unfinished_.erase(content.number);
  }

  void derive(ncclComm_t parent, const Derivation& how, Birth& birth) override {
    const std::shared_ptr<Member> member = members.find(parent);
    if (how.kind == Derivation::Kind::grow) return grow(*member, how, birth);
    const std::shared_ptr<Parting> parting = part(*member, how);
    if (how.color >= 0) {
      const std::lock_guard<std::mutex> lock(mutex_);
      const auto own = std::make_tuple(how.color, how.key, member->place.rank);
      Membership place{0, 0, member->place.device};
      for (const auto& other : parting->wishes) {
        if (std::get<0>(other) != how.color) continue;
        ++place.size;
        place.rank += static_cast<int>(other < own);
      }
      std::shared_ptr<Crew>& crew = parting->crews[how.color];
      if (!crew) crew = std::make_shared<Crew>(place.size);
      birth.handles.front() = enrol(place, crew, how.options);
    }
    birth.publish();
  }

  Membership membership(ncclComm_t comm) override { return members.find(comm)->place; }

  void begin_chore(ncclComm_t comm, Chore& chore) override {
    const std::shared_ptr<Member> member = members.find(comm);
    if (chore.kind == Chore::Kind::window)
      chore.handle = &member->crew->world.one_sided.open(member->place.rank, chore.data);
    member->is_suspended = chore.kind == Chore::Kind::suspend;
  }
  void undo_chore(ncclComm_t comm, const Chore& chore) override {
    static_cast<OneSided::Bases*>(chore.handle)->set(members.find(comm)->place.rank, nullptr);
  }
  void* peer_address(void* window, int peer) override {
    return static_cast<OneSided::Bases*>(window)->of(peer);
  }
  MemoryStats memory_stats(ncclComm_t comm) override {
    return {0, 0, 0, members.find(comm)->is_suspended};
  }

 protected:
  struct Parting;
  /// One communicator.
  struct Crew {
    explicit Crew(int size) : world(size), drivers(size) {}
    World world;
    Drivers drivers;
    std::map<std::vector<int>, std::shared_ptr<Parting>> partings;  // Open ones, by who stays away.
    std::map<int, ncclUniqueId> growth_ids;
  };
  /// One split or shrink.
  struct Parting {
    std::vector<std::tuple<int, int, int>> wishes;  // Color, key and rank.
    std::map<int, std::shared_ptr<Crew>> crews;     // By color.
  };
  /// One rank.
  struct Member {
    Membership place;
    std::shared_ptr<Crew> crew;
    int growths = 0;
    bool is_suspended = false;
    bool is_one_sided = false;  // It is set up for such calls.
    std::atomic<bool> aborted{false};
    Sabotage sabotage;
  };

  Handles<ncclComm_t, Member> members{"communicator"};

 private:
  struct IdContent {
    std::uint64_t magic;
    std::uint64_t number;
  };
  static constexpr std::uint64_t id_magic = 0x74736f486c63636e;  // "ncclHost"

  ncclComm_t enrol(Membership place, std::shared_ptr<Crew> crew, const Options& options) {
    const auto member = std::make_shared<Member>();
    member->is_one_sided = options.rma_eager_init.value_or(false);
    member->place = place;
    member->crew = std::move(crew);
    return members.add(member);
  }

  std::shared_ptr<Crew> crew_for(IdContent id, int size) {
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
    if (!found->second) found->second = std::make_shared<Crew>(size);
    return found->second;
  }

  /// Waits until `done()`, asked under the mutex. As in NCCL, only an abort ends the wait sooner.
  template <class Predicate>
  void await(const Member& member, const Predicate& done) {
    for (const auto start = Clock::now(); !(std::lock_guard<std::mutex>(mutex_), done());) {
      if (member.aborted) throw Fault{Fault::Kind::error, "aborted", ncclInternalError};
      back_off(Clock::now() - start);
    }
  }

  std::shared_ptr<Parting> part(const Member& member, const Derivation& how) {
    const std::size_t expected = static_cast<std::size_t>(member.place.size) - how.excluded.size();
    std::shared_ptr<Parting> parting;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      std::shared_ptr<Parting>& open = member.crew->partings[how.excluded];
      if (!open) open = std::make_shared<Parting>();
      parting = open;
      parting->wishes.emplace_back(how.color, how.key, member.place.rank);
      if (parting->wishes.size() == expected) member.crew->partings.erase(how.excluded);
    }
    await(member, [&] { return parting->wishes.size() == expected; });
    return parting;
  }

  void grow(Member& member, const Derivation& how, Birth& birth) {
    Founding founding{
        std::nullopt, member.place.rank, how.size, {member.place.device}, how.options};
    await(member, [&] {
      const auto found = member.crew->growth_ids.find(member.growths);
      if (found != member.crew->growth_ids.end()) founding.id = found->second;
      return founding.id.has_value();
    });
    ++member.growths;
    create(founding, birth);
  }

  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::shared_ptr<Crew>> unfinished_;  // Ids that ranks can still join.
};

}  // namespace nccl_cpp::detail::host
