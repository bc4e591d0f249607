#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "nccl_cpp/event.hpp"
#include "nccl_cpp/stream_ref.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Says whether a stream synchronises with the legacy default stream, as a blocking one does.
enum class StreamKind : bool { non_blocking, blocking };

/// Owns a CUDA stream. You may destroy it while operations are queued or running on it: the
/// destructor does not block, and the stream is destroyed after them. Using an empty or moved-from
/// one throws `InvalidArgument`, and a failure of CUDA throws `Error`.
template <class B>
class Stream : public StreamRef {
  // As a base, `StreamRef` wins over `cudaStream_t` where a function has an overload for each.

  // Clang launches a kernel on a `void*`.
  template <class Handle>
  using IfHandle =
      std::enable_if_t<std::is_same_v<Handle, cudaStream_t> || std::is_same_v<Handle, void*>, int>;

 public:
  Stream() noexcept : StreamRef(detail::StreamState()) {}

  /// Creates a stream with `cudaStreamCreateWithPriority`. `where` is a device index or a
  /// communicator. As in CUDA, a lower `priority` is more urgent and is clamped to the device's
  /// range. It throws `InvalidArgument` for a bad device or an empty communicator.
  ///
  /// With `NCCL_MULTI_RANK_GPU_ENABLE=1` it also records an event on the stream, without which
  /// ranks that share a GPU can hang.
  explicit Stream(detail::Placement<B> where, int priority = 0,
                  StreamKind kind = StreamKind::non_blocking, CallSite site = CallSite::current())
      : StreamRef(where.create("Stream", site,
                               [&](detail::Backend& backend, const detail::Context&) {
                                 const unsigned flags = kind == StreamKind::blocking
                                                            ? cudaStreamDefault
                                                            : cudaStreamNonBlocking;
                                 return detail::StreamState{backend.create_stream(priority, flags),
                                                            &backend, where.device()};
                               })),
        owner_(detail::new_shared<detail::StreamOwner>(state_, where.runtime())) {}

  /// Takes ownership of a stream that was created on the device of `where`. It throws
  /// `InvalidArgument` for a null or default stream.
  static Stream adopt(cudaStream_t handle, detail::Placement<B> where,
                      CallSite site = CallSite::current()) {
    Stream stream;
    stream.state_ = where.create(
        "Stream::adopt", site, [&](detail::Backend& backend, const detail::Context& context) {
          const detail::StreamState state{handle, &backend, where.device()};
          if (handle == nullptr || state.is_default()) {
            context.refuse("a default stream cannot be owned; pass it as it is");
          }
          return state;
        });
    stream.owner_ = detail::new_shared<detail::StreamOwner>(stream.state_, where.runtime());
    return stream;
  }

  /// Does not compile, because a `Stream` has an owner already.
  template <class Other, class... Rest>
  static Stream adopt(const Stream<Other>&, const Rest&...) = delete;  // nccl_cpp: move the Stream

  Stream(const Stream&) = delete;             // nccl_cpp: a Stream has one owner; move it
  Stream& operator=(const Stream&) = delete;  // nccl_cpp: a Stream has one owner; move it
  Stream(Stream&& other) noexcept
      : StreamRef(std::exchange(other.state_, {})), owner_(std::move(other.owner_)) {}
  Stream& operator=(Stream&& other) noexcept {
    Stream old(std::move(other));
    std::swap(state_, old.state_);
    owner_.swap(old.owner_);
    return *this;
  }
  ~Stream() = default;

  explicit operator bool() const noexcept { return state_.handle != nullptr; }
  /// Returns -1 if the stream is empty.
  [[nodiscard]] int device() const noexcept { return state_.device; }
  /// Returns the handle to launch kernels on. It throws `InvalidArgument` if the stream is empty,
  /// because CUDA would take a null handle for the default stream.
  [[nodiscard]] cudaStream_t native_handle(CallSite site = CallSite::current()) const {
    checked("Stream::native_handle", site);
    return state_.handle;
  }

  /// Converts to `native_handle()`, so that you can pass the stream to a kernel launch or to any
  /// function that takes a `cudaStream_t`. A temporary does not convert.
  template <class Handle, IfHandle<Handle> = 0>
  operator Handle() const& {
    return native_handle();
  }
  template <class Handle, IfHandle<Handle> = 0>
  operator Handle() const&& = delete;  // nccl_cpp: the handle would outlive its Stream

  /// Blocks until all work on the stream has finished, by polling `cudaStreamQuery`. It watches the
  /// communicators that have work there and throws as `Communicator::wait` does. If there are none,
  /// it has no timeout.
  void synchronize(CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Stream::synchronize", site);
    detail::refuse_inside_group_or_capture(context);
    owner_->runtime.wait_for_stream(*state_.backend, device(), state_, context);
  }

  /// Makes later work on this stream wait for `event` with `cudaStreamWaitEvent`, and does not
  /// block the caller. Waits on this stream then also report the failure of an operation before the
  /// event. It throws `InvalidArgument` if an open `Group` holds a call for this stream.
  void wait_event(const Event<B>& event, CallSite site = CallSite::current()) const {
    const detail::Context context = checked("Stream::wait_event", site);
    detail::wait_event(state_, detail::Access::state(event), context);
  }

  /// Runs `function()` in stream order, in place of a kernel, and compiles only on `Host`. The next
  /// wait for this stream rethrows what the function throws. It throws `InvalidArgument` if an open
  /// `Group` holds a call for this stream.
  template <class Function>
  void enqueue(Function&& function, CallSite site = CallSite::current()) const {
    static_assert(
        std::is_same_v<B, Host>,
        "nccl_cpp: only a Host stream runs functions; launch a kernel on native_handle()");
    const detail::Context context = checked("Stream::enqueue", site);
    detail::refuse_to_overtake(context, state_.handle, device());
    if constexpr (std::is_same_v<B, Host>) {
      context.attempt([&] {
        static_cast<detail::CpuBackend*>(state_.backend)
            ->enqueue(state_.handle, std::forward<Function>(function));
      });
    }
  }

 private:
  friend struct detail::Access;
  template <class, class>
  friend class Buffer;
  friend struct detail::SpanCopy<B>;

  detail::Context checked(const char* name, CallSite site) const {
    const detail::Context context{name, site};
    if (!*this) context.refuse(detail::refusals::empty_stream);
    return context;
  }

  std::shared_ptr<detail::StreamOwner> owner_;
};

template <class B, class... Rest>
Stream(const Communicator<B>&, Rest...) -> Stream<B>;
template <class... Rest>
Stream(int, Rest...) -> Stream<Linked>;

NCCL_CPP_DETAIL_END_NAMESPACE
