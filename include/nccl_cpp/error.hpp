#pragma once

#include <nccl.h>

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace nccl_cpp {

/// A place in the caller's source. Every call that can throw takes one as a last, defaulted
/// argument; a function that wraps such a call can take one too and pass it on. The library keeps
/// `file`, which must therefore outlive the communicator.
struct CallSite {
  const char* file = "";
  int line = 0;

  static constexpr CallSite current(const char* file = __builtin_FILE(),
                                    int line = __builtin_LINE()) noexcept {
    return {file, line};
  }
};

/// The base of the library's errors.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  /// Its subclasses are made in the same way.
  explicit Error(const std::string& message, ncclResult_t nccl = ncclSuccess,
                 cudaError_t cuda = cudaSuccess)
      : std::runtime_error(message), nccl_(nccl), cuda_(cuda) {}

  /// What NCCL returned, or `ncclSuccess` if the error is not NCCL's.
  [[nodiscard]] ncclResult_t nccl_result() const noexcept { return nccl_; }
  /// What CUDA returned, or `cudaSuccess` if the error is not CUDA's.
  [[nodiscard]] cudaError_t cuda_result() const noexcept { return cuda_; }

 private:
  ncclResult_t nccl_;
  cudaError_t cuda_;
};

/// The call was refused. Nothing was launched.
class __attribute__((visibility("default"))) InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// The NCCL in use lacks what the call needs.
class __attribute__((visibility("default"))) Unsupported : public Error {
 public:
  using Error::Error;
};

/// `Options::timeout` passed, or is sure to. The communicator has failed.
class __attribute__((visibility("default"))) Timeout : public Error {
 public:
  using Error::Error;
};

/// The ranks made calls that do not go together. The communicator has failed.
class __attribute__((visibility("default"))) Mismatch : public Error {
 public:
  using Error::Error;
};

/// Ends the rank of a `Host` test that `inject_fault` has killed. It is no `Error`, so that the
/// rank's recovery code does not run, and `run_ranks` does not rethrow it.
class __attribute__((visibility("default"))) RankDied : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

inline void append(std::string& text, const char* part) { text += part; }
inline void append(std::string& text, const std::string& part) { text += part; }
inline void append(std::string& text, CallSite site) {
  text += site.file + (':' + std::to_string(site.line));
}
template <class Number, std::enable_if_t<std::is_integral_v<Number>, int> = 0>
void append(std::string& text, Number part) {
  text += std::to_string(part);
}

/// Joins the parts of a message without the cost of including <sstream>.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// What went wrong, without who asked. Backends throw it; a `Context` makes it a public error.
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
};

/// Who asked: the part of a message that every error has.
struct Context {
  const char* name;
  CallSite site;
  int rank = -1;
  int size = 0;

  /// For a slow path. Made member by member, because GCC keeps in memory, on the fast path too,
  /// any struct that is copied whole.
  [[nodiscard]] Context copy() const noexcept { return {name, {site.file, site.line}, rank, size}; }

  [[nodiscard]] std::string describe(const std::string& what) const {
    const std::string who = rank < 0 ? "" : concat(" on rank ", rank, " of ", size);
    return concat(name, who, " (", site, "): ", what);
  }

  [[noreturn, gnu::cold, gnu::noinline]] void raise(const Fault& fault) const {
    const std::string message = describe(fault.text);
    switch (fault.kind) {
      case Fault::Kind::invalid_argument: throw InvalidArgument(message, fault.nccl, fault.cuda);
      case Fault::Kind::unsupported: throw Unsupported(message, fault.nccl, fault.cuda);
      case Fault::Kind::timeout: throw Timeout(message, fault.nccl, fault.cuda);
      case Fault::Kind::mismatch: throw Mismatch(message, fault.nccl, fault.cuda);
      case Fault::Kind::death: throw RankDied(message);
      case Fault::Kind::error: break;
    }
    throw Error(message, fault.nccl, fault.cuda);
  }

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
  /// Takes copies, so that a check costs one branch and its operands can stay in registers.
  // NOLINTBEGIN(performance-unnecessary-value-param)
  template <class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_out_of_line(Context context,
                                                                        Parts... parts) {
    context.raise({Fault::Kind::invalid_argument, concat(parts...)});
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
}  // namespace nccl_cpp
