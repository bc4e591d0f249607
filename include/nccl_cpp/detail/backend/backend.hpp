#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/backend/library.hpp"
#include "nccl_cpp/detail/base/deadline.hpp"
#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/diagnostics.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Whether a communicator is still working in the background, as a non-blocking one does.
enum class Progress : bool { done, pending };

struct Membership {
  int rank = 0;
  int size = 0;
  int device = 0;
};

/// Gives NCCL's id a class name. An `optional` of a struct without one crashes nvcc 13.0.
struct NamedId : ncclUniqueId {
  NamedId(const ncclUniqueId& id = {}) noexcept : ncclUniqueId(id) {}
};

using MaybeId = std::optional<NamedId>;

enum class ChildKind : std::uint8_t { split, shrink, grow };

struct ChildArgs;
struct InitArgs;
struct NcclApi;
struct PendingInit;
struct ResourceOp;

/// What a backend knows of an address.
struct Memory {
  bool is_usable = true;   // A kernel can reach it.
  int device = -1;         // Its device, if it belongs to one.
  std::uintptr_t end = 0;  // The end of its allocation, if that is known.
  /// It is mapped with CUDA's virtual memory API, as `ncclMemAlloc` does, so a capture registers
  /// it.
  bool is_mapped = false;
};

/// What a thread has selected.
struct SavedDevice {
  int device = 0;
  bool has_context = true;  // If not, CUDA only presumes the device, and has yet to touch it.
};

/// The backend interface: only an implementation of this calls NCCL or CUDA. Every function may
/// throw `Fault`. Memory, streams and events belong to the current device.
class Backend {
 public:
  explicit Backend(Library library) : library_(std::move(library)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] const Library& library() const noexcept { return library_; }

  /// NCCL 2's functions, which the fast path calls without a virtual call. Null for other backends.
  [[nodiscard]] const NcclApi* nccl2_api() const noexcept { return nccl2_api_; }

  /// Returns a positive count. Having no GPU is a fault.
  virtual int device_count() = 0;
  virtual bool has_device(int device) = 0;
  /// Names the GPU behind a device index, in the same way for every process on this machine. It
  /// makes no context.
  virtual std::string gpu_id(int device) = 0;
  virtual int current_device() = 0;
  virtual void select_device(int device) = 0;
  /// The two halves of a `DeviceGuard`. Only a backend that has contexts needs to override them.
  virtual SavedDevice save_device() { return {current_device()}; }
  virtual void restore_device(SavedDevice saved) {
    // Asks again, because some NCCL calls leave another device selected.
    if (current_device() != saved.device) select_device(saved.device);
  }
  /// Selects a device on a thread of the library's, whose calls must disturb no graph capture.
  virtual void init_helper_thread(int device) = 0;
  /// Blocks until all work on the current device is done.
  virtual void await_device() = 0;

