// Each rule of the double can fail. These tests make plain calls of CUDA and NCCL.

#include <atomic>
#include <future>
#include <thread>

#include "double/double.hpp"
#include "support/harness.hpp"

namespace rules {

using std::chrono::milliseconds;

void ok(cudaError_t result, nc::CallSite site = nc::CallSite::current()) {
  expect(result == cudaSuccess, cudaGetErrorName(result), site);
}
void ok(ncclResult_t result, nc::CallSite site = nc::CallSite::current()) {
  expect(result == ncclSuccess, ncclGetErrorString(result), site);
}

int selected() {
  int device = -1;
  ok(cudaGetDevice(&device));
  return device;
}

/// Whether there have been violations, each of which has `part` in its text.
bool violated(const std::string& part) {
  const std::vector<std::string> all = test_double::take_violations();
  for (const std::string& text : all) {
    UNSCOPED_INFO(text);
    if (text.find(part) == std::string::npos) return false;
  }
  return !all.empty();
}

/// A stream, an event and four ints on one device.
struct Gpu {
  explicit Gpu(int its_device) : device(its_device) {
    ok(cudaSetDevice(device));
    ok(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    ok(cudaEventCreateWithFlags(&event, 0));
    ok(cudaMalloc(&data, 4 * sizeof(int)));
    ok(cudaSetDevice(0));
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    cudaFree(data);
    cudaEventDestroy(event);
    cudaStreamDestroy(stream);
  }

  int device;
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  int* data = nullptr;
};

/// Two ranks, on devices 1 and 2.
struct Pair {
  Pair() { ok(ncclCommInitAll(comms.data(), 2, Ints{1, 2}.data())); }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() {
    for (ncclComm_t comm : comms) ncclCommAbort(comm);
    cudaSetDevice(0);
  }

  /// Returns the result of a group of `call(rank)` for both ranks.
  template <class Call>
  ncclResult_t both(const Call& call) {
    ok(ncclGroupStart());
    for (const std::size_t rank : {0U, 1U}) call(rank);
    return ncclGroupEnd();
  }

  /// Returns the error of the launch or of the work.
  template <class Call>
  ncclResult_t run(const Call& call) {
    ncclResult_t result = both(call);
    for (const Gpu& gpu : gpus) ok(cudaStreamSynchronize(gpu.stream));
    if (result == ncclSuccess) ok(ncclCommGetAsyncError(comms[0], &result));
    return result;
  }

  ncclResult_t sum(int* first, int* second, std::size_t count = 1) {
    return run([&](std::size_t rank) {
      int* data = rank == 0 ? first : second;
      ncclAllReduce(data, data, count, ncclInt, ncclSum, comms[rank], gpus[rank].stream);
    });
  }

  ncclResult_t transfer(int* from, int* to) {
    return run([&](std::size_t rank) {
      rank == 0 ? ncclSend(from, 1, ncclInt, 1, comms[0], gpus[0].stream)
                : ncclRecv(to, 1, ncclInt, 0, comms[1], gpus[1].stream);
    });
  }

