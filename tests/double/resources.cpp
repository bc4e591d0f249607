// NCCL's allocator, registrations, windows and suspension.

#include <atomic>

#include "double/nccl.hpp"

using namespace test_double;
using detail::ResourceOp;

#if NCCL_CPP_HAS_REGISTRATION
ncclResult_t ncclMemAlloc(void** memory, std::size_t bytes) {
  return nccl_call([&] { *memory = allocate({Allocation::Kind::nccl, use_context(), bytes}); });
}

ncclResult_t ncclMemFree(void* memory) {
  return nccl_call([&] {
    use_context();
    const auto found = find_allocation(memory);
    if (!found || found->kind != Allocation::Kind::nccl) fail(cudaErrorInvalidValue);
    deallocate(memory);
  });
}

ncclResult_t ncclCommRegister(ncclComm_t handle, void* data, std::size_t bytes, void** result) {
  return nccl_call([&] {
    const CommPtr comm = ready_comm(handle);
    if (!check_buffer("ncclCommRegister", data, bytes, comm->device)) fail(cudaErrorInvalidValue);
    const auto found = find_allocation(data);
    if (found && found->kind == Allocation::Kind::pool) fail(cudaErrorInvalidValue);
    const auto resource =
        std::make_shared<ResourceOp>(ResourceOp{ResourceOp::Kind::registration, data, bytes});
    simulator().begin_resource_op(comm->simulated(), *resource);
    comm->registered[*result = resource.get()] = resource;
  });
}

namespace {

void deregister(ncclComm_t handle, void* resource) {
  use_context();
  const CommPtr comm = find_comm(handle);
  const auto found = comm->registered.extract(resource);
  if (!found) fail(ncclInvalidArgument, "no such registration or window");
  simulator().release_resource(comm->simulated(), *found.mapped());
}

}  // namespace

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* registration) {
  return nccl_call([&] { deregister(comm, registration); });
}
#endif

#if NCCL_CPP_HAS_WINDOWS
ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void* data, std::size_t bytes,
                                    ncclWindow_t* result, int flags) {
  return grouped_call([&](Group& group) {
    const CommPtr comm = ready_comm(handle);
    if (bytes == 0 || !check_buffer("ncclCommWindowRegister", data, bytes, comm->device) ||
        find_allocation(data)->kind != Allocation::Kind::nccl) {
      fail(ncclInvalidArgument, "a window needs memory from ncclMemAlloc");
    }
    const auto window =
        std::make_shared<ResourceOp>(ResourceOp{ResourceOp::Kind::window, data, bytes, flags});
    simulator().begin_resource_op(comm->simulated(), *window);
    group.add(
        Job{comm, [=, all_came = barrier(comm).step] {
              if (!all_came()) return false;
              // NCCL's handle points to device memory, which holds the simulator's here.
              void* own = allocate({Allocation::Kind::window_handle, comm->device, sizeof(void*)});
              *static_cast<void**>(own) = window->handle;
              comm->registered[own] = window;
              *result = static_cast<ncclWindow_t>(own);
              return true;
            }});
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return nccl_call([&] {
    deregister(comm, window);
    deallocate(window);
  });
}
#endif

namespace {
std::atomic<int> isolated_device{-1};
}  // namespace

void test_double::hide_windows_from(int device) { isolated_device = device; }

#if NCCL_CPP_HAS_ONE_SIDED
extern "C" ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, std::size_t offset, int peer,
                                                 void** address) {
  return nccl_call([&] {
    if (!find_allocation(window)) fail(ncclInvalidArgument, "no such window");
    void* base = simulator().peer_address(*reinterpret_cast<void**>(window), peer);
    if (find_allocation(window)->device == isolated_device && base != nullptr &&
        find_allocation(base)->device != isolated_device)
      base = nullptr;
    *address = base != nullptr ? static_cast<char*>(base) + offset : nullptr;
  });
}
#endif

#if NCCL_CPP_HAS_SUSPEND
namespace {

ncclResult_t set_suspended(ncclComm_t handle, bool is_suspended) {
  return grouped_call([&](Group& group) {
    const CommPtr comm = ready_comm(handle);
    if (std::exchange(comm->is_suspended, is_suspended) == is_suspended)
      fail(ncclInvalidUsage, "the communicator is in that state already");
    group.add(barrier(comm));
  });
}

}  // namespace

ncclResult_t ncclCommSuspend(ncclComm_t comm, int /*flags*/) { return set_suspended(comm, true); }
ncclResult_t ncclCommResume(ncclComm_t comm) { return set_suspended(comm, false); }

/// Each rank claims 1 MiB that can be suspended, and no other memory.
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t which, std::uint64_t* value) {
  return nccl_call([&] {
    const bool is_suspended = ready_comm(comm)->is_suspended;
    *value = which == ncclStatGpuMemPersist ? 0 : 1U << 20U;
    if (which == ncclStatGpuMemSuspended) *value = is_suspended ? 1 : 0;
  });
}
#endif
