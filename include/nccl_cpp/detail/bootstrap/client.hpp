#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/bootstrap/connection_registry.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator_client.hpp"
#include "nccl_cpp/detail/bootstrap/keepalive.hpp"
#include "nccl_cpp/detail/bootstrap/lease.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A coordinator client across processes: a connection to a `BootstrapServer`, and a thread that
/// reads it.
///
/// A rank trusts its work while its `Lease` is valid, and a failed rank waits `grace` before it
/// aborts. So a rank that the abort could harm has either learnt of the failure or let its lease
/// expire, even if it or the server is frozen. A wait needs no system call to know which.
class BootstrapClient final : public CoordinatorClient {
 public:
  /// `server` is null unless this process runs it.
  BootstrapClient(Socket socket, const Address& address, std::string token,
                  std::shared_ptr<BootstrapServer> server)
      : address_(address), token_(std::move(token)) {
    attach(std::move(socket), std::move(server));
    process::connections().add_client(this);
    try {
      thread_ = start_thread([this] { ignore_errors([&] { run(); }); });
    } catch (...) {
      process::connections().remove_client(this);
      throw;
    }
  }
  ~BootstrapClient() override {
    ignore_errors([&] {
      process::connections().remove_client(this);
      leave();
      thread_.join();
    });
  }

  [[nodiscard]] std::chrono::milliseconds ping_interval() const noexcept { return scaled(120); }
  [[nodiscard]] std::chrono::milliseconds lease() const noexcept { return scaled(300); }
  [[nodiscard]] Seconds grace() const noexcept override { return scaled(400); }

  [[nodiscard]] bool is_current() const noexcept override { return lease_.is_valid(); }

  [[gnu::cold]] AbortSafety abort_safety(const ErrorState& failed) override {
    const std::lock_guard<std::mutex> lock(mutex);
    ClientEntry& own = entry(failed.name);
    if (!own.known_to_all && is_disconnected()) return AbortSafety::never;
    if (!own.known_to_all && !(socket_ && socket_.is_delivered())) own.undelivered = Clock::now();
    const Clock::time_point sent =
        own.known_to_all.value_or(std::max({failed.time(), caught_up_, own.undelivered}));
    return Clock::now() > sent + grace() ? AbortSafety::safe : AbortSafety::not_yet;
  }

  void limit_silence(Seconds limit) override {
    const std::lock_guard<std::mutex> lock(mutex);
    if (silence_limit_ == Seconds(0)) silence_limit_ = limit;
    // The limit must hold by the time that the start returns.
    open_keepalive();
  }

 private:
  [[nodiscard]] std::chrono::milliseconds scaled(int milliseconds) const noexcept {
    return std::chrono::milliseconds(milliseconds * scale);
  }

  [[gnu::cold]] void send(const Message& message) override {
    if (!socket_ || is_disconnected()) return;
    if (socket_.unsent_bytes() != 0) caught_up_ = Clock::now();
    socket_.write(message);
    // The process may end at any moment after this, and must not be taken for a lost rank then.
    if (server_ && message.kind == Kind::drop) server_->catch_up();
  }

  /// The coordinator tells a rank of an earlier failure only when it is held.
  void renew_lease() override {
    if (!socket_ || is_disconnected()) return;
    lease_.give_up();
    ping();
  }

  void ping() { send({Kind::ping, 0, 0, 0, lease_.note_ping()}); }

  [[nodiscard]] std::string describe_server() const override {
    if (!welcome_) return {};
    const Seconds silence = socket_.silence();
    return concat("; it is in ", welcome_->process,
                  silence > Seconds(0) ? ", and " + machine_is_silent(silence) : "");
  }

  [[nodiscard]] Message hello() const {
    return {Kind::hello, node_, 0, 0, server_ ? server_->local_key : 0, token_, -1, process_};
  }

