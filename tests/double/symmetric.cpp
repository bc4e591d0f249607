// Symmetric memory and its tuning, on an NCCL that withholds windows, lacks memory, or is faster
// with some settings.

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "double/double.hpp"
#include "support/harness.hpp"
#include "support/warnings.hpp"

#if NCCL_CPP_HAS_WINDOWS
namespace altered_nccl {

using Api = nc::detail::NcclApi;
using Memory = nc::SymmetricBuffer<int, Tested>;

Api unaltered;

/// Lets a test replace functions in the backend's table while this lives.
struct Alteration {
  Alteration() { unaltered = api; }
  Alteration(const Alteration&) = delete;
  Alteration& operator=(const Alteration&) = delete;
  ~Alteration() {
    api.ncclCommWindowRegister = unaltered.ncclCommWindowRegister;
    api.ncclMemAlloc = unaltered.ncclMemAlloc;
    api.ncclCommSplit = unaltered.ncclCommSplit;
    api.ncclAllReduce = unaltered.ncclAllReduce;
    api.ncclAllGather = unaltered.ncclAllGather;
    api.ncclGroupEnd = unaltered.ncclGroupEnd;
  }

  Api& api = const_cast<Api&>(*tested_backend()->nccl2_api());
};

int rank_of(ncclComm_t comm) {
  int rank = -1;
  expect(ncclCommUserRank(comm, &rank) == ncclSuccess);
  return rank;
}

/// NCCL's answer where the ranks cannot map each other's memory.
ncclResult_t grant_none(ncclComm_t /*comm*/, void* /*data*/, std::size_t /*bytes*/, void** window,
                        int /*flags*/) {
  *window = nullptr;
  return ncclSuccess;
}

/// Rank 1 takes part, but registers other memory and gets no handle.
ncclResult_t deny_rank_1(ncclComm_t comm, void* data, std::size_t bytes, void** window, int flags) {
  if (rank_of(comm) != 1) return unaltered.ncclCommWindowRegister(comm, data, bytes, window, flags);
  static void* unused = nullptr;
  void* other = nullptr;
  expect(ncclMemAlloc(&other, 1) == ncclSuccess);
  *window = nullptr;
  return unaltered.ncclCommWindowRegister(comm, other, 1, &unused, flags);
}

void fall_back(Comm& comm, Stream& stream) {
  Memory data(1, comm);
  expect(!data.is_symmetric() && !data.window() && data.kind() == nc::BufferKind::cuda);
  data.copy_from({1}, stream);
  nc::all_reduce(comm, data, nc::sum, stream);
  expect(data.to_vector(stream) == Ints{comm.size()});
  for (const bool is_registered : {true, false}) {
    nc::Buckets<int, Tested> buckets(comm, {1}, {1, 4, is_registered, true});
    expect(!buckets.is_symmetric());
    expect(buckets.kind() == (is_registered ? nc::BufferKind::nccl : nc::BufferKind::cuda));
    buckets.copy_from(0, {1}, stream);
    nc::all_reduce(comm, buckets, nc::sum, stream);
    expect(buckets.to_vector(0, stream) == Ints{comm.size()});
  }
  expect(!nc::tune_symmetric(comm, 4).max_ctas);
}

// The thread blocks of rank 0's splits, of the latest split, and those with which rank 1 is quick.
// NCCL's default is 0.
Ints tried;
std::atomic<int> latest{0};
std::atomic<int> quick{0};

ncclResult_t note_split(ncclComm_t comm, int color, int key, ncclComm_t* child,
                        ncclConfig_t* config) {
  if (rank_of(comm) == 0 && color != NCCL_SPLIT_NOCOLOR) {
    const bool is_set = config != nullptr && config->minCTAs != NCCL_CONFIG_UNDEF_INT;
    if (is_set) expect(config->maxCTAs == config->minCTAs && config->cgaClusterSize == 0);
    tried.push_back(latest = is_set ? config->minCTAs : 0);
  }
  return unaltered.ncclCommSplit(comm, color, key, child, config);
}

ncclResult_t reduce_slowly(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (rank_of(comm) == 1 && latest != quick)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return unaltered.ncclAllReduce(in, out, count, type, op, comm, stream);
}

Ints settings_tried(const Ints& devices, std::optional<int> max_ctas,
                    const nc::Options& options = patient()) {
  tried.clear();
  static_cast<void>(nc::tune_symmetric(Comm::for_devices(devices, options), 4, max_ctas));
  return tried;
}

// The gathers that rank 0 has launched, in all and while rank 1 was still registering.
std::atomic<int> gathers{0};
std::atomic<int> early_gathers{0};

ncclResult_t note_gather(const void* in, void* out, std::size_t count, ncclDataType_t type,
                         ncclComm_t comm, cudaStream_t stream) {
  if (rank_of(comm) == 0) ++gathers;
  return unaltered.ncclAllGather(in, out, count, type, comm, stream);
}

thread_local bool is_slow = false;

ncclResult_t register_slowly(ncclComm_t comm, void* data, std::size_t bytes, void** window,
                             int flags) {
  is_slow = rank_of(comm) == 1;
  return unaltered.ncclCommWindowRegister(comm, data, bytes, window, flags);
}

ncclResult_t end_slowly() {
  const int before = gathers;
  const ncclResult_t result = unaltered.ncclGroupEnd();
  if (!std::exchange(is_slow, false)) return result;
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  early_gathers += gathers - before;
  return result;
}

}  // namespace altered_nccl

