#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "support/harness.hpp"

namespace {
struct Metres {
  float value;
};
struct Convertible {
  operator cudaStream_t() const { return handle; }
  cudaStream_t handle;
};
}  // namespace

template <>
struct nc::DataTypeOf<Metres> {
  static constexpr ncclDataType_t value = ncclFloat;
};

TEST_CASE("a rank may pass an empty buffer that it does not use", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const int root = comm.size() - 1;
    const bool is_root = comm.rank() == root;
    const auto ranks = static_cast<std::size_t>(comm.size());
    auto own = buffer_of({comm.rank() + 1}, comm, stream);
    auto one = is_root ? Buffer<int>(1, comm) : Buffer<int>();
    auto all = is_root ? Buffer<int>(ranks, comm) : Buffer<int>();
    Buffer<int> out(1, comm);

    together([&] { nc::gather(comm, own, all, root, stream); });
    together([&] {
      is_root ? nc::scatter(comm, all, out, root, stream)
              : nc::scatter(comm, {}, out, root, stream);
    });
    expect(out.to_vector(stream) == Ints{comm.rank() + 1});

    together([&] { nc::reduce(comm, own, one, nc::sum, root, stream); });
    const auto in = is_root ? nc::DynamicSpan(one.data(), 1, ncclInt) : nc::DynamicSpan();
    together([&] { nc::broadcast(comm, in, out, root, stream); });
    expect(out.to_vector(stream) == Ints{triangle(comm.size())});
  });
}

TEST_CASE("two buffers that lie as NCCL's in-place rule says are accepted", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto rank = static_cast<std::size_t>(comm.rank());
    auto all =
        buffer_of(Ints(static_cast<std::size_t>(comm.size()), comm.rank() + 1), comm, stream);
    together([&] { nc::all_gather(comm, all.subspan(rank, 1), all, stream); });
    together(
        [&] { nc::reduce_scatter(comm, all, nc::single(all.data() + rank), nc::sum, stream); });
    together([&] { nc::all_reduce(comm, all.subspan(0, 1), all.subspan(0, 1), nc::max, stream); });
    const Ints result = all.to_vector(stream);
    expect(result[0] == comm.size());
    expect(result[rank] == (comm.rank() + 1) * comm.size());
  });
}

TEST_CASE("long, long long, char and a user's type are reduced", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto check = [&](auto one) {
      auto data = buffer_of(std::vector{one}, comm, stream);
      together([&] { nc::all_reduce(comm, data, nc::sum, stream); });
      return data.to_vector(stream)[0];
    };
    expect(check(1L << 40) == comm.size() * (1L << 40));
    expect(check(-(1LL << 40)) == comm.size() * -(1LL << 40));
    expect(check(char{3}) == 3 * comm.size());
    expect(check(Metres{0.5F}).value == 0.5F * static_cast<float>(comm.size()));
  });
}

TEST_CASE("ungrouped transfers between two ranks match in order") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of(comm.rank() == 0 ? Ints{1, 2, 3} : Ints{0, 0, 0}, comm, stream);
    if (comm.rank() == 0) {
      nc::send(comm, data.subspan(0, 1), 1, stream);
      nc::send(comm, data.subspan(1, 2), 1, stream);
    } else if (comm.rank() == 1) {
      nc::recv(comm, data.subspan(2, 1), 0, stream);
      nc::recv(comm, data.subspan(0, 2), 0, stream);
      expect(data.to_vector(stream) == Ints{2, 3, 1});
    }
    comm.wait(stream);
  });
}

TEST_CASE("a rank sends to itself in a group or with send_recv", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({7, 0, 0}, comm, stream);
    together([&] {
      nc::send_recv(comm, data.subspan(0, 1), comm.rank(), data.subspan(1, 1), comm.rank(), stream);
    });
    together([&] {
      const Group group;
      nc::recv(comm, data.subspan(2, 1), comm.rank(), stream);
      nc::send(comm, data.subspan(1, 1), comm.rank(), stream);
    });
    expect(data.to_vector(stream) == Ints{7, 7, 7});
  });
}

TEST_CASE("operations run on the default streams and on a raw one", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto check = [&](auto handle) {
      Buffer<int> data(1, comm);
      data.copy_from({comm.rank() + 1}, handle);
      together([&] { nc::all_reduce(comm, data, nc::sum, handle); });
      comm.wait(handle);
      expect(data.to_vector(handle) == Ints{triangle(comm.size())});
    };
    check(stream.native_handle());
    check(nc::StreamRef(stream));
    check(Convertible{stream.native_handle()});
    // Ranks on one stream would wait for each other. Threads that share a GPU share its legacy
    // stream, and the ranks of one thread also its per-thread stream.
    const bool shares_gpu =
        on_gpu() && ranks_are_threads() && comm.size() > nc::device_count<Tested>();
    if (!tested_backend()->is_non_blocking({}) && !(shares_gpu && has_one_thread()))
      check(cudaStreamPerThread);
    if (!shares_gpu) {
      check(nullptr);
      check(cudaStreamLegacy);
    }
  });
}

TEST_CASE("barrier returns only when the last rank has reached it") {
  local_devices();
  std::atomic<int> arrived{0};
  on_ranks([&](Comm& comm, Stream& stream) {
    for (int round = 1; round <= 3; ++round) {
      if (comm.rank() == round % comm.size()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
      }
      ++arrived;
      nc::barrier(comm, stream);
      expect(arrived >= round * comm.size());
    }
  });
}

TEST_CASE("a transfer and a reduction of more than 2^31 elements", "[.large]") {
  on_ranks([](Comm& comm, Stream& stream) {
    constexpr std::size_t count = (std::size_t{1} << 31U) + 5;
    // Element i is factor * (i % 251). Copies make it quickly, even in an unoptimised build.
    const auto pattern = [](std::size_t factor) {
      std::vector<std::uint8_t> values(count);
      for (std::size_t i = 0; i < 251; ++i) values[i] = static_cast<std::uint8_t>(factor * i);
      for (std::size_t done = 251; done < count; done *= 2)
        std::copy_n(values.data(), std::min(done, count - done), &values[done]);
      return values;
    };
    auto data = buffer_of(pattern(comm.rank() == 0 ? 1 : 0), comm, stream);
    if (comm.rank() == 0) nc::send(comm, data, 1, stream);
    if (comm.rank() == 1) nc::recv(comm, data, 0, stream);
    nc::all_reduce(comm, data, nc::sum, stream);
    expect(data.to_vector(stream) == pattern(2));
  });
}
