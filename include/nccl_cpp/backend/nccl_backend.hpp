#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "nccl_cpp/backend/cuda_backend.hpp"
#include "nccl_cpp/backend/nccl_api.hpp"

namespace nccl_cpp::detail {

/// The seam over NCCL 2.
class NcclBackend final : public CudaBackend {
 public:
  explicit NcclBackend(const NcclApi& api) : api_(api) {}

  Version version() override { return api_.version; }

  ncclUniqueId unique_id() override {
    ncclUniqueId id{};
    check(api_.get_unique_id(&id), "ncclGetUniqueId");
    return id;
  }

  std::vector<ncclComm_t> create(const Founding& founding) override {
    std::vector<ncclComm_t> comms(founding.devices.size(), nullptr);
    const ncclUniqueId id = founding.id != nullptr ? *founding.id : unique_id();
    const DeviceGuard guard(*this, founding.devices.front());
    try {
      const Progress progress = grouped(*this, [&] {
        for (std::size_t i = 0; i < comms.size(); ++i) {
          select_device(founding.devices[i]);
          const int rank = founding.first_rank + static_cast<int>(i);
          check(api_.init_rank(&comms[i], founding.size, id, rank), "ncclCommInitRank");
        }
      });
      for (ncclComm_t comm : comms) {
        while (progress == Progress::pending && poll(comm) == Progress::pending) {
          std::this_thread::yield();
        }
      }
    } catch (const Fault&) {
      // Before 2.14 a failed group has already destroyed what it created.
      for (ncclComm_t comm : comms) {
        if (comm != nullptr && api_.version >= Version{2, 14}) api_.abort(comm);
      }
      throw;
    }
    return comms;
  }

  Membership membership(ncclComm_t comm) override {
    Membership result;
    check(api_.user_rank(comm, &result.rank), "ncclCommUserRank");
    check(api_.count(comm, &result.size), "ncclCommCount");
    check(api_.device(comm, &result.device), "ncclCommCuDevice");
    return result;
  }

  Progress poll(ncclComm_t comm) override {
    ncclResult_t state = ncclSuccess;
    check(api_.get_async_error(comm, &state), "ncclCommGetAsyncError");
    return check(state, "NCCL's background work");
  }

  void destroy(ncclComm_t comm) override { check(api_.destroy(comm), "ncclCommDestroy"); }
  void abort(ncclComm_t comm) override { check(api_.abort(comm), "ncclCommAbort"); }
  bool can_interrupt() override { return api_.version >= Version{2, 22}; }

  void group_start() override { check(api_.group_start(), "ncclGroupStart"); }
  Progress group_end() override { return check(api_.group_end(), "ncclGroupEnd"); }

  void admit(const Call& /*call*/) override {}

  Progress launch(const Call& call) override {
    // Releases before 2.20 do not drop an empty collective themselves.
    if (call.count == 0 && call.is_collective()) return Progress::done;
    return uses_current_device(call) ? issue_on_its_device(call.copy()) : issue(call);
  }

 private:
  /// NCCL selects the communicator's device itself, except to look up a default stream and for
  /// the copy or kernel that stands in for a one-rank collective.
  static bool uses_current_device(const Call& call) noexcept {
    return call.stream == cudaStreamLegacy || call.stream == cudaStreamPerThread ||
           (call.context.size == 1 &&
            (call.in != call.out || call.reduction == ReductionCode::avg));
  }

  [[gnu::noinline]] Progress issue_on_its_device(Call call) {
    const DeviceGuard guard(*this, call.device);
    return issue(call);
  }

