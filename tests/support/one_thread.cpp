#include "support/one_thread.hpp"

#include <ucontext.h>

#include <algorithm>
#include <exception>
#include <list>
#include <nccl_cpp/detail/backend/device_selection.hpp>

namespace {

class Fiber;
thread_local Fiber* running = nullptr;

/// One rank's body, on a stack of its own.
class Fiber {
 public:
  Fiber(const std::function<void(Comm&, Stream&)>& body, Comm& comm)
      : body_(body), comm_(comm), stream_(comm) {
    getcontext(&own_);
    own_.uc_stack.ss_sp = stack_.data();
    own_.uc_stack.ss_size = stack_.size();
    own_.uc_link = &caller_;
    makecontext(
        &own_, [] { running->run_body(); }, 0);
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = default;

  /// Runs the body up to its next `together`, or to its end.
  void resume() {
    if (has_ended_) return;
    const auto before = nc::detail::Access::state(comm_)->recorder.collectives();
    running = this;
    swapcontext(&caller_, &own_);
    running = nullptr;
    if (nc::detail::Access::state(comm_)->recorder.collectives() != before)
      fail(std::make_exception_ptr(std::logic_error("an operation is outside together()")));
  }

  /// Has the thread make `calls`, and returns once they are launched.
  void suspend(const std::function<void()>& calls) {
    calls_ = &calls;
    swapcontext(&own_, &caller_);
    if (error_) std::rethrow_exception(error_);
  }

  void make_calls() const {
    if (!has_ended_) (*calls_)();
  }

  /// A body that has not ended gets the error from its `together`.
  void fail(const std::exception_ptr& error) {
    if (!error_) error_ = error;
  }

  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] const std::exception_ptr& error() const { return error_; }

 private:
  void run_body() {
    try {
      body_(comm_, stream_);
    } catch (...) {
      fail(std::current_exception());
    }
    has_ended_ = true;
  }

  const std::function<void(Comm&, Stream&)>& body_;
  Comm& comm_;
  Stream stream_;
  std::vector<char> stack_ = std::vector<char>(std::size_t{1} << 20U);
  ucontext_t own_{};
  ucontext_t caller_{};
  const std::function<void()>* calls_ = nullptr;
  std::exception_ptr error_;
  bool has_ended_ = false;
};

/// Takes each rank to its next calls, and launches those. Returns whether there were any.
bool step(std::list<Fiber>& fibers, int device) {
  for (Fiber& fiber : fibers) {
    fiber.resume();
    if (fiber.error()) std::rethrow_exception(fiber.error());
    expect(tested_backend()->current_device() == device, "another device was left selected");
  }
  Group group;
  for (const Fiber& fiber : fibers) fiber.make_calls();
  group.end();
  return !std::all_of(fibers.begin(), fibers.end(), std::mem_fn(&Fiber::has_ended));
}

}  // namespace

void together(const std::function<void()>& calls) {
  running != nullptr ? running->suspend(calls) : calls();
}

void play_on_one_thread(const std::function<void(Comm&, Stream&)>& body,
                        const nc::Options& options) {
  const Ints devices = local_devices();
  // It is neither the default device nor the last of a group, if there are enough.
  const int selected = devices[devices.size() / 2];
  const nc::detail::DeviceGuard guard(*tested_backend(), selected);
  std::vector<Comm> comms = Comm::for_devices(devices, options);
  std::list<Fiber> fibers;
  for (Comm& comm : comms) fibers.emplace_back(body, comm);
  try {
    while (step(fibers, selected)) {
    }
  } catch (...) {
    for (Fiber& fiber : fibers) fiber.fail(std::current_exception());
    for (Fiber& fiber : fibers) fiber.resume();
    throw;
  }
}