  std::array<Gpu, 2> gpus{Gpu(1), Gpu(2)};
  std::array<ncclComm_t, 2> comms{};
};

/// Whether `call` waits for a kernel on `busy`. The kernel ends when `call` has returned, or after
/// `patience`, which is short where the call is expected to wait.
template <class Call>
bool waits_for(const Gpu& busy, milliseconds patience, const Call& call) {
  std::promise<void> returned;
  std::atomic<bool> has_ended{false};
  ok(cudaSetDevice(busy.device));
  ok(test_double::launch_kernel(busy.stream, [&, until = returned.get_future().share()] {
    until.wait_for(patience);
    has_ended = true;
  }));
  ok(cudaSetDevice(0));
  call();
  const bool has_waited = has_ended;
  returned.set_value();
  ok(cudaStreamSynchronize(busy.stream));
  return has_waited;
}
constexpr milliseconds brief{100};
constexpr milliseconds ample{20000};

TEST_CASE("selecting or using a device makes its context", "[.context_rules]") {
  CHECK(selected() == 0);
  CHECK(test_double::contexts().empty());
  ok(cudaSetDevice(5));
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, 0));
  CHECK(test_double::contexts() == Ints{5});
  std::thread([&] { cudaEventDestroy(event); }).join();
  CHECK(test_double::contexts() == Ints{0, 5});
  CHECK(cudaSetDevice(test_double::device_count) == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  ok(cudaSetDevice(0));
}

TEST_CASE("streams, events and kernels belong to a device", "[rules]") {
  const Gpu one(1);
  const Gpu two(2);
  CHECK(cudaEventRecord(one.event, two.stream) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventRecord(one.event, cudaStreamLegacy) == cudaErrorInvalidResourceHandle);
  CHECK(test_double::launch_kernel(one.stream, [] {}) == cudaErrorInvalidResourceHandle);
  for (const Gpu* gpu : {&one, &two}) ok(cudaEventRecord(gpu->event, gpu->stream));
  ok(cudaStreamWaitEvent(two.stream, one.event, 0));
  ok(cudaStreamSynchronize(two.stream));
  float time = -1;
  CHECK(cudaEventElapsedTime(&time, one.event, two.event) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventElapsedTime(&time, one.event, one.event) == cudaSuccess);
  cudaStream_t dead = Gpu(3).stream;
  CHECK(cudaStreamQuery(dead) == cudaErrorInvalidResourceHandle);
  CHECK(violated("does not exist"));
}

TEST_CASE("a buffer must be memory of the call's device", "[rules]") {
  Pair pair;
  auto& [one, two] = pair.gpus;
  CHECK(pair.sum(one.data, two.data, 4) == ncclSuccess);
  CHECK(pair.sum(one.data, one.data + 1) == ncclUnhandledCudaError);
  CHECK(violated("ncclAllReduce on device 2 got memory of device 1"));
  int pageable = 0;
  CHECK(pair.sum(one.data, &pageable) == ncclUnhandledCudaError);
  CHECK(violated("memory that no GPU can use"));
  CHECK(pair.sum(one.data, two.data, 5) == ncclUnhandledCudaError);
  CHECK(violated("runs past its allocation"));
  CHECK(cudaMemsetAsync(one.data, 0, 1, two.stream) == cudaErrorInvalidValue);
  CHECK(violated("memory of device 1"));
}

TEST_CASE("a stream of another device fails a group, which leaves a device selected", "[rules]") {
  Pair pair;
  CHECK(pair.sum(pair.gpus[0].data, pair.gpus[1].data) == ncclSuccess);
  CHECK(selected() == 0);
  CHECK(pair.both([&](std::size_t rank) {
    int* data = pair.gpus[rank].data;
    ncclAllReduce(data, data, 1, ncclInt, ncclSum, pair.comms[rank], pair.gpus[0].stream);
  }) == ncclUnhandledCudaError);
  CHECK(selected() == 2);
}

TEST_CASE("a free waits for its device and that device's peers", "[rules]") {
  const Gpu bystander(3);
  const auto frees = [&](const Gpu& busy, milliseconds patience, bool is_pinned) {
    void* memory = nullptr;
    ok(cudaSetDevice(1));
    ok(is_pinned ? cudaHostAlloc(&memory, 1, 0) : cudaMalloc(&memory, 1));
    return waits_for(busy, patience,
                     [&] { ok(is_pinned ? cudaFreeHost(memory) : cudaFree(memory)); });
  };
  for (const bool is_pinned : {false, true}) {
    CHECK_FALSE(frees(Gpu(2), ample, is_pinned));
    const Pair pair;
    CHECK(frees(pair.gpus[0], brief, is_pinned));
    CHECK(frees(pair.gpus[1], brief, is_pinned));
    CHECK_FALSE(frees(bystander, ample, is_pinned));
  }
  void* memory = nullptr;
  ok(cudaHostAlloc(&memory, 1, cudaHostAllocPortable));
  CHECK(waits_for(bystander, brief, [&] { ok(cudaFreeHost(memory)); }));
}

TEST_CASE("an allocation can be made to wait, and to run out of memory", "[rules]") {
  const Gpu gpu(0);
  const std::size_t before = test_double::live_bytes(0);
  std::array<void*, 3> memory{};
  CHECK_FALSE(waits_for(gpu, ample, [&] { ok(cudaMalloc(memory.data(), 100)); }));
  test_double::set_allocations_wait(true);
  CHECK(waits_for(gpu, brief, [&] { ok(cudaMalloc(&memory[1], 100)); }));
  test_double::set_allocations_wait(false);
  CHECK(test_double::live_bytes(0) == before + 200);
  test_double::set_memory_limit(before + 299);
  CHECK(cudaMalloc(&memory[2], 100) == cudaErrorMemoryAllocation);
  test_double::set_memory_limit();
  for (void* block : memory) ok(cudaFree(block));
  CHECK(test_double::live_bytes(0) == before);
  CHECK(cudaFree(memory[0]) == cudaErrorInvalidValue);
  CHECK(violated("cannot free"));
}

TEST_CASE("pool memory needs access, cannot be registered, and is freed in stream order",
          "[rules]") {
  Pair pair;
  const Gpu& one = pair.gpus[0];
  const std::size_t before = test_double::live_bytes(1);
  void* memory = nullptr;
  ok(cudaMallocAsync(&memory, sizeof(int), one.stream));
  const auto sum_with = [&](cudaMemAccessFlags flags) {
    cudaMemPool_t pool = nullptr;
    ok(cudaDeviceGetMemPool(&pool, 1));
    const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, 2}, flags};
    ok(cudaMemPoolSetAccess(pool, &access, 1));
    return pair.sum(static_cast<int*>(memory), pair.gpus[1].data);
  };
  CHECK(sum_with(cudaMemAccessFlagsProtNone) == ncclUnhandledCudaError);
  CHECK(violated("pool memory to which a peer has no access"));
  CHECK(sum_with(cudaMemAccessFlagsProtReadWrite) == ncclSuccess);
