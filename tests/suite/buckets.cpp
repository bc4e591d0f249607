// Buckets. g++ compiles this for Host, and nvcc for the GPU.

#include <algorithm>
#include <cstdint>
#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "support/affine.hpp"
#include "support/windows.hpp"

namespace buckets {

using Buckets = nc::Buckets<int, Tested>;

const std::vector<std::size_t> counts{0, 3, 1000, 0, 1, 70000, 64, 5, 0};

void expect_sums(const Buckets& all, const Comm& comm, const Stream& stream, int step) {
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const int wanted = triangle(comm.size()) * (static_cast<int>(i) + step);
    expect(all.to_vector(i, stream) == Ints(counts[i], wanted),
           "wrong tensor " + std::to_string(i));
  }
}

void reduce_at_once(Comm& comm, Stream& stream) {
  Buckets all(comm, counts);
  meet_threads();
  for (std::size_t i = 0; i < counts.size(); ++i) {
    expect(all.tensor(i).size() == counts[i]);
    expect(reinterpret_cast<std::uintptr_t>(all.tensor(i).data()) % 256 == 0);
    expect(all.to_vector(i, stream) == Ints(counts[i], 0), "it is not zeroed");
    all.copy_from(i, Ints(counts[i], (comm.rank() + 1) * static_cast<int>(i)), stream);
  }
  together([&] { nc::all_reduce(comm, all, nc::sum, stream); });
  expect_sums(all, comm, stream, 0);
  expect(comm.recent_calls().size() == 1);
  all.clear(stream);
  expect(all.to_vector(5, stream) == Ints(counts[5], 0));
  meet_threads();
}

void reduce_in_any_order(Comm& comm, Stream& stream) {
  Buckets all(comm, counts, {256, 4});
  const Stream other(comm);
  meet_threads();
  std::mt19937 random(static_cast<unsigned>(comm.rank()));
  std::vector<std::size_t> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  for (int step = 0; step < 8; ++step) {
    std::shuffle(order.begin(), order.end(), random);
    all.start(nc::sum);
    for (const std::size_t i : order) {
      const bool is_told = random() % 8 != 0;
      const Stream& on = is_told && random() % 2 == 0 ? other : stream;
      affine(all.tensor(i), 0, (comm.rank() + 1) * (static_cast<int>(i) + step), on);
      if (is_told) all.ready(i, on);
    }
    all.finish(stream);
    expect_sums(all, comm, stream, step);
  }
  meet_threads();
}

void start_early(Comm& comm, Stream& stream) {
  Buckets all(comm, {1, 2, 1, 1}, {8, 4, false});
  expect(all.bucket_count() == 3 && all.size() == 5);
  const auto launched_after = [&](std::size_t tensor) {
    all.ready(tensor, stream);
    Ints sizes;
    for (const nc::RecordedCall& call : comm.recent_calls())
      sizes.push_back(static_cast<int>(call.count));
    return sizes;
  };
  all.start(nc::max);
  expect(launched_after(3).empty());
  expect(launched_after(0).empty(), "a bucket overtook another");
  expect(launched_after(2) == Ints{2});
  expect(launched_after(1) == Ints{2, 2, 1});
  all.finish(stream);
  comm.wait(stream);
}

void survive_cancellations(Comm& comm, Stream& stream) {
  const std::size_t count = 1;
  Buckets all(comm, {count, 1}, {1, 4, false});
  affine({all.data(), 2}, 0, 1, stream);
  all.start(nc::sum);
  Group group;
  all.ready(1, stream);
  group.cancel();
  all.ready(0, stream);
  all.finish(stream);
  expect(all.to_vector(1, stream) == Ints{comm.size()}, "the cancelled Group lost a bucket");

  all.start(nc::sum);
  if (comm.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  all.ready(1, stream);
  all.cancel(stream);
  expect(all.to_vector(1, stream) == Ints{comm.size() * comm.size()}, "the stream did not wait");
  expect(all.to_vector(0, stream) == Ints{comm.size()});
}

nc::BucketOptions symmetric(bool is_registered = true) {
  nc::BucketOptions options{256, 4, is_registered};
  options.symmetric = true;
  return options;
}

void reduce_symmetric(Comm& comm, Stream& stream) {
  for (const bool is_registered : {true, false}) {
    Buckets all(comm, counts, symmetric(is_registered));
    meet_threads();
    expect(all.is_symmetric() == gets_windows());
    const bool registers = is_registered && nc::features::registration &&
                           nc::supports<Tested>(nc::Feature::registration);
    expect((all.kind() == nc::BufferKind::nccl) == (gets_windows() || registers));
    all.start(nc::sum);
    for (std::size_t i = counts.size(); i-- > 0;) {
      affine(all.tensor(i), 1, (comm.rank() + 1) * static_cast<int>(i), stream);  // Adds to zeros.
      all.ready(i, stream);
    }
    all.finish(stream);
    expect_sums(all, comm, stream, 0);
    meet_threads();
  }
  expect_refusal({"rank 0 asks for 1 x int32 but rank 1 asks for 2 x int32"},
                 [&] { Buckets(comm, {comm.rank() + 1}, symmetric()); });
  meet_threads();
}

}  // namespace buckets

TEST_CASE("symmetric buckets are zeroed, take a pass, and say whether they have a window",
          "[buckets][symmetric]") {
  SECTION("as they are") { on_ranks(buckets::reduce_symmetric); }
  SECTION("without windows") {
    const WithoutWindows old_library;
    on_ranks(buckets::reduce_symmetric);
  }
}

