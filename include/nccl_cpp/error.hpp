#pragma once

#include <nccl.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "nccl_cpp/fwd.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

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

/// What `inject_fault` makes a `Host` rank do.
enum class HostFault : std::uint8_t {
  dies,    ///< The call throws `RankDied`. The others learn of it, and `reform` leaves it out.
  stalls,  ///< The call returns, but it and all later ones never start.
  fails,   ///< The call throws `Error`, as when NCCL fails.
};

NCCL_CPP_DETAIL_END_NAMESPACE

// The exceptions are outside the versioned namespace, so that one copy of the library can catch
// those of another. Their layout must therefore never change.
namespace nccl_cpp {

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

}  // namespace nccl_cpp