  virtual void* allocate(std::size_t bytes) = 0;
  /// This is safe under running work, but may block until the device and its peers are idle.
  virtual void deallocate(void* memory) = 0;
  /// Comes before a free that is not stream-ordered. A simulator waits here for what CUDA's free
  /// would wait for, until `must_stop()`.
  virtual void simulate_free_wait(const void* memory, FunctionRef<bool()> must_stop) = 0;
  /// Page-locked host memory, which every device can reach.
  virtual void* allocate_pinned(std::size_t bytes) = 0;
  /// This may block until every device is idle.
  virtual void deallocate_pinned(void* memory) = 0;
  /// Allocates from the pool of the stream's device, in the order of `stream`.
  virtual void* allocate_async(std::size_t bytes, cudaStream_t stream) = 0;
  virtual void deallocate_async(void* memory, cudaStream_t stream) = 0;
  /// Lets the kernels of `peer` reach the pool of `device`, if the two can be peers at all.
  virtual void share_pool(int device, int peer) = 0;
  virtual Memory locate(const void* address) = 0;
  /// Copies in either direction through a stream that is idle, and returns when done.
  virtual void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) = 0;
  /// Enqueues a copy within the current device.
  virtual void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream) = 0;
  /// The same for `rows` rows of `width` bytes. Neither pitch is below the width.
  virtual void copy_rows_async(void* to, std::size_t to_pitch, const void* from,
                               std::size_t from_pitch, std::size_t width, std::size_t rows,
                               cudaStream_t stream) = 0;
  /// Enqueues the writing of `value` to each byte.
  virtual void fill(void* memory, int value, std::size_t bytes, cudaStream_t stream) = 0;

  virtual cudaStream_t create_stream(int priority, unsigned flags) = 0;
  virtual void destroy_stream(cudaStream_t stream) = 0;
  /// Returns the device of a stream that is not a default one, or -1 if that cannot be told.
  virtual int device_of(cudaStream_t stream) = 0;
  virtual bool is_capturing(cudaStream_t stream) noexcept = 0;
  /// Enqueues `function(argument)`, which runs on the CPU and holds the stream up meanwhile.
  virtual void launch_host_function(cudaStream_t stream, void (*function)(void*),
                                    void* argument) = 0;
  /// Answers at once and disturbs nothing, so any thread may ask.
  virtual bool stream_is_idle(cudaStream_t stream) noexcept = 0;
  /// One step of a wait. It returns false if the stream is still busy after a few milliseconds.
  virtual bool await_stream(cudaStream_t stream, const Waiting& waiting) = 0;

  virtual cudaEvent_t create_event(unsigned flags) = 0;
  virtual void destroy_event(cudaEvent_t event) = 0;
  virtual void record_event(cudaEvent_t event, cudaStream_t stream) = 0;
  virtual void order_after(cudaStream_t stream, cudaEvent_t event) = 0;
  virtual bool event_has_passed(cudaEvent_t event) = 0;
  virtual bool await_event(cudaEvent_t event, const Waiting& waiting) = 0;
  virtual Seconds time_between(cudaEvent_t start, cudaEvent_t end) = 0;

  virtual ncclUniqueId unique_id() = 0;
  virtual ncclUniqueId growth_id(ncclComm_t comm) = 0;
  virtual void create(const InitArgs& args, PendingInit& pending_init) = 0;
  virtual void create_child(ncclComm_t parent, const ChildArgs& child_args,
                            PendingInit& pending_init) = 0;
  /// Whether an abort of such a child or of its parent also ends the other's kernels.
  [[nodiscard]] virtual bool shares_abort_flag(ChildKind kind, const Options& parent) const = 0;
  [[nodiscard]] virtual bool is_non_blocking(const Options& options) const = 0;
  virtual Membership membership(ncclComm_t comm) = 0;
  /// Throws the communicator's asynchronous error.
  virtual Progress poll(ncclComm_t comm) = 0;
  virtual void destroy(ncclComm_t comm) = 0;
  /// With `Feature::interrupt`, an abort inside a group stops the communicator at once and frees it
  /// only at the group's end. That makes it safe while another thread is inside a call.
  virtual void abort(ncclComm_t comm) = 0;
  /// As `abort`, but the handle is left, to be shrunk or aborted.
  virtual void revoke(ncclComm_t comm) = 0;

  /// Tells the backend that the rank will make no more calls.
  virtual void note_return(ncclComm_t comm) = 0;
  /// One step of a wait that only a call on another rank can end.
  virtual void await_peers(const Waiting& waiting) = 0;
  /// Whether grouped calls that depend on each other are refused even outside checked mode.
  [[nodiscard]] virtual bool is_strict() const noexcept = 0;

  virtual void group_start() = 0;
  virtual Progress group_end() = 0;
  /// Refuses what this library cannot do. Every call passes it before `launch`.
  virtual void admit(const Call& call) = 0;
  virtual Progress launch(const Call& call) = 0;

  // Each of these is called only if the library has its feature. A backend that lacks one refuses.

  virtual void begin_capture(cudaStream_t stream) = 0;
  /// Returns an id that is equal for the streams of one capture, and 0 outside one.
  virtual std::uint64_t capture_of(cudaStream_t stream) noexcept = 0;
  /// Ends the capture even if it throws. Returns what was captured, if that is wanted.
  virtual void* end_capture(cudaStream_t stream, bool is_wanted) = 0;
  /// Uses up what was captured even if it throws. Returns a graph that is ready to launch, if one
  /// is wanted.
  virtual void* instantiate(void* captured, cudaStream_t stream, bool is_wanted) = 0;
  /// Tells the backend that a graph with calls of `comm` is about to be launched.
  virtual void note_graph_launch(ncclComm_t comm) = 0;
  virtual void launch_graph(void* graph, cudaStream_t stream) = 0;
  /// This is safe while launches of the graph are running.
  virtual void destroy_graph(void* graph) = 0;
  virtual void* allocate_registrable(std::size_t bytes) = 0;
  virtual void deallocate_registrable(void* memory) = 0;
  /// Call this inside a group. The operation is done once the communicator is ready after the
  /// group's end.
  virtual void begin_resource_op(ncclComm_t comm, ResourceOp& resource) = 0;
  /// Releases the handle that an operation made. The device must be idle.
  virtual void release_resource(ncclComm_t comm, const ResourceOp& resource) = 0;
  virtual bool is_granted(void* window) = 0;
  virtual void* peer_address(void* window, int peer) = 0;
  virtual MemoryStats memory_stats(ncclComm_t comm) = 0;
  /// Fills an `ncclCommProperties_t`.
  virtual void query_properties(ncclComm_t comm, void* properties) = 0;
  /// Estimates how long the calls take, and launches nothing.
  virtual Seconds estimate(const std::vector<Call>& calls) = 0;
  /// A null key turns encryption off.
  virtual void set_encryption(const char* key) = 0;
  virtual std::string parameter(const std::string& name) = 0;
  virtual std::vector<std::string> parameter_names() = 0;

 protected:
  void set_nccl2_api(const NcclApi& api) noexcept { nccl2_api_ = &api; }

 private:
  Library library_;
  const NcclApi* nccl2_api_ = nullptr;
};

