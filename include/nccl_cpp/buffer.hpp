#pragma once

#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/boundary.hpp"
#include "nccl_cpp/detail/call/buffer_state.hpp"
#include "nccl_cpp/span.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Says whether a `Buffer`'s memory comes from `cudaMalloc` or from `ncclMemAlloc`. A `Window`
/// needs NCCL's allocator, and a `Registration` gains most from it.
enum class BufferKind : bool { cuda, nccl };

/// Owns uninitialised device memory for elements of a trivially copyable type.
///
/// You may destroy it while operations are queued or running: the memory is then freed after them,
/// and after any `Registration` or `Window` over it. Calls in a raw NCCL group do not count as
/// queued. The destructor does not wait for operations on a `Stream`, but it can block in
/// `cudaFree` behind those on a raw `cudaStream_t` that no wait has covered.
template <class T, class B>
class Buffer {
  static_assert(detail::is_movable<T> && !std::is_const_v<T>,
                "nccl_cpp: a Buffer's elements must be trivially copyable and not const");

 public:
  using value_type = T;
  using Backend = B;

  Buffer() noexcept = default;

  /// Allocates `count` elements, which may be 0, with `cudaMalloc`. `where` is a device index or a
  /// communicator. If memory is short, it first waits for the work that keeps destroyed buffers
  /// from being freed. It throws `InvalidArgument` for a bad device, an empty communicator or a
  /// size that overflows, and `Error` if the allocation fails.
  Buffer(std::size_t count, detail::Placement<B> where, CallSite site = CallSite::current())
      : Buffer(count, where, BufferKind::cuda, site) {}

  /// Allocates in the same way from the allocator that `kind` names. `BufferKind::nccl` throws
  /// `Unsupported` before NCCL 2.19.
  template <class Kind, std::enable_if_t<std::is_same_v<Kind, BufferKind>, int> = 0>
  Buffer(std::size_t count, detail::Placement<B> where, Kind kind,
         CallSite site = CallSite::current())
      : state_(where.create("Buffer", site, [&](detail::Backend& backend, detail::Context context) {
          if (count > detail::max_bytes / sizeof(T)) {
            context.refuse("the size of ", count, " elements of ", sizeof(T), " bytes overflows");
          }
          const int device = where.device();
          if (kind == BufferKind::nccl) backend.library().require(Feature::registration);
          void* data = count == 0 ? nullptr
                                  : where.runtime().allocate(backend, device, count * sizeof(T),
                                                             context, kind == BufferKind::nccl);
          return detail::BufferState{
              data, count, &backend, &where.runtime(), {context.rank, context.size, device}, kind};
        })) {}

  Buffer(const Buffer&) = delete;             // nccl_cpp: a Buffer has one owner; move it
  Buffer& operator=(const Buffer&) = delete;  // nccl_cpp: a Buffer has one owner; move it
  Buffer(Buffer&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer old(std::move(other));
    std::swap(state_, old.state_);
    return *this;
  }
  ~Buffer() {
    if (state_.data != nullptr)
      state_.runtime->release_memory(*state_.backend, device(), state_.data, bytes(),
                                     kind() == BufferKind::nccl);
  }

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
  /// sizes differ, during the capture of a `Graph`, or if an open `Group` holds a call on this
  /// memory. It throws the failure or `Timeout` of a communicator with work on the stream.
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
      state_.backend->clear(data(), bytes(), stream.handle);
    });
  }

 private:
  friend struct detail::Access;

  [[nodiscard]] std::size_t bytes() const noexcept { return size() * sizeof(T); }

  detail::BufferState state_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