  /// Connects to a server, which may be a new one, and tells it all that it must know. Needs the
  /// mutex.
  void attach(Socket socket, std::shared_ptr<BootstrapServer> server) {
    socket_ = std::move(socket);
    server_ = std::move(server);
    caught_up_ = Clock::now();
    lease_.note_new_server();
    closing_message_.reset();
    keepalive_ = {};
    if (welcome_) welcome_->subject = 0;  // The rest still says where a server may be started.
    send(hello());
    for (const auto& [name, known] : entries) {
      for (const auto& held : known.held) send(held.second.hold);
      if (known.shared_id && !known.held.empty()) send(*known.shared_id);
      if (known.held.empty() || !known.error_state->failed()) continue;
      const RankName& origin = known.error_state->origin_name();
      send(Message::of(Kind::failure, name, origin, known.error_state->as_seen_by(origin.rank)));
    }
    for (const JoinRequest& pending : joins) {
      Message request = pending.request;
      if (request.kind == Kind::rejoin) request.text = entry(request.subject).gone.packed();
      if (!pending.is_answered()) send(request);
    }
  }

  void run() {
    do {
      while (poll_socket()) {
      }
    } while (reconnect());
  }

  /// Sends what is due, and reads what arrives until more is. False once the connection has ended.
  bool poll_socket() {
    std::unique_lock<std::mutex> lock(mutex);
    if (is_disconnected() || give_up_on_silent_server()) return false;
    if (socket_.unsent_bytes() != 0) caught_up_ = Clock::now();
    const auto events = static_cast<short>(socket_.flush() ? POLLIN : POLLIN | POLLOUT);
    Seconds pause = grace();
    if (!lease_.awaits_pong() && holds_any()) {
      const Seconds until_ping = ping_interval() - lease_.since_ping();
      if (until_ping > Seconds(0)) {
        pause = until_ping;
      } else {
        ping();
      }
    }
    lock.unlock();
    if (!socket_.await(events, pause)) return true;
    lock.lock();
    return !is_disconnected() &&
           socket_.read([&](const Message& message) { return handle_message(message); });
  }

  bool handle_message(const Message& message) {
    if (message.kind == Kind::pong) {
      lease_.note_pong(message.value, lease());
    } else if (message.kind == Kind::welcome) {
      welcome_ = message;
      search_.reset();
    } else if (message.kind == Kind::shutdown || message.kind == Kind::reject) {
      closing_message_ = message;
      return false;
    } else {
      receive(message);
    }
    return message.is_for_client();
  }

  [[nodiscard]] bool is_on_server_machine() const noexcept {
    return welcome_ && (welcome_->value == network_stack_ || !address_.is_tcp());
  }

  void open_keepalive() {
    if (silence_limit_ == Seconds(0) || !welcome_ || welcome_->subject == 0 ||
        is_on_server_machine() || is_disconnected())
      return;
    ignore_errors([&] { keepalive_.open(address_, hello(), welcome_->subject, silence_limit_); });
  }

  /// Gives up on a server whose machine has been silent for the limit, or for as long as survivors
  /// would wait for it. Returns whether it has.
  bool give_up_on_silent_server() {
    if (!welcome_ || is_on_server_machine()) return false;
    open_keepalive();
    Seconds silence = silence_limit_;
    const bool is_at_limit = keepalive_.has_timed_out();
    if (!is_at_limit && !any_of(joins, [&](const JoinRequest& join) {
          return join.request.kind == Kind::rejoin &&
                 (silence = socket_.silence()) > join.request.timeout();
        }))
      return false;
    // Only the limit is sure to have made the server's side give up too.
    fail_server_ranks(machine_is_silent(silence), is_at_limit);
    abandon_connection(
        concat("it is in ", welcome_->process, ", and ", machine_is_silent(silence)));
    return true;
  }

