// A test double for the header of NCCL 1.3: no version macro, no groups, int counts, its own codes.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

// NOLINTBEGIN
extern "C" {

using ncclComm_t = struct ncclComm*;
struct ncclUniqueId {
  char internal[128];
};

enum ncclResult_t {
  ncclSuccess = 0,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclUnhandledCudaError = 1,
  ncclInvalidDevicePointer = 4,
  ncclInvalidRank = 5,
  ncclDeviceNotFound = 7,
  ncclInvalidArgument = 12,
  ncclInvalidType = 13,
  ncclInvalidOperation = 14,
};
enum ncclRedOp_t { ncclSum, ncclProd, ncclMax, ncclMin, nccl_NUM_OPS };
enum ncclDataType_t {
  ncclChar,
  ncclInt,
  ncclHalf,
  ncclFloat,
  ncclDouble,
  ncclInt64,
  ncclUint64,
  nccl_NUM_TYPES,
};

const char* ncclGetErrorString(ncclResult_t);
ncclResult_t ncclGetUniqueId(ncclUniqueId*);
ncclResult_t ncclCommInitRank(ncclComm_t*, int size, ncclUniqueId, int rank);
ncclResult_t ncclCommInitAll(ncclComm_t*, int size, const int* devices);
void ncclCommDestroy(ncclComm_t);
ncclResult_t ncclCommCount(ncclComm_t, int*);
ncclResult_t ncclCommCuDevice(ncclComm_t, int*);
ncclResult_t ncclCommUserRank(ncclComm_t, int*);

ncclResult_t ncclAllReduce(const void* in, void* out, int count, ncclDataType_t, ncclRedOp_t,
                           ncclComm_t, cudaStream_t);
ncclResult_t ncclReduce(const void* in, void* out, int count, ncclDataType_t, ncclRedOp_t, int root,
                        ncclComm_t, cudaStream_t);
ncclResult_t ncclReduceScatter(const void* in, void* out, int count, ncclDataType_t, ncclRedOp_t,
                               ncclComm_t, cudaStream_t);
ncclResult_t ncclBcast(void* data, int count, ncclDataType_t, int root, ncclComm_t, cudaStream_t);
ncclResult_t ncclAllGather(const void* in, int count, ncclDataType_t, void* out, ncclComm_t,
                           cudaStream_t);
}
// NOLINTEND
