#pragma once

#include "nccl_cpp/features.hpp"

#if NCCL_CPP_HAS_GROUPS

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "nccl_cpp/detail/backend/nccl2_lifecycle.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The part of the NCCL 2 backend that launches nothing: memory, handles and queries.
class NcclServices : public NcclLifecycle {
 public:
  using NcclLifecycle::NcclLifecycle;

  void* allocate_registrable(std::size_t bytes) override {
    void* memory = nullptr;
    check(api.ncclMemAlloc(&memory, bytes), concat("ncclMemAlloc of ", bytes, " bytes").c_str());
    return memory;
  }
  void deallocate_registrable(void* memory) override {
    await_device();  // Unlike cudaFree, ncclMemFree would unmap the memory under running work.
    check(api.ncclMemFree(memory), "ncclMemFree");
  }

  void begin_resource_op(ncclComm_t comm, ResourceOp& c) override {
    constexpr int suspend_memory = 1;
    switch (c.kind) {
      case ResourceOp::Kind::registration:
        check(api.ncclCommRegister(comm, c.data, c.bytes, &c.handle), "ncclCommRegister");
        break;
      case ResourceOp::Kind::window:
        check(api.ncclCommWindowRegister(comm, c.data, c.bytes, &c.handle, c.flags),
              "ncclCommWindowRegister");
        break;
      case ResourceOp::Kind::device_communicator:
        check(api.ncclDevCommCreate(comm, c.requirements.get(), c.handle), "ncclDevCommCreate");
        break;
      case ResourceOp::Kind::suspend:
        check(api.ncclCommSuspend(comm, suspend_memory), "ncclCommSuspend");
        break;
      case ResourceOp::Kind::resume: check(api.ncclCommResume(comm), "ncclCommResume"); break;
    }
  }

  void release_resource(ncclComm_t comm, const ResourceOp& c) override {
    if (c.kind == ResourceOp::Kind::registration) {
      check(api.ncclCommDeregister(comm, c.handle), "ncclCommDeregister");
    } else if (c.kind == ResourceOp::Kind::window) {
      check(api.ncclCommWindowDeregister(comm, c.handle), "ncclCommWindowDeregister");
    } else {
      check(api.ncclDevCommDestroy(comm, c.handle), "ncclDevCommDestroy");
    }
  }

  /// Without symmetric memory, 2.28 returns an ordinary registration, which is in host memory.
  bool is_granted(void* window) override {
    return window != nullptr &&
           (library().version() >= Version{2, 29} || locate(window).device >= 0);
  }

  void* peer_address(void* window, int peer) override {
    void* address = nullptr;
    check(api.ncclGetPeerDevicePointer(window, 0, peer, &address), "ncclGetPeerDevicePointer");
    return address;
  }

  void query_properties(ncclComm_t comm, void* properties) override {
    check(api.ncclCommQueryProperties(comm, properties), "ncclCommQueryProperties");
  }

#if NCCL_CPP_HAS_SUSPEND
  MemoryStats memory_stats(ncclComm_t comm) override {
    const auto get = [&](ncclCommMemStat_t which) {
      std::uint64_t value = 0;
      check(api.ncclCommMemStats(comm, which, &value), "ncclCommMemStats");
      return value;
    };
    return {get(ncclStatGpuMemTotal), get(ncclStatGpuMemSuspend), get(ncclStatGpuMemPersist),
            get(ncclStatGpuMemSuspended) != 0};
  }
#else
  MemoryStats memory_stats(ncclComm_t /*comm*/) override { library().refuse(Feature::suspend); }
#endif

#if NCCL_CPP_HAS_ESTIMATES
  [[gnu::cold]] Seconds estimate(const std::vector<Call>& calls) override {
    ncclSimInfo_t result = NCCL_SIM_INFO_INITIALIZER;
    const auto end = [&] {
      return check(api.ncclGroupSimulateEnd(&result), "ncclGroupSimulateEnd");
    };
    group_start();
    try {
      for (const Call& call : calls) launch_lowered(*this, call);
    } catch (const Fault&) {
      ignore_errors([&] { end_group_with(end); });
      throw;
    }
    end_group_with(end);
    return Seconds(result.estimatedTime > 0 ? static_cast<double>(result.estimatedTime) * 1e-6 : 0);
  }
#else
  [[gnu::cold]] Seconds estimate(const std::vector<Call>& /*calls*/) override {
    library().refuse(Feature::estimates);
  }
#endif

#if NCCL_CPP_HAS_ENCRYPTION
  void set_encryption(const char* key) override {
    ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    config.mode = key != nullptr ? NCCL_ENCRYPTION_MODE_PSK : NCCL_ENCRYPTION_MODE_NONE;
    config.psk = key;
    check(api.ncclSetEncryption(&config), "ncclSetEncryption");
  }
#else
  void set_encryption(const char* /*key*/) override { library().refuse(Feature::encryption); }
#endif

  [[gnu::cold]] std::string parameter(const std::string& name) override {
    const char* value = nullptr;
    int length = 0;
    const ncclResult_t result = api.ncclParamGetParameter(name.c_str(), &value, &length);
    if (result == ncclInvalidArgument) {
      throw Fault{Fault::Kind::invalid_argument,
                  concat("this NCCL has no parameter '", name, "' that can be queried"), result};
    }
    check(result, "ncclParamGetParameter");
    return value;
  }

  [[gnu::cold]] std::vector<std::string> parameter_names() override {
    const char** names = nullptr;
    int count = 0;
    check(api.ncclParamGetAllParameterKeys(&names, &count), "ncclParamGetAllParameterKeys");
    return {names, names + count};
  }
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE

#endif
