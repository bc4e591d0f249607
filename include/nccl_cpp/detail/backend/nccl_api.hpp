#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/backend/library.hpp"

// The NCCL functions that the library calls, as X(name, result, parameters...). Those that every
// release of the header's major version has are CORE; any other may be missing from the library.
// They are spelled out because the header may be older than the library; for the same reason
// `void*` stands for its newer structs and handles, and `int` for its newer enums.

// clang-format off
#define NCCL_CPP_DETAIL_COMMON(X, Count) \
  X(ncclGetErrorString, const char*, ncclResult_t) \
  X(ncclGetUniqueId, ncclResult_t, ncclUniqueId*) \
  X(ncclCommInitRank, ncclResult_t, ncclComm_t*, int, ncclUniqueId, int) \
  X(ncclCommUserRank, ncclResult_t, ncclComm_t, int*) \
  X(ncclCommCount, ncclResult_t, ncclComm_t, int*) \
  X(ncclCommCuDevice, ncclResult_t, ncclComm_t, int*) \
  X(ncclAllReduce, ncclResult_t, const void*, void*, Count, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) \
  X(ncclReduce, ncclResult_t, const void*, void*, Count, ncclDataType_t, ncclRedOp_t, int, ncclComm_t, cudaStream_t) \
  X(ncclReduceScatter, ncclResult_t, const void*, void*, Count, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) \
  X(ncclBcast, ncclResult_t, void*, Count, ncclDataType_t, int, ncclComm_t, cudaStream_t)

#if NCCL_CPP_HAS_GROUPS
#define NCCL_CPP_DETAIL_CORE(X) \
  NCCL_CPP_DETAIL_COMMON(X, std::size_t) \
  X(ncclCommDestroy, ncclResult_t, ncclComm_t) \
  X(ncclGroupStart, ncclResult_t, void) \
  X(ncclGroupEnd, ncclResult_t, void) \
  X(ncclAllGather, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclComm_t, cudaStream_t)
