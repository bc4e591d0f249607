#pragma once

#include "nccl_cpp/backend/nccl_backend.hpp"

namespace nccl_cpp {
namespace detail {

inline NcclApi linked_api() {
  NcclApi api;
  int code = 0;
  ncclGetVersion(&code);
  api.version = Version::from_code(code);
  api.get_error_string = ncclGetErrorString;
  api.get_unique_id = ncclGetUniqueId;
  api.init_rank = ncclCommInitRank;
  api.user_rank = ncclCommUserRank;
  api.count = ncclCommCount;
  api.device = ncclCommCuDevice;
  api.get_async_error = ncclCommGetAsyncError;
  api.destroy = ncclCommDestroy;
  api.abort = ncclCommAbort;
  api.group_start = ncclGroupStart;
  api.group_end = ncclGroupEnd;
  api.all_reduce = ncclAllReduce;
  api.reduce_scatter = ncclReduceScatter;
  api.reduce = ncclReduce;
  api.all_gather = ncclAllGather;
  api.broadcast = ncclBroadcast;
  api.send = ncclSend;
  api.recv = ncclRecv;
#if NCCL_CPP_DETAIL_SINCE(13)
  api.get_last_error = ncclGetLastError;
#endif
#if NCCL_CPP_DETAIL_SINCE(28)
  api.all_to_all = ncclAlltoAll;
  api.gather = ncclGather;
  api.scatter = ncclScatter;
#endif
  return api;
}

namespace process {
NCCL_CPP_DETAIL_SHARED inline NcclBackend& linked_backend() {
  static auto* const backend = new NcclBackend(linked_api());
  return *backend;
}
}  // namespace process

}  // namespace detail

/// The default backend: the NCCL that the program is linked with.
struct Linked {};

template <>
struct detail::BackendOf<Linked> {
  static NcclBackend& get() { return process::linked_backend(); }
};

}  // namespace nccl_cpp
