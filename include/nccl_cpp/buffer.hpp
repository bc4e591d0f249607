#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/refusals.hpp"
#include "nccl_cpp/detail/call/placement.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"
#include "nccl_cpp/linked.hpp"
#include "nccl_cpp/span.hpp"

namespace nccl_cpp {

/// Where a `Buffer`'s memory comes from. A `Window` needs NCCL's allocator, and a `Registration`
/// gains most from it.
enum class BufferKind : bool { cuda, nccl };

namespace detail {

/// The most bytes that one buffer can have.
inline constexpr std::size_t max_bytes = PTRDIFF_MAX;

/// Allocates on the current device, `device`. If memory is short, it first waits for the work
/// that keeps retired memory from being freed.
inline void* allocate(Backend& backend, int device, std::size_t bytes, const Context& context,
                      BufferKind kind = BufferKind::cuda) {
  const auto attempt = [&] {
    return kind == BufferKind::nccl ? backend.allocate_registrable(bytes) : backend.allocate(bytes);
  };
  Registry& registry = process::registry();
  std::vector<RankPtr> ranks;
  reclaim();
  try {
    return attempt();
  } catch (const Fault& fault) {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    // NCCL's allocator does not say why it failed.
    const bool may_be_short = fault.cuda == cudaErrorMemoryAllocation || kind == BufferKind::nccl;
    if (!may_be_short || !registry.has_deferred) throw;
    ranks = registry.ranks;
  }
  for (const RankPtr& rank : ranks) {
    if (rank->is_on(backend, device)) flush(rank, context);
  }
  reclaim(BlockingPolicy::may_block);
  return attempt();
}

struct BufferState {
  void* data = nullptr;
  std::size_t size = 0;
  Backend* backend = nullptr;
  Membership place{-1, 0, -1};
  BufferKind kind = BufferKind::cuda;

  [[nodiscard]] Context checked(const char* name, CallSite site) const {
    const Context context{name, site, place.rank, place.size};
    if (backend == nullptr) context.refuse(refusals::empty_buffer);
    return context;
  }

  /// Waits first: a copy that waited inside CUDA would have no deadline.
  void copy(void* to, const void* from, std::size_t bytes, const StreamState& stream,
            const Context& context) const {
    stream.check(*backend, place.device, context);
    wait_for_stream(*backend, place.device, stream, context);
    if (bytes == 0) return;
    context.attempt([&] {
      const DeviceGuard guard(*backend, place.device);
      backend->copy(to, from, bytes, stream.handle);
    });
  }

  template <class T, class Range>
  void copy_from(const Range& host, const StreamState& stream, CallSite site) const {
    static_assert(std::is_same_v<Plain<decltype(*std::data(host))>, T>,
                  "nccl_cpp: copy_from needs a range with the Buffer's element type");
    const Context context = checked("copy_from", site);
    if (static_cast<std::size_t>(std::size(host)) != size) {
      context.refuse("the source has ", std::size(host), " elements but the buffer has ", size);
    }
    if (std::data(host) == nullptr && size != 0) context.refuse("the source is null");
    refuse_to_overtake(context, data, size * sizeof(T));
    copy(data, std::data(host), size * sizeof(T), stream, context);
  }

  template <class T>
  [[nodiscard]] std::vector<T> to_vector(const StreamState& stream, CallSite site) const {
    const Context context = checked("to_vector", site);
    refuse_inside_group_or_capture(context);
    if constexpr (std::is_default_constructible_v<T> && !std::is_same_v<T, bool>) {
      std::vector<T> host(size);
      copy(host.data(), data, size * sizeof(T), stream, context);
      return host;
    } else {
      struct alignas(T) Raw {
        std::array<std::byte, sizeof(T)> bytes;
      };
      std::vector<Raw> raw(size);
      copy(raw.data(), data, size * sizeof(T), stream, context);
      const auto* first = reinterpret_cast<const T*>(raw.data());
      return std::vector<T>(first, first + size);
    }
  }
};

}  // namespace detail

/// Owns uninitialised device memory. If it dies under queued or running operations, it is freed
/// after them; calls in a raw NCCL group do not count as queued. If it is registered, it is freed
/// after its `Registration` or `Window`.
template <class T, class B = Linked>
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
          void* data = count == 0
                           ? nullptr
                           : detail::allocate(backend, device, count * sizeof(T), context, kind);
          return detail::BufferState{
              data, count, &backend, {context.rank, context.size, device}, kind};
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
      detail::defer_release(
          {state_.backend, device(), state_.data, nullptr, bytes(), kind() == BufferKind::nccl});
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

template <class T, class B>
inline constexpr bool detail::is_owner<Buffer<T, B>> = true;

}  // namespace nccl_cpp