TEST_CASE("one thread makes symmetric buckets for all ranks", "[buckets][symmetric]") {
  static_assert(!nc::BucketOptions{1, 2, false}.symmetric);
  static_assert(nc::BucketOptions{1, 2, false, true}.symmetric);
  AllRanks ranks;
  CHECK(!buckets::Buckets::for_ranks(ranks.comms, {1})[0].is_symmetric());
  auto all = buckets::Buckets::for_ranks(ranks.comms, {2, 1}, buckets::symmetric());
  REQUIRE(all.size() == ranks.comms.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    CHECK(all[i].is_symmetric() == gets_windows());
    all[i].copy_from(1, {ranks.comms[i].rank() + 1}, ranks.streams[i]);
  }
  {
    const Group group;
    for (std::size_t i = 0; i < all.size(); ++i)
      nc::all_reduce(ranks.comms[i], all[i], nc::sum, ranks.streams[i]);
  }
  for (std::size_t i = 0; i < all.size(); ++i)
    CHECK(all[i].to_vector(1, ranks.streams[i]) == Ints{triangle(rank_count())});
}

TEST_CASE("a cancelled Group loses no bucket, and a cancelled pass leaves none running",
          "[buckets]") {
  on_ranks(buckets::survive_cancellations);
}

#ifndef __CUDACC__
TEST_CASE("a bucket waits for the default stream of each thread that had a part in it",
          "[buckets]") {
  const auto comms = Comm::for_devices({0});
  buckets::Buckets all(comms[0], {1, 1});
  std::promise<void> release;
  all.start(nc::sum);
  std::async(std::launch::async, [&] {
    enqueue_kernel(cudaStreamPerThread, [held = release.get_future().share()] { held.wait(); });
    all.ready(1, cudaStreamPerThread);
  }).get();
  all.ready(0, cudaStreamPerThread);
  const Stream stream(0);
  all.finish(stream);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  CHECK(!tested_backend()->stream_is_idle(stream.native_handle()));
  release.set_value();
}
#endif

TEST_CASE("buckets hand out aligned, zeroed views, and are reduced in one call",
          "[buckets][both_ways]") {
  on_ranks(buckets::reduce_at_once);
}

TEST_CASE("a pass is right whatever order and streams each rank's tensors have", "[buckets]") {
  on_ranks(buckets::reduce_in_any_order);
}

TEST_CASE("a bucket starts as soon as it and those before it are complete", "[buckets]") {
  on_ranks(buckets::start_early);
}

TEST_CASE("one thread takes all ranks through a pass, and a wait after it has their deadline",
          "[buckets]") {
  AllRanks ranks;
  std::vector<buckets::Buckets> all;
  ranks.each([&](Comm& comm, Stream& stream, Buffer<int>&) {
    all.emplace_back(comm, Ints{1});
    all.back().copy_from(0, {comm.rank() + 1}, stream);
    all.back().start(nc::sum);
  });
  {
    const Group group;
    for (std::size_t i = 0; i < all.size(); ++i) all[i].ready(0, ranks.streams[i]);
  }
  for (std::size_t i = 0; i < all.size(); ++i) all[i].finish(ranks.streams[i]);
  for (std::size_t i = 0; i < all.size(); ++i)
    CHECK(all[i].to_vector(0, ranks.streams[i]) == Ints{triangle(rank_count())});

  if (all_is_checked()) return;
  ranks.comms[0].set_timeout(std::chrono::milliseconds(300));
  all[0].start(nc::sum);
  all[0].finish(ranks.streams[0]);
  expect_throws<nc::Timeout>({"all_reduce"}, [&] { ranks.streams[0].synchronize(); });
  for (const Comm& comm : ranks.comms) comm.abort();
}

TEST_CASE("buckets refuse bad sizes and calls out of turn", "[buckets]") {
  using buckets::Buckets;
  auto comms = Comm::for_devices({0});
  const Stream stream(0);
  expect_refusal({"count of tensor 1 is -1"}, [&] { Buckets(comms[0], {1, -1}); });
  expect_refusal({"overflows"}, [&] { Buckets(comms[0], {INT64_MAX / 4, INT64_MAX / 4}); });
  expect_refusal({"power of two up to 256, not 48"}, [&] { Buckets(comms[0], {1}, {1, 48}); });
  Buckets all(comms[0], {1, 1});
  expect_refusal({"no tensor 2 of 2"}, [&] { static_cast<void>(all.tensor(2)); });
  expect_refusal({"no pass has been started"}, [&] { all.ready(0, stream); });
  all.start(nc::sum);
  expect_refusal({"neither finished nor cancelled"}, [&] { all.start(nc::sum); });
  all.ready(0, stream);
  expect_refusal({"tensor 0 is already ready"}, [&] { all.ready(0, stream); });
  all.cancel(stream);
  all.start(nc::sum);
  comms[0].close();
  expect_refusal({"the communicator is closed"}, [&] { all.finish(stream); });
  CHECK(all.to_vector(1, stream) == Ints{0});
  all = {};
  expect_refusal({"empty or moved-from"}, [&] { all.start(nc::sum); });

  comms = Comm::for_devices({0});
  Buckets none(comms[0], {0});
  none.start(nc::sum);
  CHECK_NOTHROW(none.finish(nullptr));
}
