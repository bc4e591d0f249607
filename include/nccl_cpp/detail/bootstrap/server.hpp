#pragma once

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/base/map.hpp"
#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator.hpp"
#include "nccl_cpp/detail/bootstrap/socket.hpp"
#include "nccl_cpp/detail/bootstrap/token.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A `Coordinator` behind a listening socket. Its thread runs while this process has it pinned or
/// any rank holds a communicator.
class BootstrapServer final : private Transport {
 public:
  using Kind = Message::Kind;

  BootstrapServer(Socket listener, const Address& bound, std::string its_token)
      : address(bound), token(std::move(its_token)), listener_(std::move(listener)) {
    if (events_ < 0 && errno == EMFILE) throw open_files_fault("the rendezvous");
    watch(listener_, listener_number);
  }
  BootstrapServer(const BootstrapServer&) = delete;
  BootstrapServer& operator=(const BootstrapServer&) = delete;
  ~BootstrapServer() { close(events_); }

  const Address address;
  const std::string token;
  /// Clients in this process present this key, and so count as the server's host.
  const std::uint64_t local_key = random_number() | 1U;

  static std::shared_ptr<BootstrapServer> start(Socket listener, const Address& bound,
                                                const std::string& token) {
    // One descriptor for each rank is more than the usual soft limit allows. NCCL does the same.
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    auto server = new_shared<BootstrapServer>(std::move(listener), bound, token);
    start_detached_thread([server] {
      while (server->serve_ignoring_errors()) {
      }
    });
    return server;
  }

  /// False if the server has closed. Otherwise it stays open until `unpin`.
  bool pin() {
    const std::lock_guard<std::mutex> lock(mutex_);
    ++pins_;
    return static_cast<bool>(listener_);
  }
  void unpin() {
    const std::lock_guard<std::mutex> lock(mutex_);
    --pins_;
  }

  /// Passes on what has arrived, on the caller's thread.
  void catch_up() { serve(0); }

  /// Passes on the last messages at the end of the process, and lets another process take over.
  void shut_down() {
    catch_up();
    const std::lock_guard<std::mutex> lock(mutex_);
    shut();
  }

 private:
  static constexpr int listener_number = 0;
  struct Connection {
    Socket socket;
    ClientInfo client;
    Clock::time_point since = Clock::now();
    bool is_authenticated = false;  // It has shown the token.
    bool awaits_room = false;       // The socket is full, and `events_` watches for that to end.
    Message keepalive{};            // What made this a keepalive connection, if anything did.
  };
  /// A message that is handled once all that has arrived is read.
  struct Deferred {
    int number;
    Message message;
  };

  bool serve_ignoring_errors() noexcept {
    bool is_open = true;
    ignore_errors([&] { is_open = serve(50); });
    return is_open;
  }