  /// Data that is only moved goes as bytes, as it does inside NCCL, so every type works.
  Progress issue(const Call& c) {
    const ncclDataType_t type = to_nccl(c.element.type);
    const auto op = static_cast<ncclRedOp_t>(c.reduction);
    switch (c.operation) {
      case Operation::all_reduce:
        return check(api_.all_reduce(c.in, c.out, c.count, type, op, c.comm, c.stream),
                     "ncclAllReduce");
      case Operation::barrier:
        return check(api_.all_reduce(c.out, c.out, 1, ncclChar, ncclMax, c.comm, c.stream),
                     "ncclAllReduce");
      case Operation::reduce:
        return check(api_.reduce(c.in, c.out, c.count, type, op, c.root, c.comm, c.stream),
                     "ncclReduce");
      case Operation::reduce_scatter:
        return check(api_.reduce_scatter(c.in, c.out, c.count, type, op, c.comm, c.stream),
                     "ncclReduceScatter");
      case Operation::broadcast:
        return check(api_.broadcast(c.in != nullptr ? c.in : c.out, c.out, c.bytes(), ncclChar,
                                    c.root, c.comm, c.stream),
                     "ncclBroadcast");
      case Operation::all_gather:
        return check(api_.all_gather(c.in, c.out, c.bytes(), ncclChar, c.comm, c.stream),
                     "ncclAllGather");
      case Operation::gather:
        if (api_.gather == nullptr) break;
        return check(api_.gather(c.in, c.out, c.bytes(), ncclChar, c.root, c.comm, c.stream),
                     "ncclGather");
      case Operation::scatter:
        if (api_.scatter == nullptr) break;
        return check(api_.scatter(c.in, c.out, c.bytes(), ncclChar, c.root, c.comm, c.stream),
                     "ncclScatter");
      case Operation::all_to_all:
        if (api_.all_to_all == nullptr) break;
        return check(api_.all_to_all(c.in, c.out, c.bytes(), ncclChar, c.comm, c.stream),
                     "ncclAlltoAll");
      case Operation::send: return send(c, 0, c.in_bytes(), c.to);
      case Operation::recv: return recv(c, 0, c.out_bytes(), c.from);
      case Operation::send_recv: break;
    }
    return issue_as_group(c.copy());
  }

  [[gnu::noinline]] Progress issue_as_group(Call call) {
    return grouped(*this, [&] { issue_as_transfers(call); });
  }

  void issue_as_transfers(const Call& c) const {
    if (c.operation == Operation::send_recv) {
      send(c, 0, c.in_bytes(), c.to);
      recv(c, 0, c.out_bytes(), c.from);
      return;
    }
    if (c.operation == Operation::gather) send(c, 0, c.bytes(), c.root);
    if (c.operation == Operation::scatter) recv(c, 0, c.bytes(), c.root);
    if (c.operation != Operation::all_to_all && c.context.rank != c.root) return;
    for (int peer = 0; peer < c.context.size; ++peer) {
      const std::size_t offset = static_cast<std::size_t>(peer) * c.bytes();
      if (c.operation != Operation::gather) send(c, offset, c.bytes(), peer);
      if (c.operation != Operation::scatter) recv(c, offset, c.bytes(), peer);
    }
  }

  Progress send(const Call& c, std::size_t offset, std::size_t bytes, int peer) const {
    const char* data = static_cast<const char*>(c.in) + offset;
    return check(api_.send(data, bytes, ncclChar, peer, c.comm, c.stream), "ncclSend");
  }
  Progress recv(const Call& c, std::size_t offset, std::size_t bytes, int peer) const {
    char* data = static_cast<char*>(c.out) + offset;
    return check(api_.recv(data, bytes, ncclChar, peer, c.comm, c.stream), "ncclRecv");
  }

  Progress check(ncclResult_t result, const char* what) const {
    constexpr int in_progress = 7;  // ncclInProgress, which headers before 2.14 lack.
    if (result == ncclSuccess) return Progress::done;
    if (static_cast<int>(result) == in_progress) return Progress::pending;
    fail(result, what);
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail(ncclResult_t result, const char* what) const {
    std::string text = concat(what, " failed: ", api_.get_error_string(result));
    // One unlocked buffer of 1024 bytes for the whole process, never cleared: only a hint.
    const char* last = api_.get_last_error != nullptr ? api_.get_last_error(nullptr) : "";
    const std::string warning(last, strnlen(last, 1024));
    if (!warning.empty()) text += concat(" [NCCL's last warning: ", warning, "]");
    const bool refused = result == ncclInvalidArgument;
    throw Fault{refused ? Fault::Kind::invalid_argument : Fault::Kind::error, text, result};
  }

  NcclApi api_;
};

}  // namespace nccl_cpp::detail
