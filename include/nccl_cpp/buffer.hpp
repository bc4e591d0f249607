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

/// Where a `Buffer`'s memory comes from. A `Window` needs NCCL's allocator, and a `Registration`
/// gains most from it.
enum class BufferKind : bool { cuda, nccl };

/// Owns uninitialised device memory. If it dies under queued or running operations, it is freed
/// after them; calls in a raw NCCL group do not count as queued. If it is registered, it is freed
/// after its `Registration` or `Window`.
template <class T, class B>
class Buffer {
  static_assert(detail::is_movable<T> && !std::is_const_v<T>,
                "nccl_cpp: a Buffer's elements must be trivially copyable and not const");

 public:
  using value_type = T;
  using Backend = B;

  Buffer() noexcept = default;

  /// `where` is a device index or a communicator.
  Buffer(std::size_t count, detail::Placement<B> where, CallSite site = CallSite::current())
      : Buffer(count, where, BufferKind::cuda, site) {}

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

  /// False if default-constructed or moved-from; true for a buffer made with no elements.
  explicit operator bool() const noexcept { return state_.backend != nullptr; }
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(state_.data); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(state_.data); }
  [[nodiscard]] std::size_t size() const noexcept { return state_.size; }
  [[nodiscard]] int device() const noexcept { return state_.place.device; }
  [[nodiscard]] BufferKind kind() const noexcept { return state_.kind; }

  [[nodiscard]] Span<T> subspan(std::size_t offset, std::size_t count,
                                CallSite site = CallSite::current()) {
    return Span<T>(*this, site).subspan(offset, count, site);
  }
  [[nodiscard]] Span<const T> subspan(std::size_t offset, std::size_t count,
                                      CallSite site = CallSite::current()) const {
    return const_cast<Buffer&>(*this).subspan(offset, count, site);
  }

  /// Fills the buffer from a contiguous host range of the same size, after the work on `stream`.
  /// The copy is complete on return.
  template <class Range = std::initializer_list<T>>
  void copy_from(const Range& host, detail::StreamOn<B> stream,
                 CallSite site = CallSite::current()) {
    state_.copy_from<T>(host, stream, site);
  }

  /// Waits for the work on `stream` and reads the buffer. Throws if that work failed.
  [[nodiscard]] std::vector<T> to_vector(detail::StreamOn<B> stream,
                                         CallSite site = CallSite::current()) const {
    return state_.to_vector<T>(stream, site);
  }

  /// Enqueues the zeroing of all of its bytes.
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
