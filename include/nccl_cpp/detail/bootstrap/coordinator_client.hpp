#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/backend/maybe_id.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator.hpp"
#include "nccl_cpp/detail/call/error_state.hpp"

namespace nccl_cpp::detail {

/// Ends the text of a timeout for which no rank is to blame.
inline constexpr auto& no_answer = "the rendezvous does not answer";

/// The outcome of a roll call, for one rank.
struct Roster {
  std::shared_ptr<Fate> fate;  // Of the new communicator, which this rank now holds.
  int rank;
  int size;
  std::vector<int> absent;
  unsigned term = 0;  // Of the desk that took the roll call.
};

/// The serial number of the latest claims of one rank that the desk has let pass.
using Passed = std::atomic<std::uint64_t>;

/// Whether an abort can still give a wrong answer to a rank that has not heard of the failure.
enum class Clearance : std::uint8_t { granted, not_yet, never };

/// The ranks that hear of each other's failures: those of one start, and of all communicators made
/// from it. This is a client of their `Desk`; a subclass carries the messages.
class Circle {
 public:
  using Kind = Message::Kind;

  Circle() = default;
  Circle(const Circle&) = delete;
  Circle& operator=(const Circle&) = delete;
  virtual ~Circle() = default;

  /// Whether no rank can have aborted unheard. Work that has ended is sound only if so.
  [[nodiscard]] virtual bool is_current() const noexcept { return true; }
  virtual Clearance clearance(const Fate& /*failed*/) { return Clearance::granted; }

  /// How many desks it has lost, and with them their ledgers.
  std::atomic<unsigned> term{0};

  std::shared_ptr<Fate> fate_of(std::uint64_t name) {
    const std::lock_guard<std::mutex> lock(mutex);
    entry(name).was_used = true;
    return entry(name).fate;
  }

  /// From `hold` to `drop`, the end of this process fails the communicator. Holds are counted.
  void hold(const Fate& fate, int rank, Mode mode = Mode::unknown) {
    const std::lock_guard<std::mutex> lock(mutex);
    ++entry(fate.name).held[rank];
    send({Kind::hold, fate.name, rank, 0, static_cast<std::uint64_t>(mode)});
  }

  void drop(const Fate& fate, int rank) {
    const std::lock_guard<std::mutex> lock(mutex);
    const auto found = entries.find(fate.name);
    if (found == entries.end()) return;
    std::map<int, int>& held = found->second.held;
    if (--held[rank] <= 0) held.erase(rank);
    if (held.count(rank) == 0) send({Kind::drop, fate.name, rank});
    // A rank of this process that has yet to hold it must still find the same fate.
    for (auto other = entries.begin(); other != entries.end();) {
      const Entry& known = other->second;
      const bool unused = known.held.empty() && known.was_used && known.fate.use_count() == 1;
      other = unused ? entries.erase(other) : std::next(other);
    }
  }

  void fail(Fate& fate, const Fault& cause, int rank) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (fate.fail(cause, rank)) send(Message::of(Kind::failure, fate.name, rank, cause));
    changed.notify_all();
  }

  /// Sends a message of claims. Its verdict goes to `passed`; a mismatch fails the communicator.
  void submit(const Message& claims, const std::shared_ptr<Passed>& passed) {
    const std::lock_guard<std::mutex> lock(mutex);
    entry(claims.subject).passed[claims.rank] = passed;
    send(claims);
  }

  /// As `Ledger::diagnose`. Empty if the desk does not answer at once.
  std::string diagnose(const Fate& fate) {
    std::unique_lock<std::mutex> lock(mutex);
    entry(fate.name).diagnosis.reset();
    send({Kind::question, fate.name});
    await(lock, Deadline(std::chrono::milliseconds(150)),
          [&] { return entry(fate.name).diagnosis || fate.failed(); });
    return entry(fate.name).diagnosis.value_or("");
  }

  /// A rank that has gone without closing the communicator, or -1.
  int deserter(const Fate& fate) {
    const std::lock_guard<std::mutex> lock(mutex);
    const auto found = entries.find(fate.name);
    return found != entries.end() ? found->second.deserter : -1;
  }

  /// Takes a seat and waits for the others. At the deadline the desk names or leaves out the rest.
  Roster call_roll(Message seat, const Deadline& deadline) {
    std::unique_lock<std::mutex> lock(mutex);
    const std::pair key(seat.subject, seat.rank);
    if (seat.kind == Kind::reseat) {
      const std::vector<int>& gone = entry(seat.subject).gone;
      if (std::count(gone.begin(), gone.end(), seat.rank) != 0) throw left_behind();
      seat.text += pack_ranks(gone);
    }
    const Seat& place = seats[key] = {seat, std::nullopt, std::nullopt};
    const auto answered = [&] { return place.roster || place.refusal || trouble; };
    send(seat);
    if (!await(lock, deadline, answered)) {
      send({Kind::close_roll, seat.subject});
      await(lock, Deadline(std::chrono::milliseconds(400)), answered);
    }
    const Seat answer = std::move(seats.extract(key).mapped());
    if (answer.roster) return *answer.roster;
    if (!answer.refusal && trouble) throw Fault(*trouble);
    if (!answer.refusal) throw deadline.fault(": ", no_answer);
    if (answer.refusal->kind == Fault::Kind::timeout)
      throw deadline.fault(": ", answer.refusal->text);
    throw Fault(*answer.refusal);
  }

