#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <vector>

#include "nccl_cpp/detail/base/traits.hpp"
#include "nccl_cpp/detail/call/runtime.hpp"

// The part of a `Buffer` that does not depend on its backend type.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

struct BufferState {
  void* data = nullptr;
  std::size_t size = 0;
  Backend* backend = nullptr;
  const Runtime* runtime = nullptr;
  Membership place{-1, 0, -1};
  BufferKind kind{};

  [[nodiscard]] Context checked(const char* name, CallSite site) const {
    const Context context{name, site, place.rank, place.size};
    if (backend == nullptr) context.refuse(refusals::empty_buffer);
    return context;
  }

  /// Waits for the stream and then copies, because a copy that waited inside CUDA would have no
  /// deadline.
  void copy(void* to, const void* from, std::size_t bytes, const StreamState& stream,
            const Context& context) const {
    stream.check(*backend, place.device, context);
    runtime->wait_for_stream(*backend, place.device, stream, context);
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
NCCL_CPP_DETAIL_END_NAMESPACE
