#pragma once

#include <cstddef>
#include <cstring>
#include <string>

#include "nccl_cpp/detail/backend/cuda_backend.hpp"
#include "nccl_cpp/detail/backend/nccl_api.hpp"

namespace nccl_cpp::detail {

/// What the seam does in the same way on NCCL 1 and 2.
class NcclCommon : public CudaBackend {
 public:
  explicit NcclCommon(const NcclApi& functions)
      : CudaBackend(functions.identify()), api(functions) {}

  ncclUniqueId unique_id() override {
    ncclUniqueId id{};
    check(api.ncclGetUniqueId(&id), "ncclGetUniqueId");
    return id;
  }

  Membership membership(ncclComm_t comm) override {
    Membership result;
    check(api.ncclCommUserRank(comm, &result.rank), "ncclCommUserRank");
    check(api.ncclCommCount(comm, &result.size), "ncclCommCount");
    check(api.ncclCommCuDevice(comm, &result.device), "ncclCommCuDevice");
    return result;
  }

  void admit(const Call& call) override { library().require_for(call); }

 protected:
  Progress check(ncclResult_t result, const char* what) const {
    constexpr int in_progress = 7;  // ncclInProgress. In NCCL 1 that value is an error.
    if (result == ncclSuccess) return Progress::done;
    if (features::groups && static_cast<int>(result) == in_progress) return Progress::pending;
    fail(result, what);
  }

  /// The first step of a two-buffer broadcast made of `ncclBcast`, which has one. Only the root
  /// has an input.
  static void copy_at_root(const void* in, void* out, std::size_t bytes, cudaStream_t stream) {
    if (in != nullptr && in != out) copy_async(out, in, bytes, stream);
  }

  const NcclApi api;

 private:
  [[noreturn, gnu::cold, gnu::noinline]] void fail(ncclResult_t result, const char* what) const {
    std::string text = concat(what, " failed: ", api.ncclGetErrorString(result));
#if NCCL_CPP_HAS_GROUPS
    // One unlocked buffer of 1024 bytes for the whole process, never cleared: only a hint.
    const char* last = library().has(Feature::last_error) ? api.ncclGetLastError(nullptr) : "";
    const std::string warning(last, strnlen(last, 1024));
    if (!warning.empty()) text += concat(" [NCCL's last warning: ", warning, "]");
#endif
    const bool refused = result == ncclInvalidArgument;
    throw Fault{refused ? Fault::Kind::invalid_argument : Fault::Kind::error, text, result};
  }
};

}  // namespace nccl_cpp::detail
