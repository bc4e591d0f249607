#pragma once

#include <cstddef>

#include "nccl_cpp/core/features.hpp"

namespace nccl_cpp::detail {

/// The NCCL functions that the library calls. One that the loaded release lacks is null.
struct NcclApi {
  using Result = ncclResult_t;
  using Count = std::size_t;
  using Reducing = Result (*)(const void*, void*, Count, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                              cudaStream_t);
  using Moving = Result (*)(const void*, void*, Count, ncclDataType_t, ncclComm_t, cudaStream_t);
  using Rooted = Result (*)(const void*, void*, Count, ncclDataType_t, int, ncclComm_t,
                            cudaStream_t);

  Version version;

  const char* (*get_error_string)(Result) = nullptr;
  const char* (*get_last_error)(ncclComm_t) = nullptr;
  Result (*get_unique_id)(ncclUniqueId*) = nullptr;
  Result (*init_rank)(ncclComm_t*, int, ncclUniqueId, int) = nullptr;
  Result (*user_rank)(ncclComm_t, int*) = nullptr;
  Result (*count)(ncclComm_t, int*) = nullptr;
  Result (*device)(ncclComm_t, int*) = nullptr;
  Result (*get_async_error)(ncclComm_t, Result*) = nullptr;
  Result (*destroy)(ncclComm_t) = nullptr;
  Result (*abort)(ncclComm_t) = nullptr;
  Result (*group_start)() = nullptr;
  Result (*group_end)() = nullptr;

  Reducing all_reduce = nullptr;
  Reducing reduce_scatter = nullptr;
  Result (*reduce)(const void*, void*, Count, ncclDataType_t, ncclRedOp_t, int, ncclComm_t,
                   cudaStream_t) = nullptr;
  Moving all_gather = nullptr;
  Moving all_to_all = nullptr;
  Rooted broadcast = nullptr;
  Rooted gather = nullptr;
  Rooted scatter = nullptr;
  Result (*send)(const void*, Count, ncclDataType_t, int, ncclComm_t, cudaStream_t) = nullptr;
  Result (*recv)(void*, Count, ncclDataType_t, int, ncclComm_t, cudaStream_t) = nullptr;
};

}  // namespace nccl_cpp::detail