  /// Handles what arrives within `milliseconds`. False once the server has closed.
  bool serve(int milliseconds) {
    pollfd any{events_, POLLIN, 0};
    poll(&any, 1, milliseconds);
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!listener_) return false;
    Vector<Deferred> deferred;
    if (ready_.size() <= connections_.size()) ready_.resize(2 * connections_.size() + 1);
    const int count = epoll_wait(events_, ready_.data(), static_cast<int>(ready_.size()), 0);
    for (auto event = ready_.begin(); event < ready_.begin() + std::max(count, 0); ++event) {
      const int number = event->data.fd;
      if ((event->events & EPOLLOUT) != 0) unflushed_.push_back(number);
      if (number == listener_number) {
        accept_new();
      } else {
        read_from(number, deferred);
      }
    }
    // A pong vouches for all that was sent before its ping, and a server that was frozen must not
    // close a round or a query on ranks whose messages were waiting.
    for (const auto& [number, message] : deferred) {
      if (message.kind == Kind::ping) {
        deliver(number, {Kind::pong, 0, 0, 0, message.value});
      } else {
        coordinator_.handle({number}, message);
      }
    }
    if (Clock::now() >= next_sweep_) sweep();
    flush();
    if (pins_ > 0 || !coordinator_.table.is_idle()) return true;
    shut();
    return false;
  }

  /// Does what may take a step for each connection, and so is done the less often the more there
  /// are.
  void sweep() {
    const auto start = Clock::now();
    close_unauthenticated(Seconds(10));
    for (const int number : rounds_.silent_clients())
      disconnect(number, machine_is_silent(silence(number)));
    coordinator_.table.send_gone();
    next_sweep_ =
        start + 10 * (Clock::now() - start) + std::chrono::microseconds(50) * connections_.size();
  }

  void flush() {
    for (const int number : std::exchange(unflushed_, {})) {
      Connection* const connection = find(number);
      if (connection == nullptr) continue;
      const bool is_full = !connection->socket.flush();
      if (std::exchange(connection->awaits_room, is_full) != is_full)
        watch(connection->socket, number, EPOLL_CTL_MOD, is_full);
    }
  }

  void shut() {
    listener_ = {};
    coordinator_.table.send_gone();
    for (const auto& numbered : connections_) deliver(numbered.first, {Kind::shutdown});
    flush();
    const Deadline deadline(longest_flush);
    for (auto& numbered : connections_) numbered.second.socket.flush(deadline);
    connections_.clear();
  }

  void accept_new() {
    for (int i = 0; i < 256; ++i) {
      Socket socket = listener_.accepted(address);
      if (socket.error() == EMFILE || socket.error() == ENFILE) {
        close_unauthenticated(Seconds(0.2));
        if (socket.error() == EMFILE && unauthenticated_.empty()) report_lack_of_files();
        back_off(Seconds(1));
      }
      if (!socket) return;
      last_number_ = last_number_ % 2000000000 + 1;
      if (connections_.contains(last_number_)) continue;
      watch(socket, last_number_);
      Connection& connection = connections_[last_number_];
      connection.socket = std::move(socket);
      connection.client.number = last_number_;
      unauthenticated_.push_back(last_number_);
    }
  }

  void report_lack_of_files() {
    const Fault fault = open_files_fault("the sockets of all ranks");
    rounds_.refuse_starts(fault);
    // A keepalive connection belongs to no round that could be refused.
    if (!coordinator_.table.is_idle() && !std::exchange(has_warned_, true))
      warn(fault.text.c_str());
  }

  void read_from(int number, Vector<Deferred>& deferred) {
    Connection* const connection = find(number);
    if (connection == nullptr) return;
    if (connection->socket.read(
            [&](const Message& message) { return handle(*connection, message, deferred); }))
      return;
    const Message& keepalive = connection->keepalive;
    if (keepalive.kind == Kind::keepalive && connection->socket.has_timed_out()) {
      const auto timed = static_cast<int>(keepalive.subject);
      if (timed != number) disconnect(timed, machine_is_silent(keepalive.timeout()));
    }
    disconnect(number, connection->socket.error() == ENOBUFS ? reads_nothing : process_ended);
  }

  bool handle(Connection& connection, const Message& message, Vector<Deferred>& deferred) {
    if (!connection.is_authenticated) return authenticate(connection, message);
    if (message.kind == Kind::keepalive) {
      connection.keepalive = message;
      connection.socket.limit_silence(message.timeout());
    } else if (message.kind == Kind::ping || message.kind == Kind::close_round ||
               message.kind == Kind::close_question) {
      deferred.push_back({connection.client.number, message});
    } else if (!coordinator_.handle(connection.client, message)) {
      return false;
    }
    if (message.kind == Kind::join && static_cast<rlim_t>(message.size) >= open_files_limit()) {
      rounds_.refuse(message.subject,
                     open_files_fault(concat("a socket for each of ", message.size, " ranks")));
    }
    return true;
  }

  bool authenticate(Connection& connection, const Message& message) {
    if (message.kind != Kind::hello) return false;
    if (!is_same_token(message.text, token)) {
      connection.socket.write(wrong_token_rejection());
      return false;
    }
    const int number = connection.client.number;
    connection.is_authenticated = true;
    connection.client = {number, message.value == local_key, message.subject, message.process};
    deliver(number, {Kind::welcome,
                     static_cast<std::uint64_t>(number),
                     0,
                     0,
                     network_stack_,
                     {reinterpret_cast<const char*>(&address.storage), address.length},
                     -1,
                     process_});
    return true;
  }

  void close_unauthenticated(Seconds older_than) {
    const auto now = Clock::now();
    const auto settled = [&](int number) {
      const Connection* const connection = find(number);
      if (connection == nullptr || connection->is_authenticated) return true;
      if (now - connection->since < older_than) return false;
      disconnect(number, {});
      return true;
    };
    erase_where(unauthenticated_, settled);
  }

  /// Closes a connection, and fails the ranks that it held with `cause`.
  void disconnect(int number, const std::string& cause) {
    if (find(number) == nullptr) return;
    const Connection connection = connections_.take(number);
    epoll_ctl(events_, EPOLL_CTL_DEL, connection.socket.descriptor(), nullptr);
    if (connection.is_authenticated) coordinator_.lose(number, cause);
  }

  /// Null if there is none.
  Connection* find(int number) {
    const auto found = connections_.find(number);
    return found != connections_.end() ? &found->second : nullptr;
  }

  [[gnu::cold]] void deliver(int number, const Message& message) override {
    Connection* const connection = find(number);
    if (connection == nullptr || !connection->is_authenticated) return;
    if (connection->socket.unsent_bytes() == 0) unflushed_.push_back(number);
    connection->socket.queue(message);
  }

  bool is_congested(int number) override {
    const Connection* const connection = find(number);
    return connection != nullptr && connection->awaits_room;
  }

  Seconds silence(int number) override {
    const Connection* const connection = find(number);
    return connection != nullptr ? connection->socket.silence() : Seconds(0);
  }

  void watch(const Socket& socket, int number, int change = EPOLL_CTL_ADD,
             bool for_room = false) const {
    epoll_event event{};
    event.events = for_room ? EPOLLIN | EPOLLOUT : EPOLLIN;
    event.data.fd = number;
    if (epoll_ctl(events_, change, socket.descriptor(), &event) != 0) {
      throw Fault{Fault::Kind::error, concat("cannot watch a socket: ", std::strerror(errno))};
    }
  }

  const std::string process_ = process_name();
  const std::uint64_t network_stack_ = network_stack_id();
  std::mutex mutex_;
  Socket listener_;  // Empty once it has closed.
  int events_ = epoll_create1(EPOLL_CLOEXEC);
  int pins_ = 1;  // The first pin belongs to the caller of `start`.
  int last_number_ = listener_number;
  Map<int, Connection> connections_;
  std::vector<int> unauthenticated_;
  std::vector<int> unflushed_;
  Clock::time_point next_sweep_;
  bool has_warned_ = false;
  Vector<epoll_event> ready_;
  Coordinator coordinator_{random_number(), *this};
  RendezvousRounds& rounds_ = coordinator_.enable_rounds();
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