/// Launches a call in the terms that NCCL has for it. It is `noinline` because a flattened caller
/// would get a copy of the whole backend.
[[gnu::noinline]] inline Progress launch_lowered(Backend& backend, const Call& call) {
  return call.needs_lowering() ? backend.launch(call.lowered()) : backend.launch(call);
}

/// Maps a backend's public name to its one instance, through `static Backend& get()`.
template <class B>
struct BackendOf {
  static Backend& get() {
    static_assert(std::is_void_v<B>, "nccl_cpp: unknown backend (Host needs <nccl_cpp/host.hpp>)");
    std::abort();
  }
};

/// Gives a backend's instance, or throws a `Fault`.
using BackendGetter = Backend& (*)();

template <class B>
Backend& get_backend() {
  return BackendOf<B>::get();
}

template <class B>
Backend& backend_for(const Context& context) {
  return context.attempt(get_backend<B>);
}

/// A backend whose streams run functions on the CPU in place of kernels.
class CpuBackend : public Backend {
 public:
  using Backend::Backend;

  template <class Function>
  void enqueue(cudaStream_t stream, Function&& function) {
    // Shared, because std::function cannot hold a function that is move-only.
    auto shared = std::make_shared<std::decay_t<Function>>(std::forward<Function>(function));
    push(stream, [shared = std::move(shared)] { (*shared)(); });
  }

 protected:
  virtual void push(cudaStream_t stream, std::function<void()> task) = 0;
};

/// The class whose `enqueue` runs a function in place of a kernel; void for a backend on a GPU.
template <class B>
struct HostOf {
  using Type = void;
};

/// Whether NCCL has returned `ncclInvalidUsage`, as it does for two ranks on one GPU.
inline bool is_invalid_usage([[maybe_unused]] const Fault& fault) noexcept {
#ifdef NCCL_MAJOR
  return fault.nccl == ncclInvalidUsage;
#else
  return false;
#endif
}

/// Runs `action` inside a group of the backend, which is ended even if `action` throws.
template <class Action>
Progress grouped(Backend& backend, const Action& action) {
  backend.group_start();
  try {
    action();
  } catch (...) {
    ignore_errors([&] { backend.group_end(); });
    throw;
  }
  return backend.group_end();
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