  void share_id(const Fate& fate, const ncclUniqueId& id) {
    const std::lock_guard<std::mutex> lock(mutex);
    send({Kind::id, fate.name, 0, 0, 0, {id.internal, sizeof id.internal}});
  }

  ncclUniqueId await_id(const Roster& roster, const Deadline& deadline) {
    std::unique_lock<std::mutex> lock(mutex);
    const Entry& own = entry(roster.fate->name);
    await(lock, deadline, [&] { return own.id || own.fate->failed(); });
    if (own.fate->failed()) throw own.fate->as_seen_by(roster.rank);
    if (!own.id) throw deadline.fault(": rank 0 did not hand out NCCL's id");
    return *own.id;
  }

 protected:
  /// What is known of one communicator.
  struct Entry {
    std::shared_ptr<Fate> fate;
    std::map<int, int> held;  // By this process: from rank to count.
    std::vector<int> gone;
    int host = -1;
    int deserter = -1;
    bool heard_by_all = false;
    bool was_used = false;  // Otherwise it keeps news that came ahead of its communicator.
    MaybeId id;
    std::map<int, std::shared_ptr<Passed>> passed;
    std::optional<std::string> diagnosis;
  };
  struct Seat {
    Message request;
    std::optional<Roster> roster;
    std::optional<Fault> refusal;
  };

  // All of these need the mutex.

  /// Never blocks.
  virtual void send(const Message& message) = 0;

  void receive(const Message& message) {
    const auto seat = seats.find({message.subject, message.rank});
    const bool seated = seat != seats.end() && !seat->second.roster;
    if (message.kind == Kind::failure) {
      Entry& failed = entry(message.subject);
      failed.fate->fail(message.fault(), message.rank);
      failed.heard_by_all = true;
    } else if (message.kind == Kind::roster && seated) {
      seat->second.roster = to_roster(message, seat->second.request.size);
    } else if (message.kind == Kind::refusal && seated) {
      seat->second.refusal = message.fault();
    } else if (message.kind == Kind::gone && seated) {
      seat->second.refusal = left_behind();
    }
    if (const auto known = entries.find(message.subject); known != entries.end()) {
      note(known->second, message);
    }
    changed.notify_all();
  }

  Entry& entry(std::uint64_t name) {
    Entry& found = entries[name];
    if (!found.fate) found.fate = std::make_shared<Fate>(name);
    return found;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::uint64_t, Entry> entries;
  std::map<std::pair<std::uint64_t, int>, Seat> seats;  // By roll call and rank.
  std::optional<Fault> trouble;                         // Why the desk is out of reach for good.

 private:
  static Fault left_behind() {
    return {Fault::Kind::error, "the other ranks have gone on without this one"};
  }

  static void note(Entry& known, const Message& message) {
    if (message.kind == Kind::host) {
      if (message.rank < 0 && known.host >= 0) known.gone.push_back(known.host);
      known.host = message.rank;
    }
    if (message.kind == Kind::gone &&
        std::count(known.gone.begin(), known.gone.end(), message.rank) == 0) {
      known.gone.push_back(message.rank);
      if (message.value == 0) known.deserter = message.rank;
    }
    if (message.kind == Kind::verdict) {
      const std::shared_ptr<Passed>& passed = known.passed[message.rank];
      if (passed && *passed < message.value) *passed = message.value;
    }
    if (message.kind == Kind::diagnosis) known.diagnosis = message.text;
    if (message.kind == Kind::id && message.text.size() == sizeof(ncclUniqueId)) {
      message.text.copy(known.id.emplace().internal, sizeof(ncclUniqueId));
    }
  }

  Roster to_roster(const Message& message, int old_size) {
    Entry& born = entry(message.value);
    Roster roster{born.fate, message.rank, old_size, unpack_ranks(message.text), term};
    for (const int absent : roster.absent) {
      roster.rank -= static_cast<int>(absent < message.rank);
      --roster.size;
    }
    born.was_used = true;
    ++born.held[roster.rank];
    return roster;
  }

  template <class Predicate>
  bool await(std::unique_lock<std::mutex>& lock, const Deadline& deadline, const Predicate& done) {
    while (!done() && !deadline.passed())
      changed.wait_for(lock, std::min(deadline.left(), Seconds(1)));
    return done();
  }
};
/// A circle within one process, which has its own desk.
class LocalCircle final : public Circle {
 public:
  explicit LocalCircle(std::uint64_t seed)
      : desk_(seed, [this](int /*client*/, const Message& message) { receive(message); }) {}

 private:
  void send(const Message& message) override { desk_.handle({0, true}, message); }

  Desk desk_;
};
}  // namespace nccl_cpp::detail
