#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/bootstrap/connection_registry.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator_client.hpp"

namespace nccl_cpp::detail {

/// A circle across processes: a connection to a `Hub`, and a thread that reads it.
///
/// A pong says that all news from before its ping has arrived. A rank trusts that for `lease`, and
/// a failed rank waits `grace` before it aborts. So whoever could be harmed has either heard or
/// stopped trusting, even if it or the hub is frozen, and a wait needs no system call to know.
class Link final : public Circle {
 public:
  static constexpr std::chrono::milliseconds ping_interval{120};
  static constexpr std::chrono::milliseconds lease{300};
  static constexpr std::chrono::milliseconds grace{400};

  /// `hub` is null unless this process runs it.
  Link(Socket socket, const Address& address, std::string token, std::shared_ptr<Hub> hub)
      : address_(address), token_(std::move(token)) {
    attach(std::move(socket), std::move(hub));
    process::presence().enter(this, [this] { leave(); });
    try {
      thread_ = start_thread([this] { quietly([&] { run(); }); });
    } catch (...) {
      process::presence().withdraw(this);
      throw;
    }
  }
  ~Link() override {
    quietly([&] {
      process::presence().withdraw(this);
      leave();
      thread_.join();
    });
  }

  [[nodiscard]] bool is_current() const noexcept override {
    return Clock::now() < trusted_until_.load();
  }

  Clearance clearance(const Fate& failed) override {
    const std::lock_guard<std::mutex> lock(mutex);
    const bool heard = entry(failed.name).heard_by_all;
    if (!heard && trouble) return Clearance::never;
    if (!heard && !socket_) return Clearance::not_yet;
    const Clock::time_point sent = heard ? failed.time() : std::max(failed.time(), attached_);
    return Clock::now() > sent + grace ? Clearance::granted : Clearance::not_yet;
  }

 private:
  void send(const Message& message) override {
    if (!socket_ || trouble) return;
    socket_.write(message);
    // The process may end at any moment after this, and must not be taken for a lost rank then.
    if (hub_ && message.kind == Kind::drop) hub_->catch_up();
  }

  /// Tells a hub, which may be new, all that it must know. Needs the mutex.
  void attach(Socket socket, std::shared_ptr<Hub> hub) {
    socket_ = std::move(socket);
    hub_ = std::move(hub);
    attached_ = Clock::now();
    ping_.reset();
    has_ponged_ = false;
    parting_words_.reset();
    send({Kind::hello, 0, 0, 0, hub_ ? hub_->badge : 0, token_});
    for (const auto& [name, known] : entries) {
      for (const auto& held : known.held) send({Kind::hold, name, held.first});
      if (known.held.empty() || !known.fate->failed()) continue;
      const int origin = known.fate->origin();
      send(Message::of(Kind::failure, name, origin, known.fate->as_seen_by(origin)));
    }
    for (const auto& seat : seats) {
      Message request = seat.second.request;
      request.text += pack_ranks(entry(request.subject).gone);
      if (!seat.second.roster && !seat.second.refusal) send(request);
    }
  }

  void run() {
    do {
      while (listen()) {
      }
    } while (move_on());
  }

  /// One round. False once the connection has ended.
  bool listen() {
    const bool has_arrived = socket_.await(POLLIN, ping_interval / 4);
    const std::lock_guard<std::mutex> lock(mutex);
    if (trouble) return false;
    if (has_arrived && !socket_.read([&](const Message& message) { return hear(message); }))
      return false;
    const auto now = Clock::now();
    if (!ping_ && holds_any() && now + lease > trusted_until_.load() + ping_interval) {
      ping_ = now;
      send({Kind::ping});
    }
    return true;
  }

  bool hear(const Message& message) {
    if (message.kind == Kind::pong) {
      has_ponged_ = true;
      if (ping_) trusted_until_ = *std::exchange(ping_, std::nullopt) + lease;
    } else if (message.kind == Kind::farewell || message.kind == Kind::turn_away) {
      parting_words_ = message;
      return false;
    } else {
      receive(message);
    }
    return message.kind >= Kind::failure;
  }

  /// After the hub has gone: whoever can take its address becomes the next one.
  bool move_on() {
    std::unique_lock<std::mutex> lock(mutex);
    socket_ = {};
    hub_.reset();
    const bool turned_away = parting_words_ && parting_words_->kind == Kind::turn_away;
    if (!trouble && !turned_away) mourn_host();
    ++term;
    const Deadline deadline(std::chrono::seconds(2));
    while (!trouble && !turned_away && holds_any() && !deadline.passed()) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      int error = 0;
      std::shared_ptr<Hub> hub;  // Where none can be started, another process may have more luck.
      quietly([&] { hub = process::presence().host(address_, token_, error); });
      const auto tried = Clock::now();
      Socket socket = Socket::connected(address_, std::chrono::milliseconds(200));
      lock.lock();
      // While there is no hub, no rank is cleared to abort.
      if (socket.error() == ECONNREFUSED && !trouble) trusted_until_ = tried + lease;
      if (!socket || trouble) continue;
      attach(std::move(socket), std::move(hub));
      return true;
    }
    give_up(turned_away ? parting_words_->text : "the connection to it ended");
    return false;
  }

  /// Fails what the hub's process still held. If the hub had stopped answering, it may have taken
  /// news with it, and then all fail.
  void mourn_host() {
    const bool was_silent = has_ponged_ && !is_current();
    for (auto& named : entries) {
      Entry& known = named.second;
      const int host = std::exchange(known.host, -1);
      if (host >= 0) known.gone.push_back(host);
      if (parting_words_ || known.held.empty() || (host < 0 && !was_silent)) continue;
      // Every rank sees the end of its host by itself.
      known.heard_by_all = known.heard_by_all || host >= 0;
      known.fate->fail({Fault::Kind::error,
                        host >= 0 ? process_ended : "the rendezvous stopped answering and ended"},
                       host);
    }
    changed.notify_all();
  }

  /// No rank can tell another of a failure now, so none aborts and all work can be trusted.
  void give_up(const std::string& reason) {
    if (!trouble)
      trouble = {Fault::Kind::error,
                 concat("lost the rendezvous at ", address_.text(), ": ", reason)};
    trusted_until_ = Clock::time_point::max();
    ++term;
    changed.notify_all();
  }

  void leave() {
    const std::lock_guard<std::mutex> lock(mutex);
    for (const auto& [name, known] : entries) {
      for (const auto& held : known.held) send({Kind::drop, name, held.first, 0, 1});
    }
    give_up("this process is leaving");
    hub_.reset();
    if (socket_) socket_.hang_up();
  }

  [[nodiscard]] bool holds_any() const {
    return std::any_of(entries.begin(), entries.end(),
                       [](const auto& named) { return !named.second.held.empty(); });
  }

  const Address address_;
  const std::string token_;
  std::atomic<Clock::time_point> trusted_until_{Clock::time_point()};
  // Under the mutex. Only the thread replaces the socket.
  Socket socket_;
  std::shared_ptr<Hub> hub_;
  Clock::time_point attached_;
  std::optional<Clock::time_point> ping_;  // When the unanswered one was sent.
  bool has_ponged_ = false;
  std::optional<Message> parting_words_;
  std::thread thread_;
};
}  // namespace nccl_cpp::detail
