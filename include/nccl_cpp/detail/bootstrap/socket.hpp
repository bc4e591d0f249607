#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/config.hpp"
#include "nccl_cpp/detail/bootstrap/address.hpp"
#include "nccl_cpp/detail/bootstrap/wire.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A forked child closes these. If it kept them, nobody would notice its parent's end.
struct OpenSockets {
  std::mutex mutex;
  std::vector<int> descriptors;
};

namespace process {
NCCL_CPP_DETAIL_SHARED inline OpenSockets& open_sockets() {
  static auto* const instance = [] {
    pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                   [] {
                     for (const int descriptor : open_sockets().descriptors) close(descriptor);
                     open_sockets().descriptors.clear();
                     open_sockets().mutex.unlock();
                   });
    return new OpenSockets();
  }();
  return *instance;
}
}  // namespace process

/// A socket that never blocks and carries messages. One that could not be made is empty.
class Socket {
 public:
  Socket() noexcept = default;
  Socket(Socket&& other) noexcept { *this = std::move(other); }
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(error_, other.error_);
    std::swap(decoder_, other.decoder_);
    return *this;
  }
  ~Socket() {
    if (descriptor_ < 0) return;
    OpenSockets& open = process::open_sockets();
    const std::lock_guard<std::mutex> lock(open.mutex);
    const auto listed = std::find(open.descriptors.begin(), open.descriptors.end(), descriptor_);
    if (listed == open.descriptors.end()) return;
    open.descriptors.erase(listed);
    close(descriptor_);
  }

  /// Fills in the port of `address` if that is 0.
  static Socket listening(Address& address) {
    Socket socket = open(address);
    socket.turn_on(SOL_SOCKET, SO_REUSEADDR);
    if (!socket) return socket;
    if (bind(socket.descriptor_, address.get(), address.length) != 0 ||
        listen(socket.descriptor_, 65535) != 0) {
      return failure(errno);
    }
    getsockname(socket.descriptor_, reinterpret_cast<sockaddr*>(&address.storage), &address.length);
    return socket;
  }

  static Socket connected(const Address& address, Seconds limit) {
    Socket socket = open(address);
    if (!socket) return socket;
    if (connect(socket.descriptor_, address.get(), address.length) != 0) {
      if (errno != EINPROGRESS) return failure(errno);
      int error = ETIMEDOUT;
      socklen_t size = sizeof error;
      if (socket.await(POLLOUT, limit))
        getsockopt(socket.descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
      if (error != 0) return failure(error);
    }
    return vetted(std::move(socket), address);
  }

  [[nodiscard]] Socket accepted(const Address& own) const {
    Socket socket(accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    return socket ? vetted(std::move(socket), own) : std::move(socket);
  }

  explicit operator bool() const noexcept { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
  /// Why it is empty, as an `errno`.
  [[nodiscard]] int error() const noexcept { return error_; }

  [[nodiscard]] bool await(short event, Seconds limit) const noexcept {
    pollfd watched{descriptor_, event, 0};
    return poll(&watched, 1, static_cast<int>(std::max(limit.count(), 0.0) * 1000) + 1) > 0;
  }

  /// Hangs up on a peer that leaves no room for a message, since it has not read for very long.
  void write(const Message& message) const {
    const std::string bytes = encode(message);
    const auto sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    // Do not hang up if the peer already has: its last messages are still to be read.
    if (sent != static_cast<ssize_t>(bytes.size()) && (sent >= 0 || errno == EAGAIN)) hang_up();
  }

  /// Calls `handle(message)` for what has arrived. False if the peer has hung up or sent garbage,
  /// or if `handle` returned false.
  template <class Handle>
  bool read(const Handle& handle) {
    std::array<char, 16384> bytes;
    const auto count = ::recv(descriptor_, bytes.data(), bytes.size(), 0);
    if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
    decoder_.feed(bytes.data(), static_cast<std::size_t>(count));
    while (const auto message = decoder_.next()) {
      if (!handle(*message)) return false;
    }
    return !decoder_.has_met_garbage();
  }

  void hang_up() const noexcept { shutdown(descriptor_, SHUT_RDWR); }

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor), error_(descriptor < 0 ? errno : 0) {
    OpenSockets& open = process::open_sockets();
    const std::lock_guard<std::mutex> lock(open.mutex);
    if (descriptor >= 0) open.descriptors.push_back(descriptor);
  }

  static Socket open(const Address& address) {
    return Socket(
        ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  }

  static Socket failure(int error) noexcept {
    Socket socket;
    socket.error_ = error;
    return socket;
  }

  /// Any user can bind or connect to a local socket's name, so both ends must be the same user.
  static Socket vetted(Socket socket, const Address& address) {
    if (address.is_tcp()) {
      socket.turn_on(IPPROTO_TCP, TCP_NODELAY);
      return socket;
    }
    ucred peer{};
    socklen_t size = sizeof peer;
    const bool known = getsockopt(socket.descriptor_, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    return known && peer.uid == geteuid() ? std::move(socket) : failure(EACCES);
  }

  void turn_on(int level, int option) const noexcept {
    const int on = 1;
    setsockopt(descriptor_, level, option, &on, sizeof on);
  }

  int descriptor_ = -1;
  int error_ = 0;
  Decoder decoder_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
