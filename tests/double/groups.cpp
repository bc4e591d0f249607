// NCCL's groups, blocking and not, and its errors.

#include <condition_variable>
#include <cstdio>
#include <nccl_cpp/detail/base/algorithms.hpp>
#include <nccl_cpp/detail/base/threads.hpp>
#include <thread>

#include "double/nccl.hpp"

namespace test_double {
namespace {

struct Monitor {
  std::mutex mutex;
  std::condition_variable changed;
};

thread_local Group* open_group = nullptr;
/// NCCL has one buffer for the process, and so a race that the thread sanitizer would report.
thread_local std::array<char, 1024> last_warning{};

Lock lock_nccl() { return Lock(immortal<Monitor>().mutex); }

ncclResult_t attempt(const std::function<void(Lock&)>& body) try {
  Lock lock = lock_nccl();
  body(lock);
  return ncclSuccess;
} catch (const Fault& fault) {
  std::snprintf(last_warning.data(), last_warning.size(), "%s", fault.text.c_str());
  if (fault.nccl != ncclSuccess) return fault.nccl;
  if (fault.cuda != cudaSuccess) return ncclUnhandledCudaError;
  violate(fault.text);  // The simulator has found what would hang NCCL.
  return ncclInvalidUsage;
}

/// Carries out a group, and leaves the device of one of its communicators selected.
void run_group(Lock& lock, Group& group) {
  await(lock, [&] {
    detail::erase_where(group.jobs, [](const Job& job) {
      bind_context(job.comm->device);
      if (*job.comm->abort_flag) fail(ncclInternalError, "the communicator was aborted");
      return job.step();
    });
    return group.jobs.empty();
  });
  for (const auto& teardown : group.teardowns) teardown(lock);
  if (!group.launches.empty()) launch(lock, group.launches);
}

/// As in NCCL, a blocking communicator is not told, even if the group has put it in progress.
void tell_non_blocking(const Group& group, ncclResult_t result) {
  for (const CommPtr& comm : group.comms) {
    if (!comm->config.blocking) comm->state = result;
  }
}

ncclResult_t run_in_background(std::unique_ptr<Group> own) {
  const Lock lock = lock_nccl();
  for (const CommPtr& comm : own->comms) comm->state = in_progress, ++comm->background_groups;
  detail::start_detached_thread([group = std::move(own)] {
    // The delay lets a caller that does not wait for the launch be caught at it.
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    const ncclResult_t result = attempt([&](Lock& held) { run_group(held, *group); });
    const Lock later = lock_nccl();
    tell_non_blocking(*group, result);
    for (const CommPtr& comm : group->comms) --comm->background_groups;
  });
  return in_progress;
}

/// Takes the thread's group if this is its outermost end.
std::unique_ptr<Group> close_group() {
  return std::unique_ptr<Group>(--open_group->depth == 0 ? std::exchange(open_group, nullptr)
                                                         : nullptr);
}

}  // namespace

void Group::add(Launch launch) {
  blocking = launch.comm->config.blocking;
  comms.insert(launch.comm);
  launches.push_back(std::move(launch));
}

void Group::add(Job job) {
  if (blocking.value_or(job.comm->config.blocking) != job.comm->config.blocking)
    fail(ncclInvalidArgument, "a group makes both blocking and non-blocking communicators");
  blocking = job.comm->config.blocking;
  comms.insert(job.comm);
  jobs.push_back(std::move(job));
}

void Group::add_teardown(std::function<void(Lock&)> teardown) {
  blocking = true;
  teardowns.push_back(std::move(teardown));
}

void fail(ncclResult_t result, const std::string& warning) {
  throw Fault{Fault::Kind::error, warning, result};
}

ncclResult_t nccl_call(const std::function<void()>& body) {
  return attempt([&](Lock& /*lock*/) { body(); });
}

ncclResult_t grouped_call(const std::function<void(Group&)>& body) {
  ncclGroupStart();
  const ncclResult_t result = nccl_call([&] { body(*open_group); });
  if (result != ncclSuccess) open_group->error = result;
  const ncclResult_t end = ncclGroupEnd();
  return result != ncclSuccess ? result : end;
}

void await(Lock& lock, const std::function<bool()>& done) {
  std::condition_variable& changed = immortal<Monitor>().changed;
  // Only the end of a wait wakes the others, which poll for all else.
  while (!done()) changed.wait_for(lock, std::chrono::milliseconds(2));
  changed.notify_all();
}

int use_context() {
  const int device = bound_device().value_or(0);
  bind_context(device);
  return device;
}

}  // namespace test_double

using namespace test_double;

ncclResult_t ncclGetVersion(int* version) { return *version = NCCL_VERSION_CODE, ncclSuccess; }

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    default: return "an error of the double";
  }
}

#if NCCL_CPP_HAS_LAST_ERROR
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_warning.data(); }
#endif

ncclResult_t ncclGroupStart() {
  if (open_group == nullptr) open_group = new Group();
  ++open_group->depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_group == nullptr) return ncclInvalidUsage;
  std::unique_ptr<Group> group = close_group();
  if (!group) return ncclSuccess;
  ncclResult_t result = group->error;
  if (result == ncclSuccess && group->blocking) {
    if (!*group->blocking) return run_in_background(std::move(group));
    // NCCL selects the caller's device again only on success. That makes a context on device 0 for
    // a thread that had none.
    const int saved = bound_device().value_or(0);
    result = attempt([&](Lock& lock) { run_group(lock, *group); });
    if (result == ncclSuccess) bind_context(saved);
  }
  const Lock lock = lock_nccl();
  tell_non_blocking(*group, result);
  return result;
}

#if NCCL_CPP_HAS_ESTIMATES
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* estimate) {
  if (open_group == nullptr) return ncclInvalidUsage;
  const std::unique_ptr<Group> group = close_group();
  if (!group) return ncclSuccess;
  if (estimate->magic != 0x74685283) {
    return attempt(
        [](Lock&) { fail(ncclInvalidArgument, "ncclSimInfo_t argument lacks its initializer"); });
  }
  use_context();
  estimate->estimatedTime = 0;  // Each call takes 5 µs, and moves 10 GB/s.
  for (const Launch& launch : group->launches)
    estimate->estimatedTime += 5 + static_cast<float>(launch.call.bytes()) / 1e4F;
  return group->error;
}
#endif
