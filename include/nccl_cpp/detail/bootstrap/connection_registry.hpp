#pragma once

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/bootstrap/server.hpp"

namespace nccl_cpp::detail {

/// This process's hubs and links. An orderly exit takes leave through them; any other end of the
/// process fails its communicators.
class Presence {
 public:
  /// A hub at `address`, which stays open while the result lives: this process's, or else a new
  /// one. If there is none, `error` is the `errno`.
  std::shared_ptr<Hub> host(Address address, const std::string& token, int& error) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto closed = [](const std::weak_ptr<Hub>& hub) { return hub.expired(); };
    hubs_.erase(std::remove_if(hubs_.begin(), hubs_.end(), closed), hubs_.end());
    for (const std::weak_ptr<Hub>& weak : hubs_) {
      const std::shared_ptr<Hub> hub = weak.lock();
      if (hub && hub->token == token && hub->address.text() == address.text() && hub->pin())
        return pinned(hub);
    }
    Socket listener = Socket::listening(address);
    error = listener.error();
    if (!listener) return nullptr;
    const std::shared_ptr<Hub> hub = Hub::start(std::move(listener), address, token);
    hubs_.push_back(hub);
    return pinned(hub);
  }

  /// Has `leave` called at exit, unless `withdraw(owner)` comes first.
  void enter(const void* owner, std::function<void()> leave) {
    const std::lock_guard<std::mutex> lock(mutex_);
    leavers_[owner] = std::move(leave);
  }
  void withdraw(const void* owner) {
    const std::lock_guard<std::mutex> lock(mutex_);
    leavers_.erase(owner);
  }

  void take_leave() {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const auto& leaver : leavers_) leaver.second();
    for (const std::weak_ptr<Hub>& weak : hubs_) {
      if (const std::shared_ptr<Hub> hub = weak.lock()) hub->say_farewell();
    }
  }

 private:
  static std::shared_ptr<Hub> pinned(const std::shared_ptr<Hub>& hub) {
    return {hub.get(), [hub](Hub* /*same*/) { hub->unpin(); }};
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Hub>> hubs_;
  std::map<const void*, std::function<void()>> leavers_;
};

namespace process {
NCCL_CPP_DETAIL_SHARED inline Presence& presence() {
  static PerProcess<Presence> instance([] { instance.renew(); });
  [[maybe_unused]] static const int at_exit =
      std::atexit([] { quietly([] { instance.get().take_leave(); }); });
  return instance.get();
}
}  // namespace process

}  // namespace nccl_cpp::detail
