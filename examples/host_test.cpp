// A Catch2 test of a distributed sort. It runs on the Host backend, and so needs no GPU.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstddef>
#include <nccl_cpp/host.hpp>
#include <random>
#include <vector>

namespace nc = nccl_cpp;

namespace {

using Keys = std::vector<int>;

/// A sample sort, for any backend. The ranks' results, one after another, are all keys in order.
template <class Backend>
Keys distributed_sort(const nc::Communicator<Backend>& comm, Keys keys) {
  const nc::Stream stream(comm);
  const auto ranks = static_cast<std::size_t>(comm.size());
  std::sort(keys.begin(), keys.end());

  Keys own_samples;
  for (std::size_t i = 0; i < ranks && !keys.empty(); ++i)
    own_samples.push_back(keys[i * keys.size() / ranks]);
  Keys samples;
  for (const Keys& part : nc::all_gather_value(comm, own_samples, stream))
    samples.insert(samples.end(), part.begin(), part.end());
  std::sort(samples.begin(), samples.end());

  std::vector<int> sent(ranks);
  std::size_t to = 0;
  for (const int key : keys) {
    while (to + 1 < ranks && key >= samples[(to + 1) * samples.size() / ranks]) ++to;
    ++sent[to];
  }

  const nc::Parts received = nc::exchange_counts(comm, sent, stream);
  nc::Buffer<int, Backend> in(keys.size(), comm);
  nc::Buffer<int, Backend> out(received.extent(), comm);
  in.copy_from(keys, stream);
  nc::all_to_all_v(comm, in, sent, out, received, stream);
  keys = out.to_vector(stream);
  std::sort(keys.begin(), keys.end());
  return keys;
}

using Comm = nc::Communicator<nc::Host>;

/// Ranks have different numbers of keys, with repeats, and rank 1 has none.
std::vector<Keys> make_keys(int ranks) {
  std::mt19937 engine(1);
  std::vector<Keys> parts(static_cast<std::size_t>(ranks));
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    parts[rank].resize(rank == 1 ? 0 : 100 + 30 * rank);
    for (int& key : parts[rank]) key = static_cast<int>(engine() % 200);
  }
  return parts;
}

Keys joined(const std::vector<Keys>& parts) {
  Keys all;
  for (const Keys& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Keys sorted(Keys keys) {
  std::sort(keys.begin(), keys.end());
  return keys;
}

/// Catch2's assertions are not thread-safe, so each rank leaves its result in a slot of its own.
template <class T>
T& slot(std::vector<T>& slots, const Comm& comm) {
  return slots[static_cast<std::size_t>(comm.rank())];
}

}  // namespace

TEST_CASE("the ranks end with all keys in order") {
  const int ranks = GENERATE(1, 2, 4);
  CAPTURE(ranks);
  std::vector<Keys> parts = make_keys(ranks);
  const Keys wanted = sorted(joined(parts));

  nc::run_ranks<nc::Host>(
      ranks, [&](Comm& comm) { slot(parts, comm) = distributed_sort(comm, slot(parts, comm)); });

  CHECK(joined(parts) == wanted);
  for (const Keys& part : parts) CHECK_FALSE(part.empty());
}

TEST_CASE("a failure on one rank is an error on all") {
  const int ranks = GENERATE(1, 2, 4);
  CAPTURE(ranks);
  std::vector<Keys> parts = make_keys(ranks);
  std::vector<int> errors(parts.size());

  nc::run_ranks<nc::Host>(ranks, [&](Comm& comm) {
    if (comm.rank() == ranks - 1) nc::inject_fault(comm, nc::HostFault::fails, 1);
    try {
      distributed_sort(comm, slot(parts, comm));
    } catch (const nc::Error&) {
      ++slot(errors, comm);
    }
  });

  CHECK(errors == std::vector<int>(parts.size(), 1));
}

TEST_CASE("the survivors of a lost rank sort the keys that are left") {
  const int ranks = GENERATE(2, 4);
  CAPTURE(ranks);
  std::vector<Keys> parts = make_keys(ranks);
  const Keys wanted = sorted(joined({parts.begin(), parts.end() - 1}));
  std::vector<Keys> results(parts.size());

  nc::run_ranks<nc::Host>(ranks, [&](Comm& comm) {
    const Keys& keys = slot(parts, comm);
    Keys& result = slot(results, comm);
    if (comm.rank() == ranks - 1) nc::inject_fault(comm, nc::HostFault::dies, 2);
    try {
      result = distributed_sort(comm, keys);
    } catch (const nc::Error&) {
      auto [survivors, lost] = comm.reform();
      result = distributed_sort(survivors, keys);
    }
  });

  CHECK(joined(results) == wanted);
}