#define NCCL_CPP_DETAIL_OPTIONAL(X) \
  X(ncclGetVersion, ncclResult_t, int*) \
  X(ncclGetLastError, const char*, ncclComm_t) \
  X(ncclCommInitRankConfig, ncclResult_t, ncclComm_t*, int, ncclUniqueId, int, ::nccl_cpp::detail::NcclConfig*) \
  X(ncclCommGetAsyncError, ncclResult_t, ncclComm_t, ncclResult_t*) \
  X(ncclCommAbort, ncclResult_t, ncclComm_t) \
  X(ncclCommRevoke, ncclResult_t, ncclComm_t, int) \
  X(ncclCommSplit, ncclResult_t, ncclComm_t, int, int, ncclComm_t*, ::nccl_cpp::detail::NcclConfig*) \
  X(ncclCommShrink, ncclResult_t, ncclComm_t, int*, int, ncclComm_t*, ::nccl_cpp::detail::NcclConfig*, int) \
  X(ncclCommGetUniqueId, ncclResult_t, ncclComm_t, ncclUniqueId*) \
  X(ncclCommGrow, ncclResult_t, ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ::nccl_cpp::detail::NcclConfig*) \
  X(ncclBroadcast, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) \
  X(ncclGather, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) \
  X(ncclScatter, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) \
  X(ncclAlltoAll, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclComm_t, cudaStream_t) \
  X(ncclCommInitRankScalable, ncclResult_t, ncclComm_t*, int, int, int, ncclUniqueId*, ::nccl_cpp::detail::NcclConfig*) \
  X(ncclRedOpCreatePreMulSum, ncclResult_t, ncclRedOp_t*, void*, ncclDataType_t, int, ncclComm_t) \
  X(ncclRedOpDestroy, ncclResult_t, ncclRedOp_t, ncclComm_t) \
  X(ncclMemAlloc, ncclResult_t, void**, std::size_t) \
  X(ncclMemFree, ncclResult_t, void*) \
  X(ncclCommRegister, ncclResult_t, ncclComm_t, void*, std::size_t, void**) \
  X(ncclCommDeregister, ncclResult_t, ncclComm_t, void*) \
  X(ncclCommWindowRegister, ncclResult_t, ncclComm_t, void*, std::size_t, void**, int) \
  X(ncclCommWindowDeregister, ncclResult_t, ncclComm_t, void*) \
  X(ncclGetPeerDevicePointer, ncclResult_t, void*, std::size_t, int, void**) \
  X(ncclPutSignal, ncclResult_t, const void*, std::size_t, ncclDataType_t, int, void*, std::size_t, int, int, unsigned, ncclComm_t, cudaStream_t) \
  X(ncclSignal, ncclResult_t, int, int, int, unsigned, ncclComm_t, cudaStream_t) \
  X(ncclWaitSignal, ncclResult_t, int, void*, ncclComm_t, cudaStream_t) \
  X(ncclCommQueryProperties, ncclResult_t, ncclComm_t, void*) \
  X(ncclDevCommCreate, ncclResult_t, ncclComm_t, const void*, void*) \
  X(ncclDevCommDestroy, ncclResult_t, ncclComm_t, const void*) \
  X(ncclCommSuspend, ncclResult_t, ncclComm_t, int) \
  X(ncclCommResume, ncclResult_t, ncclComm_t) \
  X(ncclCommMemStats, ncclResult_t, ncclComm_t, int, std::uint64_t*) \
  X(ncclGroupSimulateEnd, ncclResult_t, void*) \
  X(ncclSetEncryption, ncclResult_t, const void*) \
  X(ncclParamGetParameter, ncclResult_t, const char*, const char**, int*) \
  X(ncclParamGetAllParameterKeys, ncclResult_t, const char***, int*) \
  X(ncclAllReduceConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t, const void*) \
  X(ncclReduceConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclRedOp_t, int, ncclComm_t, cudaStream_t, const void*) \
  X(ncclReduceScatterConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t, const void*) \
  X(ncclBroadcastConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t, const void*) \
  X(ncclAllGatherConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclComm_t, cudaStream_t, const void*) \
  X(ncclGatherConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t, const void*) \
  X(ncclScatterConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t, const void*) \
  X(ncclAlltoAllConfig, ncclResult_t, const void*, void*, std::size_t, ncclDataType_t, ncclComm_t, cudaStream_t, const void*) \
  X(ncclSend, ncclResult_t, const void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) \
  X(ncclRecv, ncclResult_t, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)
#else
#define NCCL_CPP_DETAIL_CORE(X) \
  NCCL_CPP_DETAIL_COMMON(X, int) \
  X(ncclCommDestroy, void, ncclComm_t) \
  X(ncclCommInitAll, ncclResult_t, ncclComm_t*, int, const int*) \
  X(ncclAllGather, ncclResult_t, const void*, int, ncclDataType_t, void*, ncclComm_t, cudaStream_t)
// Only to recognise NCCL 2.
#define NCCL_CPP_DETAIL_OPTIONAL(X) \
  X(ncclGetVersion, ncclResult_t, int*) \
  X(ncclGroupStart, ncclResult_t, void)
#endif
// clang-format on

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

#if NCCL_CPP_HAS_NON_BLOCKING
using NcclConfig = ncclConfig_t;
#else
struct NcclConfig {};
#endif

/// The addresses of those functions in one library; null where it has none.
struct NcclApi {
#define NCCL_CPP_DETAIL_MEMBER(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  NCCL_CPP_DETAIL_CORE(NCCL_CPP_DETAIL_MEMBER)
  NCCL_CPP_DETAIL_OPTIONAL(NCCL_CPP_DETAIL_MEMBER)
#undef NCCL_CPP_DETAIL_MEMBER

  /// Throws the `Fault` for a call of `what` that returned `result`.
  [[noreturn, gnu::cold, gnu::noinline]] NCCL_CPP_DETAIL_API void throw_error(
      const Library& library, ncclResult_t result, const char* what) const;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