  /// Runs after the server has gone. The first process on its machine that can bind its address
  /// starts the next one. A second server on another machine would split the job.
  bool reconnect() {
    std::unique_lock<std::mutex> lock(mutex);
    const bool was_stuck = socket_.error() == ENOBUFS;
    socket_ = {};
    server_.reset();
    const bool is_rejected = closing_message_ && closing_message_->kind == Kind::reject;
    if (!is_disconnected() && !is_rejected)
      fail_server_ranks(was_stuck ? reads_nothing : process_ended, !was_stuck);
    ++term;
    Address bound;
    const bool may_take_over = is_on_server_machine() && welcome_->text.size() <= bound.length;
    if (may_take_over)
      bound.length = static_cast<socklen_t>(
          welcome_->text.copy(reinterpret_cast<char*>(&bound.storage), bound.length));
    // A proxy accepts connections even while there is no server behind it.
    if (!search_) search_.emplace(scaled(2000));
    while (!is_disconnected() && !is_rejected && holds_any() && !search_->passed()) {
      lock.unlock();
      std::this_thread::sleep_for(scaled(10));
      std::shared_ptr<BootstrapServer> server;
      Socket socket;
      int error = 0;
      // If no server can be started here, another process may succeed.
      if (may_take_over)
        ignore_errors([&] { server = process::connections().host(bound, token_, error); });
      const auto tried = Clock::now();
      ignore_errors(
          [&] { socket = Socket::connected(server ? server->address : address_, scaled(200)); });
      lock.lock();
      // While there is no server, it is not safe for any rank to abort, so the lease can be
      // renewed.
      if (socket.error() == ECONNREFUSED && !is_disconnected()) lease_.extend_to(tried + lease());
      if (!socket || is_disconnected()) continue;
      attach(std::move(socket), std::move(server));
      return true;
    }
    abandon_connection(is_rejected ? closing_message_->text : "the connection to it ended");
    return false;
  }

  /// Fails the communicators in which the server's process still had a rank. If the server had
  /// stopped answering, a report of failure may have been lost with it, and then all of them fail.
  void fail_server_ranks(const std::string& cause, bool is_seen_by_all) {
    const bool was_unresponsive = lease_.has_lapsed();
    for (auto& named : entries) {
      ClientEntry& known = named.second;
      const RankName host = std::exchange(known.host, {});
      const bool has_host = host.rank >= 0;
      known.gone.insert(host.rank);
      if (known.exited.rank < 0 && cause == process_ended) known.exited = host;
      if (closing_message_ || known.held.empty() || (!has_host && !was_unresponsive)) continue;
      if (has_host && is_seen_by_all) known.note_known_to_all();
      known.error_state->fail(
          {Fault::Kind::error, has_host ? cause : "the rendezvous stopped answering and ended"},
          host);
    }
    changed.notify_all();
  }

  /// Stops using the server for good. No rank can tell another of a failure now, so none aborts and
  /// all work can be trusted.
  void abandon_connection(const std::string& reason) {
    if (!is_disconnected())
      connection_error = concat("lost the rendezvous at ", address_.text(), ": ", reason);
    lease_.extend_to(Clock::time_point::max());
    ++term;
    changed.notify_all();
  }

  void leave() override {
    const std::lock_guard<std::mutex> lock(mutex);
    for (const auto& [name, known] : entries) {
      for (const auto& [rank, held] : known.held)
        send({Kind::drop, name, rank, 0, Message::exits, held.counts()});
    }
    if (socket_ && !is_disconnected()) socket_.flush(Deadline(longest_flush));
    abandon_connection("this process is leaving");
    server_.reset();
    if (socket_) socket_.hang_up();
  }

  [[nodiscard]] bool holds_any() const {
    return any_of(entries, [](const auto& named) { return !named.second.held.empty(); });
  }

  const Address address_;
  const std::string token_;
  const std::string process_ = process_name();
  const std::uint64_t node_ = node_id();
  const std::uint64_t network_stack_ = network_stack_id();
  Lease lease_;
  // Guarded by the mutex. Only the reading thread replaces the socket.
  Socket socket_;
  Seconds silence_limit_{0};  // 0 if there is none.
  KeepaliveConnection keepalive_;
  std::shared_ptr<BootstrapServer> server_;
  Clock::time_point caught_up_;  // All that was sent before had reached a socket by then.
  std::optional<Message> welcome_;
  std::optional<Deadline> search_;  // For the next server, until one has answered.
  std::optional<Message> closing_message_;
  std::thread thread_;
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
