#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/boundary.hpp"
#include "nccl_cpp/detail/call/buffer_state.hpp"
#include "nccl_cpp/span.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Says where a `Buffer`'s memory comes from.
enum class BufferKind : std::uint8_t {
  cuda,    ///< Device memory from CUDA: from `cudaMalloc`, or from its memory pool.
  nccl,    ///< From `ncclMemAlloc`. A `Window` needs this, and a `Registration` gains most from it.
  pinned,  ///< From `cudaHostAlloc`: host memory that the kernels of the buffer's device can use.
};

/// Owns uninitialised device memory for elements of a trivially copyable type.
///
/// You may destroy it while operations are queued or running: the memory is then freed after them,
/// and after any `Registration` or `Window` over it. Calls in a raw NCCL group do not count as
/// queued. The destructor does not wait for operations on a `Stream`, but it can block in
/// `cudaFree` behind those on a raw `cudaStream_t` that no wait has covered. Memory is freed only
/// while no rank of the process has work. Once destroyed buffers hold more than 256 MiB, new ones
/// reuse their memory, after the earlier work of their device.
template <class T, class B>
class Buffer {
  static_assert(detail::is_movable<T> && !std::is_const_v<T>,
                "nccl_cpp: a Buffer's elements must be trivially copyable and not const");

 public:
  using value_type = T;
  using Backend = B;

  Buffer() noexcept = default;

  /// Allocates `count` elements, which may be 0, with `cudaMalloc`. `where` is a device index or a
  /// communicator. If destroyed buffers hold more than 256 MiB, it waits up to 2 s for the device's
  /// earlier work and reuses one. If memory is short, it waits for the work that keeps them from
  /// being freed. It throws `InvalidArgument` for a bad device, an empty communicator or a size
  /// that overflows, and `Error` if the allocation fails. The memory is from CUDA's pool instead
  /// once `cudaMalloc` is found to wait for kernels, or once a communicator has been made with
  /// `NCCL_CPP_MEMORY_POOL=1`.
  Buffer(std::size_t count, detail::Placement<B> where, CallSite site = CallSite::current())
      : Buffer(count, where, BufferKind::cuda, site) {}

  /// Allocates in the same way from the allocator that `kind` names. `BufferKind::nccl` throws
  /// `Unsupported` before NCCL 2.19.
  template <class Kind, std::enable_if_t<std::is_same_v<Kind, BufferKind>, int> = 0>
  Buffer(std::size_t count, detail::Placement<B> where, Kind kind,
         CallSite site = CallSite::current()) {
    where.create("Buffer", site, [&](detail::Backend& backend, const detail::Context& context) {
      if (kind == BufferKind::nccl) backend.library().require(Feature::registration);
      const detail::Allocator allocator{&backend, where.device(), memory_kind(kind)};
      const detail::Runtime& runtime = where.runtime();
      if (count != 0)
        owner_ = {runtime, allocator,
                  runtime.allocate(allocator, bytes_of(count, context), context)};
      state_ = {owner_.memory(),
                count,
                &backend,
                &runtime,
                {context.rank, context.size, allocator.device},
                kind};
    });
  }

  /// Allocates in the same way on the device of `comm`, which comes first as it does elsewhere.
  template <class Other>
  Buffer(const Communicator<Other>& comm, std::size_t count, BufferKind kind = BufferKind::cuda,
         CallSite site = CallSite::current())
      : Buffer(count, detail::Placement<B>(comm), kind, site) {}

  /// Allocates in the order of `stream` with `cudaMallocAsync`, on the stream's device, and frees
  /// there with `cudaFreeAsync`. Neither blocks. As in CUDA, work on another stream must be ordered
  /// after the allocation and before the buffer's destruction, and so must the end of another
  /// thread's `Group` that holds a call on it. The buffer keeps the `Stream` alive. It throws
  /// `InvalidArgument` during the capture of a `Graph`, and `Unsupported` before CUDA 11.2.
  template <class Other>
  Buffer(std::size_t count, const Stream<Other>& stream, CallSite site = CallSite::current()) {
    static_assert(std::is_same_v<Other, B>, "nccl_cpp: the stream belongs to another backend");
    const detail::Context context = stream.checked("Buffer", site);
    allocate_on(detail::Access::state(stream), stream.owner_->runtime, stream.owner_, count,
                context);
  }

  /// Allocates in the same way on a `cudaStream_t` or a `StreamRef`, which must outlive the buffer.
  /// A default stream is that of the current device. A literal 0 is device 0, not a stream.
  template <class Handle,
            std::enable_if_t<
                std::is_same_v<Handle, cudaStream_t> || std::is_same_v<Handle, StreamRef>, int> = 0>
  Buffer(std::size_t count, Handle stream, CallSite site = CallSite::current(),
         detail::NullStream null = detail::null_stream) {
    const detail::Context context{"Buffer", site};
    detail::Backend& backend = detail::backend_for<B>(context);
    const detail::StreamState given = detail::StreamOn<B>(stream, null);
    given.check(backend, given.device, context);
    const int device = context.attempt([&] {
      if (given.backend != nullptr) return given.device;
      return given.is_default() ? backend.current_device() : backend.device_of(given.handle);
    });
    if (device < 0) context.refuse("the stream's device cannot be found");
    allocate_on({given.handle, &backend, device}, detail::runtime_table(), nullptr, count, context);
  }

