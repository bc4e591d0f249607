#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

#include "nccl_cpp/detail/base/text.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// An error without its call site. Backends throw it, and a `Context` turns it into a public error.
struct __attribute__((visibility("default"))) Fault {
  enum class Kind : std::uint8_t { error, invalid_argument, unsupported, timeout, mismatch, death };

  Kind kind = Kind::error;
  std::string text;
  ncclResult_t nccl = ncclSuccess;
  cudaError_t cuda = cudaSuccess;

  /// A refused call leaves its communicator usable; any other fault does not.
  [[nodiscard]] bool is_refusal() const noexcept {
    return kind == Kind::invalid_argument || kind == Kind::unsupported;
  }

  /// Whether NCCL gives this code when the process at the other end of a connection ends.
  [[nodiscard]] bool may_be_lost_peer() const noexcept {
    constexpr int remote_error = 6;  // `ncclRemoteError`, which was a system error before 2.13.
    return nccl == ncclSystemError || static_cast<int>(nccl) == remote_error;
  }

  /// Adds to the first line of the text, after a semicolon, unless the text says that already.
  NCCL_CPP_DETAIL_API void add_clause(const std::string& clause);
};

/// The call that is being made: its name, site and rank, with which every message begins.
struct Context {
  const char* name;
  CallSite site;
  int rank = -1;
  int size = 0;

  /// Makes a copy for a slow path. It copies member by member, because GCC keeps any struct that is
  /// copied whole in memory, on the fast path too.
  [[nodiscard]] Context copy() const noexcept { return {name, {site.file, site.line}, rank, size}; }

  [[nodiscard]] NCCL_CPP_DETAIL_API std::string describe(const std::string& what) const;

  /// Throws the public error that goes with `fault`.
  [[noreturn, gnu::cold, gnu::noinline]] NCCL_CPP_DETAIL_API void raise(const Fault& fault) const;

  /// Throws `InvalidArgument`.
  template <class... Parts>
  [[noreturn]] void refuse(Parts... parts) const {
    refuse_out_of_line(copy(), std::move(parts)...);
  }

  /// Runs backend code and reports its `Fault` as this call's error.
  template <class Action>
  decltype(auto) attempt(Action&& action) const {
    try {
      return std::forward<Action>(action)();
    } catch (const Fault& fault) {
      raise(fault);
    }
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] NCCL_CPP_DETAIL_API void raise_refusal(
      TextParts parts) const;

  /// Takes copies, so that a check costs one branch and its operands can stay in registers.
  // NOLINTBEGIN(performance-unnecessary-value-param)
  template <class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_out_of_line(Context context,
                                                                        Parts... parts) {
    context.raise_refusal({parts...});
  }
  // NOLINTEND(performance-unnecessary-value-param)
};

inline void warn(const char* text) noexcept { std::fprintf(stderr, "nccl_cpp: %s\n", text); }
inline void warn(const Context& context, const std::string& what) {
  warn(context.describe(what).c_str());
}

/// Runs clean-up whose failure nobody could act on, such as a free after CUDA has shut down.
template <class Action>
void ignore_errors(Action&& action) noexcept {
  try {
    std::forward<Action>(action)();
  } catch (...) {
    return;
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE

#if NCCL_CPP_DETAIL_HEADER_ONLY
#include "nccl_cpp/detail/base/raise.hpp"
#endif
