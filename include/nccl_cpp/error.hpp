#pragma once

#include <nccl.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "nccl_cpp/declarations.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Names a place in the caller's source, for messages. Every call that can throw takes one as a
/// last, defaulted argument, and a function that wraps such a call can take one too and pass it on.
/// The library keeps `file`, which must therefore outlive the communicator.
struct CallSite {
  const char* file = "";
  int line = 0;

  static constexpr CallSite current(const char* file = __builtin_FILE(),
                                    int line = __builtin_LINE()) noexcept {
    return {file, line};
  }
};

NCCL_CPP_DETAIL_END_NAMESPACE

// The exceptions are outside the versioned namespace, so that one copy of the library can catch
// those of another. Their layout must therefore never change.
namespace nccl_cpp {

/// This is the base of the library's errors. It is itself thrown when NCCL or CUDA fails, or when a
/// rank aborts or is lost. If that happens in a launch or a wait, the communicator has failed. The
/// message names the call, its rank and its call site.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  /// Makes an error with NCCL's and CUDA's result codes. The subclasses inherit this constructor.
  explicit Error(const std::string& message, ncclResult_t nccl = ncclSuccess,
                 cudaError_t cuda = cudaSuccess)
      : std::runtime_error(message), nccl_(nccl), cuda_(cuda) {}

  /// Returns NCCL's result code, or `ncclSuccess` if the error is not NCCL's.
  [[nodiscard]] ncclResult_t nccl_result() const noexcept { return nccl_; }
  /// Returns CUDA's result code, or `cudaSuccess` if the error is not CUDA's.
  [[nodiscard]] cudaError_t cuda_result() const noexcept { return cuda_; }

 private:
  ncclResult_t nccl_;
  cudaError_t cuda_;
};

/// Reports a call that was refused for its arguments or for where it was made, such as a wait
/// inside a `Group`. Nothing was launched, and the communicator stays usable.
class __attribute__((visibility("default"))) InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// Reports that the NCCL in use lacks what the call needs. Nothing was launched, and the
/// communicator stays usable.
class __attribute__((visibility("default"))) Unsupported : public Error {
 public:
  using Error::Error;
};

/// Reports that `Options::timeout` has passed or is sure to, as in a deadlock on `Host`. The
/// communicator has failed.
class __attribute__((visibility("default"))) Timeout : public Error {
 public:
  using Error::Error;
};

/// Reports that the ranks made calls that do not go together, which checked mode and `Host` detect.
/// The communicator has failed.
class __attribute__((visibility("default"))) Mismatch : public Error {
 public:
  using Error::Error;
};

/// Ends the rank of a `Host` test that `inject_fault` has killed. It is not an `Error`, so the
/// rank's recovery code does not catch it, and `run_ranks` does not rethrow it.
class __attribute__((visibility("default"))) RankDied : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace nccl_cpp