  Buffer(const Buffer&) = delete;             // nccl_cpp: a Buffer has one owner; move it
  Buffer& operator=(const Buffer&) = delete;  // nccl_cpp: a Buffer has one owner; move it
  Buffer(Buffer&& other) noexcept
      : state_(std::exchange(other.state_, {})), owner_(std::move(other.owner_)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer old(std::move(other));
    std::swap(state_, old.state_);
    std::swap(owner_, old.owner_);
    return *this;
  }
  ~Buffer() = default;

  /// Returns false if the buffer is default-constructed or moved-from. One of 0 elements is true.
  explicit operator bool() const noexcept { return state_.backend != nullptr; }
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(state_.data); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(state_.data); }
  [[nodiscard]] std::size_t size() const noexcept { return state_.size; }
  [[nodiscard]] int device() const noexcept { return state_.place.device; }
  [[nodiscard]] BufferKind kind() const noexcept { return state_.kind; }

  /// Returns a view of `count` elements from `offset` on, and throws `InvalidArgument` if they do
  /// not lie inside the buffer.
  [[nodiscard]] Span<T> subspan(std::size_t offset, std::size_t count,
                                CallSite site = CallSite::current()) {
    return Span<T>(*this, site).subspan(offset, count, site);
  }
  [[nodiscard]] Span<const T> subspan(std::size_t offset, std::size_t count,
                                      CallSite site = CallSite::current()) const {
    return const_cast<Buffer&>(*this).subspan(offset, count, site);
  }

  /// Waits for the work on `stream`, and then fills the buffer from a contiguous host range with
  /// `cudaMemcpyAsync`. It blocks until the copy is complete. It throws `InvalidArgument` if the
  /// sizes differ, if the range tells that it is not contiguous, during the capture of a `Graph`,
  /// or if an open `Group` holds a call on this memory. It throws the failure or `Timeout` of a
  /// communicator with work on the stream.
  template <class Range = std::initializer_list<T>>
  void copy_from(const Range& host, detail::StreamOn<B> stream,
                 CallSite site = CallSite::current()) {
    state_.copy_from<T>(host, stream, site);
  }

  /// Waits for the work on `stream`, and then copies the buffer to the host with `cudaMemcpyAsync`.
  /// It throws `InvalidArgument` inside a `Group` or the capture of a `Graph`, and the failure or
  /// `Timeout` of a communicator with work on the stream.
  [[nodiscard]] std::vector<T> to_vector(detail::StreamOn<B> stream,
                                         CallSite site = CallSite::current()) const {
    return state_.to_vector<T>(stream, site);
  }

  /// Enqueues a `cudaMemsetAsync` that zeroes the buffer. It throws `InvalidArgument` if an open
  /// `Group` holds a call on this memory, which it would overtake.
  void clear(detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
    const detail::Context context = state_.checked("clear", site);
    stream.check(*state_.backend, device(), context);
    detail::refuse_to_overtake(context, data(), bytes());
    if (bytes() == 0) return;
    context.attempt([&] {
      const detail::DeviceGuard guard(*state_.backend, device());
      state_.backend->fill(data(), 0, bytes(), stream.handle);
    });
  }

 private:
  friend struct detail::Access;

  [[nodiscard]] std::size_t bytes() const noexcept { return size() * sizeof(T); }

  static std::size_t bytes_of(std::size_t count, const detail::Context& context) {
    if (count > detail::max_bytes / sizeof(T))
      context.refuse("the size of ", count, " elements of ", sizeof(T), " bytes overflows");
    return count * sizeof(T);
  }

  static detail::MemoryKind memory_kind(BufferKind kind) noexcept {
    if (kind == BufferKind::nccl) return detail::MemoryKind::registrable;
    return kind == BufferKind::pinned ? detail::MemoryKind::pinned : detail::MemoryKind::device;
  }

  void allocate_on(const detail::StreamState& stream, const detail::Runtime& runtime,
                   std::shared_ptr<void> stream_owner, std::size_t count,
                   const detail::Context& context) {
    const detail::Allocator allocator{stream.backend, stream.device, detail::MemoryKind::pool};
    if (count != 0) {
      owner_ = {
          runtime, allocator,
          runtime.allocate_on_stream(allocator, bytes_of(count, context), stream.handle, context),
          stream.handle, std::move(stream_owner)};
    }
    state_ = {owner_.memory(), count, stream.backend, &runtime, {-1, 0, stream.device}, {}, true};
  }

  detail::BufferState state_;
  detail::BlockOwner owner_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