TEST_CASE("on a shared GPU, no rank launches a kernel while another is making its window",
          "[symmetric]") {
  const Setting allowed("NCCL_MULTI_RANK_GPU_ENABLE", "1");
  const altered_nccl::Alteration nccl;
  nccl.api.ncclAllGather = altered_nccl::note_gather;
  nccl.api.ncclCommWindowRegister = altered_nccl::register_slowly;
  nccl.api.ncclGroupEnd = altered_nccl::end_slowly;
  const auto make = [](const Comm& comm) { expect(altered_nccl::Memory(1, comm).is_symmetric()); };
  CHECK_NOTHROW(nc::run_ranks<Tested>(Ints{0, 0}, make, patient()));
  CHECK(altered_nccl::gathers > 0);
  CHECK(altered_nccl::early_gathers == 0);
}

TEST_CASE("borrowed handles of two communicators on one GPU do not wait for each other",
          "[symmetric]") {
  const auto first = Comm::for_devices({0, 1}, patient());
  const auto second = Comm::for_devices({1, 0}, patient());
  std::vector<Comm> used;
  std::vector<Comm> unused;
  used.reserve(first.size());
  for (const Comm& comm : first) used.push_back(Comm::borrow(comm.native_handle()));
  // The barrier would wait 10 s for a rank of another thread.
  std::thread([&] {
    for (const Comm& comm : second) unused.push_back(Comm::borrow(comm.native_handle()));
  }).join();
  const nc::detail::Deadline barrier(std::chrono::seconds(9));
  CHECK(altered_nccl::Memory::for_ranks(1, used)[0].is_symmetric());
  CHECK_FALSE(barrier.passed());
}

TEST_CASE("a Window warns exactly if the ranks have destroyed different ones", "[symmetric]") {
  AllRanks ranks;
  std::vector<Buffer<int>> memory;
  memory.reserve(ranks.comms.size());
  for (const Comm& comm : ranks.comms) memory.emplace_back(comm, 1, nc::BufferKind::nccl);
  auto earlier = altered_nccl::Memory::for_ranks(1, ranks.comms);
  const auto warns = [&] {
    const Warnings warnings;
    CHECK(nc::Window<int, Tested>::for_ranks(ranks.comms, memory)[0].is_granted());
    return warnings.text().find("destroyed different windows") != std::string::npos;
  };
  CHECK_FALSE(warns());
  earlier.pop_back();
  CHECK(warns());
  earlier.clear();
  CHECK_FALSE(warns());
}

TEST_CASE("all ranks get ordinary memory if any of them gets no window", "[symmetric]") {
  const altered_nccl::Alteration nccl;
  SECTION("none does") { nccl.api.ncclCommWindowRegister = altered_nccl::grant_none; }
  SECTION("one does not") { nccl.api.ncclCommWindowRegister = altered_nccl::deny_rank_1; }
  on_ranks(altered_nccl::fall_back);
}

TEST_CASE("a rank that cannot allocate symmetric memory fails the others, which would wait for it",
          "[symmetric]") {
  const altered_nccl::Alteration nccl;
  static thread_local Comm* own = nullptr;
  nccl.api.ncclMemAlloc = [](void** memory, std::size_t bytes) {
    if (own->rank() != 1) return altered_nccl::unaltered.ncclMemAlloc(memory, bytes);
    own->set_timeout(std::chrono::milliseconds(100));  // It limits the wait for others' frees.
    return ncclUnhandledCudaError;
  };
  const auto allocate = [](Comm& comm) {
    own = &comm;
    const char* cause = comm.rank() == 1 ? "ncclMemAlloc" : "could not be allocated";
    expect_throws<nc::Error>({cause}, [&] { altered_nccl::Memory(1, comm); });
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(3, allocate, patient()));
}

TEST_CASE("tuning chooses the setting with which the slowest rank is quickest", "[symmetric]") {
  const altered_nccl::Alteration nccl;
  nccl.api.ncclCommSplit = altered_nccl::note_split;
  nccl.api.ncclAllReduce = altered_nccl::reduce_slowly;
  for (const int ctas : {0, 4}) {
    altered_nccl::quick = ctas;
    const auto tune = [ctas](Comm& comm) {
      const nc::Options best = nc::tune_symmetric(comm, 4, ctas == 0 ? 4 : 8);
      expect(best.min_ctas.value_or(0) == ctas && best.max_ctas == best.min_ctas);
      expect(best.cga_cluster_size.value_or(-1) == (ctas == 0 ? -1 : 0));
    };
    CHECK_NOTHROW(nc::run_ranks<Tested>(2, tune, patient()));
  }
}

TEST_CASE("tuning tries no more thread blocks than are allowed, or fit on a shared GPU",
          "[symmetric]") {
  using altered_nccl::settings_tried;
  const altered_nccl::Alteration nccl;
  nccl.api.ncclCommSplit = altered_nccl::note_split;
  CHECK(settings_tried({0, 1}, {}) == Ints{0, 4, 8, 16, 32, 64});
  CHECK(settings_tried({0, 1}, 3) == Ints{0, 3});
  CHECK(settings_tried({0, 1, 1, 1}, {}) == Ints{0, 4, 8, 16, 21});
  CHECK(settings_tried({1, 1}, 33) == Ints{0, 4, 8, 16, 32, 33});
  CHECK(settings_tried({0}, {}).empty());
  nc::Options limited = patient();
  limited.max_ctas = 6;
  CHECK(settings_tried({0, 1}, {}, limited) == Ints{0, 4, 6});
  nccl.api.ncclCommWindowRegister = altered_nccl::grant_none;
  CHECK(settings_tried({0, 1}, {}) == Ints{0});
}
#endif