#if NCCL_CPP_HAS_REGISTRATION
  void* handle = nullptr;
  CHECK(ncclCommRegister(pair.comms[0], memory, sizeof(int), &handle) == ncclUnhandledCudaError);
#endif
  CHECK_FALSE(waits_for(one, ample, [&] {
    ok(cudaFreeAsync(memory, one.stream));
    CHECK(test_double::live_bytes(1) == before + sizeof(int));
  }));
  CHECK(test_double::live_bytes(1) == before);
}

TEST_CASE("a capture forbids its thread to free, and all to query its stream", "[rules]") {
  const Gpu gpu(0);
  ok(cudaStreamBeginCapture(gpu.stream, cudaStreamCaptureModeThreadLocal));
  CHECK(cudaFree(gpu.data) == cudaErrorStreamCaptureUnsupported);
  CHECK(std::async(std::launch::async, cudaStreamQuery, gpu.stream).get() ==
        cudaErrorStreamCaptureUnsupported);
  CHECK(violated("invalidates the capture"));
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(gpu.stream, &graph));
  ok(cudaGraphDestroy(graph));
}

TEST_CASE("a first collective blocks until the peers make theirs", "[rules]") {
  Pair pair;
  const auto sum = [&](std::size_t rank) {
    int* data = pair.gpus[rank].data;
    return ncclAllReduce(data, data, 1, ncclInt, ncclSum, pair.comms[rank], pair.gpus[rank].stream);
  };
  auto first = std::async(std::launch::async, sum, 0);
  CHECK(first.wait_for(brief) == std::future_status::timeout);
  CHECK(sum(1) == ncclSuccess);
  CHECK(first.get() == ncclSuccess);
  CHECK(sum(0) == ncclSuccess);
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("teardown waits for a graph with the communicator's calls", "[rules]") {
  const Gpu gpu(0);
  ncclComm_t comm = nullptr;
  ok(ncclCommInitAll(&comm, 1, nullptr));
  cudaGraph_t graph = nullptr;
  ok(cudaStreamBeginCapture(gpu.stream, cudaStreamCaptureModeThreadLocal));
  ok(ncclAllReduce(gpu.data, gpu.data + 1, 1, ncclInt, ncclSum, comm, gpu.stream));
  ok(cudaStreamEndCapture(gpu.stream, &graph));
  auto teardown = std::async(std::launch::async, ncclCommDestroy, comm);
  CHECK(teardown.wait_for(brief) == std::future_status::timeout);
  ok(cudaGraphDestroy(graph));
  CHECK(teardown.get() == ncclSuccess);
  int rank = 0;
  CHECK(ncclCommUserRank(comm, &rank) == ncclInvalidArgument);
  CHECK(violated("used after it was freed"));
}
#endif

#if NCCL_CPP_HAS_REGISTRATION
TEST_CASE("registration must match at both ends", "[rules]") {
  Pair pair;
  const auto enlist = [&](std::size_t rank) {
    void* handle = nullptr;
    ok(ncclCommRegister(pair.comms[rank], pair.gpus[rank].data, 4 * sizeof(int), &handle));
  };
  int* one = pair.gpus[0].data;
  int* two = pair.gpus[1].data;
  enlist(0);
  SECTION("a transfer") {
    CHECK(pair.transfer(one, two) != ncclSuccess);
    CHECK(violated("disagree on registration"));
  }
  SECTION("a collective") {
    CHECK(pair.sum(one, two) != ncclSuccess);
    CHECK(violated("disagree on registration"));
  }
  SECTION("at any offsets") {
    enlist(1);
    CHECK(pair.transfer(one, two + 1) == ncclSuccess);
    CHECK(pair.sum(one, two + 1) == ncclSuccess);
  }
}
#endif

#if NCCL_CPP_HAS_WINDOWS
TEST_CASE("a window registers its memory, and a symmetric one needs equal offsets", "[rules]") {
  Pair pair;
  std::array<void*, 2> memory{};
  std::array<ncclWindow_t, 2> windows{};
  ok(pair.both([&](std::size_t rank) {
    ok(cudaSetDevice(pair.gpus[rank].device));
    ok(ncclMemAlloc(&memory[rank], 8));
    ncclCommWindowRegister(pair.comms[rank], memory[rank], 8, &windows[rank],
                           NCCL_WIN_COLL_SYMMETRIC);
  }));
  int* one = static_cast<int*>(memory[0]);
  int* two = static_cast<int*>(memory[1]);
  CHECK(pair.transfer(one, two) == ncclSuccess);
  CHECK(pair.sum(one + 1, two + 1) == ncclSuccess);
  SECTION("a transfer out of it") {
    CHECK(pair.transfer(one, pair.gpus[1].data) != ncclSuccess);
    CHECK(violated("disagree on registration"));
  }
  SECTION("other offsets") {
    CHECK(pair.sum(one, two + 1) != ncclSuccess);
    CHECK(violated("disagree on the offset"));
  }
  for (void* block : memory) ok(ncclMemFree(block));
}
#endif

#if NCCL_CPP_HAS_NON_BLOCKING
ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  ok(ncclCommGetAsyncError(comm, &state));
  return state;
}

