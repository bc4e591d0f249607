#pragma once

#include <cstddef>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/cuda_context.hpp"
#include "nccl_cpp/detail/backend/nccl_api.hpp"

// The calls of NCCL that the fast path makes inline. The NCCL 2 backend shares them.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline Progress check_nccl(const NcclApi& api, const Library& library, ncclResult_t result,
                           const char* what) {
  constexpr int in_progress = 7;  // ncclInProgress. In NCCL 1 that value is an error.
  if (result == ncclSuccess) return Progress::done;
  if (features::groups && static_cast<int>(result) == in_progress) return Progress::pending;
  api.throw_error(library, result, what);
}

#if NCCL_CPP_HAS_GROUPS

/// NCCL selects the communicator's device itself, except to look up a default stream and for
/// the copy or kernel that stands in for a one-rank collective.
inline bool uses_current_device(const Call& call) noexcept {
  return call.stream == cudaStreamLegacy || call.stream == cudaStreamPerThread ||
         (call.context.size == 1 && (call.in != call.out || call.reduction == ReductionCode::avg ||
                                     call.reduction == ReductionCode::pre_mul_sum));
}

/// Whether NCCL launches the call at once, and may fail while it waits for other ranks.
inline bool may_fail_in_launch(const Call& call) noexcept {
  return call.context.size > 1 && process::thread_context.groups == 0;
}

/// Runs `launch` and, if it fails, puts back the thread's device, which NCCL does only on success.
template <class Launch>
Progress keeping_device(bool may_fail, const Launch& launch) {
  void* context = nullptr;
  if (may_fail) driver::get_context(&context);
  try {
    return launch();
  } catch (const Fault&) {
    if (context != nullptr) driver::bind_context(context);
    throw;
  }
}

/// Whether this library has one function that carries out the operation.
inline bool has_nccl_function(const Library& library, const Call& call) noexcept {
  switch (call.operation) {
    case Operation::broadcast: return library.has(Feature::native_broadcast);
    case Operation::gather:
    case Operation::scatter:
    case Operation::all_to_all: return library.has(Feature::native_gather);
    default: return call.operation <= Operation::recv;
  }
}

inline Progress nccl_send(const NcclApi& api, const Library& library, const Call& c,
                          std::size_t offset, std::size_t bytes, int peer) {
  const char* data = static_cast<const char*>(c.in) + offset;
  return check_nccl(api, library, api.ncclSend(data, bytes, ncclChar, peer, c.comm, c.stream),
                    "ncclSend");
}

inline Progress nccl_recv(const NcclApi& api, const Library& library, const Call& c,
                          std::size_t offset, std::size_t bytes, int peer) {
  char* data = static_cast<char*>(c.out) + offset;
  // NCCL 2.7 takes a receive into null, even an empty one, for a send. Any other address will do.
  if (data == nullptr && !library.has(Feature::repeated_transfers))
    data = reinterpret_cast<char*>(c.comm);
  return check_nccl(api, library, api.ncclRecv(data, bytes, ncclChar, peer, c.comm, c.stream),
                    "ncclRecv");
}

/// Calls that one function. Data that is only moved goes as bytes, as it does inside NCCL, so every
/// type works.
inline Progress call_nccl(const NcclApi& api, const Library& library, const Call& c,
                          ncclRedOp_t op) {
  const ncclDataType_t type = to_nccl(c.element.type);
  const auto check = [&](ncclResult_t result, const char* what) {
    return check_nccl(api, library, result, what);
  };
  switch (c.operation) {
    case Operation::all_reduce:
      return check(api.ncclAllReduce(c.in, c.out, c.count, type, op, c.comm, c.stream),
                   "ncclAllReduce");
    case Operation::barrier:
      return check(api.ncclAllReduce(c.out, c.out, 1, ncclChar, ncclMax, c.comm, c.stream),
                   "ncclAllReduce");
    case Operation::reduce:
      return check(api.ncclReduce(c.in, c.out, c.count, type, op, c.root, c.comm, c.stream),
                   "ncclReduce");
    case Operation::reduce_scatter:
      return check(api.ncclReduceScatter(c.in, c.out, c.count, type, op, c.comm, c.stream),
                   "ncclReduceScatter");
    case Operation::broadcast:
      return check(api.ncclBroadcast(c.in != nullptr ? c.in : c.out, c.out, c.bytes(), ncclChar,
                                     c.root, c.comm, c.stream),
                   "ncclBroadcast");
    case Operation::all_gather:
      return check(api.ncclAllGather(c.in, c.out, c.bytes(), ncclChar, c.comm, c.stream),
                   "ncclAllGather");
    case Operation::gather:
      return check(api.ncclGather(c.in, c.out, c.bytes(), ncclChar, c.root, c.comm, c.stream),
                   "ncclGather");
    case Operation::scatter:
      return check(api.ncclScatter(c.in, c.out, c.bytes(), ncclChar, c.root, c.comm, c.stream),
                   "ncclScatter");
    case Operation::all_to_all:
      return check(api.ncclAlltoAll(c.in, c.out, c.bytes(), ncclChar, c.comm, c.stream),
                   "ncclAlltoAll");
    case Operation::send: return nccl_send(api, library, c, 0, c.in_bytes(), c.to);
    default: return nccl_recv(api, library, c, 0, c.out_bytes(), c.from);
  }
}

/// Whether `call_nccl` is all that the backend would do for `call`.
inline bool is_direct_call(const Backend& backend, const Call& call) noexcept {
  return backend.nccl2_api() != nullptr && (call.count != 0 || !call.is_collective()) &&
         !call.needs_lowering() && call.reduction != ReductionCode::pre_mul_sum &&
         call.extras.config == nullptr && process::thread_context.is_own &&
         !uses_current_device(call) && has_nccl_function(backend.library(), call);
}

/// Launches a call for which `is_direct_call` is true.
inline Progress launch_direct(const Backend& backend, const Call& call) {
  return call_nccl(*backend.nccl2_api(), backend.library(), call,
                   static_cast<ncclRedOp_t>(call.reduction));
}

#else

inline bool is_direct_call(const Backend& /*backend*/, const Call& /*call*/) noexcept {
  return false;
}

#endif

/// As `launch_lowered`, but a direct call goes straight to NCCL. Once this is inlined into an
/// operation, the switches fold away and the `Call` stays in registers.
inline Progress launch_inline(Backend& backend, const Call& call) {
#if NCCL_CPP_HAS_GROUPS
  if (__builtin_expect(is_direct_call(backend, call), 1))
    return keeping_device(may_fail_in_launch(call), [&] { return launch_direct(backend, call); });
#endif
  return backend.launch(call.lowered());
}

/// As `launch_inline`, inside one of our groups. It need not keep the thread's device, because the
/// group's end does. `is_direct` is what `is_direct_call` said when the call was queued.
inline Progress launch_in_group(Backend& backend, const Call& call,
                                [[maybe_unused]] bool is_direct) {
#if NCCL_CPP_HAS_GROUPS
  if (__builtin_expect(is_direct, 1)) return launch_direct(backend, call);
#endif
  return launch_lowered(backend, call);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
