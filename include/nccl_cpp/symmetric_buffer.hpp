#pragma once

#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include "nccl_cpp/buffer.hpp"
#include "nccl_cpp/detail/call/symmetric_flag.hpp"
#include "nccl_cpp/window.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Owns uninitialised device memory from `ncclMemAlloc` and a symmetric `Window` over it, on which
/// NCCL can use its faster collectives. Any operation takes it as it takes a `Buffer`. Where NCCL
/// makes no window, as before 2.28, it is an ordinary `Buffer` on all ranks.
///
/// The ranks of a collective must all pass the same `SymmetricBuffer`, or the same offset in it.
/// Both ends of a transfer must be in one, or neither. It may be destroyed as a `Buffer` and a
/// `Window` may, and its memory outlives the communicator. While only some ranks have destroyed
/// one, new ones are ordinary memory.
template <class T, class B>
class SymmetricBuffer {
 public:
  using value_type = T;
  using Backend = B;

  SymmetricBuffer() noexcept = default;
  SymmetricBuffer(const SymmetricBuffer&) = delete;  // nccl_cpp: it has one owner; move it
  SymmetricBuffer& operator=(const SymmetricBuffer&) = delete;  // nccl_cpp: move it
  SymmetricBuffer(SymmetricBuffer&&) noexcept = default;
  SymmetricBuffer& operator=(SymmetricBuffer&&) noexcept = default;

  /// Allocates `count` elements, which may be 0, and blocks until all ranks have done so, also
  /// where there are no windows. All ranks must pass the same count and element type, or all of
  /// them throw `InvalidArgument`.
  ///
  /// It also throws that for an empty communicator or a size that overflows, and inside a `Group`
  /// or the capture of a `Graph`. It throws `Error` if the allocation fails. That fails the
  /// communicator if the memory was for a window, as does a `Timeout` or an error of NCCL's.
  SymmetricBuffer(std::size_t count, const Communicator<B>& comm,
                  CallSite site = CallSite::current())
      : SymmetricBuffer(
            std::move(allocate(count, detail::only(comm), {"SymmetricBuffer", site}).front())) {}

  /// Makes a buffer for each of `comms`, for one thread that drives several ranks. It throws as the
  /// constructor does, and `InvalidArgument` unless the ranks are of one communicator.
  static std::vector<SymmetricBuffer> for_ranks(std::size_t count,
                                                const std::vector<Communicator<B>>& comms,
                                                CallSite site = CallSite::current()) {
    return allocate(count, comms, {"SymmetricBuffer::for_ranks", site});
  }

  /// Returns false if the buffer is default-constructed or moved-from. One of 0 elements is true.
  explicit operator bool() const noexcept { return static_cast<bool>(memory_); }

  /// Returns whether the memory is in a symmetric window. The answer is the same on all ranks, and
  /// is false for 0 elements.
  [[nodiscard]] bool is_symmetric() const noexcept { return window_.is_granted(); }
  /// Returns the window, for `put` and for your kernels. It is empty unless `is_symmetric()`.
  [[nodiscard]] const Window<T, B>& window() const noexcept { return window_; }

  [[nodiscard]] T* data() noexcept { return memory_.data(); }
  [[nodiscard]] const T* data() const noexcept { return memory_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return memory_.size(); }
  [[nodiscard]] int device() const noexcept { return memory_.device(); }
  [[nodiscard]] BufferKind kind() const noexcept { return memory_.kind(); }

  /// Returns a view of some elements, as `Buffer::subspan` does.
  [[nodiscard]] Span<T> subspan(std::size_t offset, std::size_t count,
                                CallSite site = CallSite::current()) {
    return memory_.subspan(offset, count, site);
  }
  [[nodiscard]] Span<const T> subspan(std::size_t offset, std::size_t count,
                                      CallSite site = CallSite::current()) const {
    return memory_.subspan(offset, count, site);
  }

  /// Fills the buffer from the host, and blocks and throws as `Buffer::copy_from` does.
  template <class Range = std::initializer_list<T>>
  void copy_from(const Range& host, detail::StreamOn<B> stream,
                 CallSite site = CallSite::current()) {
    memory_.copy_from(host, stream, site);
  }
  /// Copies the buffer to the host, and blocks and throws as `Buffer::to_vector` does.
  [[nodiscard]] std::vector<T> to_vector(detail::StreamOn<B> stream,
                                         CallSite site = CallSite::current()) const {
    return memory_.to_vector(stream, site);
  }
  /// Enqueues the zeroing of the buffer, as `Buffer::clear` does.
  void clear(detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
    memory_.clear(stream, site);
  }

 private:
  template <class Communicators>
  static std::vector<SymmetricBuffer> allocate(std::size_t count, const Communicators& comms,
                                               const detail::Context& context) {
    const auto ranks = detail::ranks_of(comms, context);
    std::vector<SymmetricBuffer> buffers(ranks.size());
    const auto memory_of = [&](std::size_t i) -> auto& { return buffers[i].memory_; };
    const auto windows = detail::SymmetricFlag(true).allocate<T, B>(
        ranks, count, memory_of, detail::context_for(ranks, context));
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      if (windows.empty()) {
        buffers[i].memory_ = {count, detail::non_owning<B>(*ranks[i]), context.site};
      } else {
        buffers[i].window_ = detail::Access::make<Window<T, B>>(windows[i]);
      }
    }
    return buffers;
  }

  Buffer<T, B> memory_;
  Window<T, B> window_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