bool becomes_ready(ncclComm_t comm) {
  return nc::detail::Deadline(ample).poll([&] { return state_of(comm) == ncclSuccess; });
}

ncclResult_t init_non_blocking(ncclComm_t* comm, int size) {
  ncclUniqueId id{};
  ok(ncclGetUniqueId(&id));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return ncclCommInitRankConfig(comm, size, id, 0, &config);
}

TEST_CASE("a non-blocking communicator refuses calls while it is in progress", "[rules]") {
  ncclComm_t comm = nullptr;
  CHECK(init_non_blocking(&comm, 2) == ncclInProgress);
  CHECK(state_of(comm) == ncclInProgress);
  int size = 0;
  CHECK(ncclCommCount(comm, &size) == ncclInvalidArgument);
  CHECK(ncclCommAbort(comm) == ncclSuccess);
}

TEST_CASE("a group goes by its last communicator's blocking mode", "[rules]") {
  const Gpu gpu(0);
  ncclComm_t blocking = nullptr;
  ncclComm_t non_blocking = nullptr;
  ok(ncclCommInitAll(&blocking, 1, nullptr));
  init_non_blocking(&non_blocking, 1);
  REQUIRE(becomes_ready(non_blocking));
  const auto group = [&](std::initializer_list<ncclComm_t> comms) {
    ok(ncclGroupStart());
    for (ncclComm_t comm : comms)
      ok(ncclAllReduce(gpu.data, gpu.data, 1, ncclInt, ncclSum, comm, gpu.stream));
    return ncclGroupEnd();
  };
  CHECK(group({non_blocking, blocking}) == ncclSuccess);
  CHECK(group({blocking, non_blocking}) == ncclInProgress);
  CHECK(becomes_ready(non_blocking));
  CHECK(state_of(blocking) == ncclInProgress);  // And it stays so.
  for (ncclComm_t comm : {blocking, non_blocking}) ok(ncclCommAbort(comm));
}
#endif

}  // namespace rules
