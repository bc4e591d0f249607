#pragma once

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator.hpp"
#include "nccl_cpp/detail/bootstrap/socket.hpp"

namespace nccl_cpp::detail {

inline constexpr std::size_t longest_token = 4096;

/// The rendezvous: a `Desk` behind a listening socket. Its thread runs while someone in this
/// process holds it or any rank holds a communicator.
class Hub {
 public:
  using Kind = Message::Kind;

  Hub(Socket listener, const Address& bound, std::string its_token)
      : address(bound), token(std::move(its_token)), listener_(std::move(listener)) {
    watch(listener_, listener_number);
  }
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub() { close(events_); }

  const Address address;
  const std::string token;
  /// Callers from this process show this, and so count as its host.
  const std::uint64_t badge = random_number() | 1U;

  static std::shared_ptr<Hub> start(Socket listener, const Address& bound,
                                    const std::string& token) {
    // One descriptor for each rank is more than the usual soft limit allows. NCCL does the same.
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    auto hub = std::make_shared<Hub>(std::move(listener), bound, token);
    start_thread([hub] {
      while (hub->serve_quietly()) {
      }
    }).detach();
    return hub;
  }

  /// False if it has closed. Otherwise it stays open until `unpin`.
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

  /// For the end of the process: passes on the last news, and lets the others take over.
  void say_farewell() {
    catch_up();
    const std::lock_guard<std::mutex> lock(mutex_);
    shut();
  }

 private:
  static constexpr int listener_number = 0;
  struct Caller {
    Socket socket;
    Clock::time_point since = Clock::now();
    bool is_member = false;  // It has shown the token.
    bool is_host = false;
  };

  bool serve_quietly() noexcept {
    bool is_open = true;
    quietly([&] { is_open = serve(50); });
    return is_open;
  }

  /// One round. False once it has closed.
  bool serve(int milliseconds) {
    pollfd any{events_, POLLIN, 0};
    poll(&any, 1, milliseconds);
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!listener_) return false;
    // A pong vouches for all that was sent before its ping, so all of that is read first.
    std::vector<int> pongs;
    ready_.resize(callers_.size() + 1);
    const int count = epoll_wait(events_, ready_.data(), static_cast<int>(ready_.size()), 0);
    for (auto event = ready_.begin(); event < ready_.begin() + std::max(count, 0); ++event) {
      const int number = event->data.fd;
      number == listener_number ? admit() : listen_to(number, pongs);
    }
    for (const int number : pongs) tell(number, {Kind::pong});
    dismiss_strangers(Seconds(10));
    if (pins_ > 0 || !desk_.is_idle()) return true;
    shut();
    return false;
  }

  void shut() {
    listener_ = {};
    tell(Desk::everyone, {Kind::farewell});
    callers_.clear();
  }

  void admit() {
    for (int i = 0; i < 256; ++i) {
      Socket socket = listener_.accepted(address);
      if (socket.error() == EMFILE || socket.error() == ENFILE) {
        dismiss_strangers(Seconds(0.2));
        back_off(Seconds(1));
      }
      if (!socket) return;
      last_number_ = last_number_ % 2000000000 + 1;
      if (callers_.count(last_number_) != 0) continue;
      watch(socket, last_number_);
      callers_[last_number_].socket = std::move(socket);
      strangers_.push_back(last_number_);
    }
  }

  void listen_to(int number, std::vector<int>& pongs) {
    const auto found = callers_.find(number);
    if (found == callers_.end()) return;
    Caller& caller = found->second;
    const auto hear = [&](const Message& message) {
      if (!caller.is_member && !greet(caller, message)) return false;
      if (message.kind != Kind::hello && message.kind != Kind::ping) {
        const Desk::Client client{number, caller.is_host};
        return desk_.handle(client, message);
      }
      if (message.kind == Kind::ping) pongs.push_back(number);
      return true;
    };
    if (caller.socket.read(hear)) return;
    const bool was_member = caller.is_member;
    dismiss(number);
    if (was_member) desk_.lose(number);
  }

  bool greet(Caller& caller, const Message& message) const {
    if (message.kind != Kind::hello) return false;
    // In a time that does not tell how much of it was right.
    auto difference = static_cast<int>(message.text.size() != token.size());
    for (std::size_t i = 0; i < std::min(token.size(), message.text.size()); ++i) {
      difference |= token[i] ^ message.text[i];
    }
    caller.is_member = difference == 0;
    caller.is_host = message.value == badge;
    if (!caller.is_member) {
      caller.socket.write(
          {Kind::turn_away, 0, 0, 0, 0, "another job listens there, or NCCL_CPP_TOKEN differs"});
    }
    return caller.is_member;
  }

  void dismiss_strangers(Seconds older_than) {
    const auto now = Clock::now();
    const auto settled = [&](int number) {
      const auto caller = callers_.find(number);
      if (caller == callers_.end() || caller->second.is_member) return true;
      if (now - caller->second.since < older_than) return false;
      dismiss(number);
      return true;
    };
    strangers_.erase(std::remove_if(strangers_.begin(), strangers_.end(), settled),
                     strangers_.end());
  }

  void dismiss(int number) {
    const auto caller = callers_.extract(number);
    epoll_ctl(events_, EPOLL_CTL_DEL, caller.mapped().socket.descriptor(), nullptr);
  }

  void tell(int number, const Message& message) const {
    const auto range = number == Desk::everyone ? std::pair(callers_.begin(), callers_.end())
                                                : callers_.equal_range(number);
    for (auto caller = range.first; caller != range.second; ++caller) {
      if (caller->second.is_member) caller->second.socket.write(message);
    }
  }

  void watch(const Socket& socket, int number) const {
    epoll_event event{};
    event.events = EPOLLIN;
    event.data.fd = number;
    if (epoll_ctl(events_, EPOLL_CTL_ADD, socket.descriptor(), &event) != 0) {
      throw Fault{Fault::Kind::error, concat("cannot watch a socket: ", std::strerror(errno))};
    }
  }

  std::mutex mutex_;
  Socket listener_;  // Empty once it has closed.
  int events_ = epoll_create1(EPOLL_CLOEXEC);
  int pins_ = 1;  // The first is its starter's.
  int last_number_ = listener_number;
  std::map<int, Caller> callers_;
  std::vector<int> strangers_;
  std::vector<epoll_event> ready_;
  Desk desk_{random_number(),
             [this](int number, const Message& message) { tell(number, message); }};
};
}  // namespace nccl_cpp::detail
