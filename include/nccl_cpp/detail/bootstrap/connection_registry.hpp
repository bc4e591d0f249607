#pragma once

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/bootstrap/server.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// This process's bootstrap servers and clients. An orderly exit disconnects through them; any
/// other end of the process fails its communicators.
class ConnectionRegistry {
 public:
  /// Returns this process's server at `address`, or else starts one. It stays open while the result
  /// lives. If none can be started, the result is null and `error` is the `errno`.
  std::shared_ptr<BootstrapServer> host(Address address, const std::string& token, int& error) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto closed = [](const std::weak_ptr<BootstrapServer>& server) {
      return server.expired();
    };
    erase_where(servers_, closed);
    for (const std::weak_ptr<BootstrapServer>& weak : servers_) {
      const std::shared_ptr<BootstrapServer> server = weak.lock();
      if (server && server->token == token && server->address.text() == address.text() &&
          server->pin())
        return pinned(server);
    }
    Socket listener = Socket::listening(address);
    error = listener.error();
    if (!listener) return nullptr;
    const std::shared_ptr<BootstrapServer> server =
        BootstrapServer::start(std::move(listener), address, token);
    servers_.push_back(server);
    return pinned(server);
  }

  /// Has `leave` called at exit, unless `remove_exit_handler(owner)` comes first.
  void add_exit_handler(const void* owner, std::function<void()> leave) {
    const std::lock_guard<std::mutex> lock(mutex_);
    exit_handlers_[owner] = std::move(leave);
  }
  void remove_exit_handler(const void* owner) {
    const std::lock_guard<std::mutex> lock(mutex_);
    exit_handlers_.erase(owner);
  }

  void disconnect_all() {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const auto& handler : exit_handlers_) handler.second();
    for (const std::weak_ptr<BootstrapServer>& weak : servers_) {
      if (const std::shared_ptr<BootstrapServer> server = weak.lock()) server->shut_down();
    }
  }

 private:
  static std::shared_ptr<BootstrapServer> pinned(const std::shared_ptr<BootstrapServer>& server) {
    return {server.get(), [server](BootstrapServer* /*same*/) { server->unpin(); }};
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<BootstrapServer>> servers_;
  std::map<const void*, std::function<void()>> exit_handlers_;
};

namespace process {
NCCL_CPP_DETAIL_SHARED inline ConnectionRegistry& connections() {
  static PerProcess<ConnectionRegistry> instance([] { instance.renew(); });
  [[maybe_unused]] static const int at_exit =
      std::atexit([] { ignore_errors([] { instance.get().disconnect_all(); }); });
  return instance.get();
}
}  // namespace process

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
