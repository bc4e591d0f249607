// Arguments as a program written for CUDA and NCCL has them.

#include <array>
#include <type_traits>

#include "support/harness.hpp"

namespace arguments {
namespace {

bool takes_ref(nc::StreamRef /*stream*/) { return true; }
bool takes_ref(cudaStream_t /*stream*/) { return false; }

struct NamedStream : Stream {
  using Stream::Stream;
};

static_assert(!std::is_convertible_v<Stream&, bool> &&
              !std::is_convertible_v<Stream, cudaStream_t>);

}  // namespace

TEST_CASE("a Span is copied to and from the host, after its stream's work",
          "[arguments][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({7, 7, 7, 7}, comm, stream);
    const nc::Span middle(data.data() + 1, 2);
    middle.copy_from({1, 2}, stream);
    together([&] { nc::all_reduce(comm, middle, nc::sum, stream); });
    expect(nc::Span<const int>(middle).to_vector(stream) == Ints{comm.size(), 2 * comm.size()});
    middle.copy_from<Tested>(std::array{3, 4}, stream.native_handle());
    expect(middle.to_vector<Tested>(stream.native_handle()) == Ints{3, 4});
    expect(nc::Span(data).to_vector<Tested>(nullptr) == Ints{7, 3, 4, 7});
    expect(nc::Span<int>().to_vector(stream).empty());

    expect_refusal({"has 1 elements"}, [&] { middle.copy_from({1}, stream); });
    expect_refusal({"is null"}, [&] { nc::Span<int>(nullptr, 1).copy_from({1}, stream); });
    expect_refusal({"stream is empty"}, [&] { middle.copy_from({1, 2}, Stream()); });
    Group group;
    nc::all_reduce(comm, data, nc::sum, stream);
    expect_refusal({"would run before"}, [&] { middle.copy_from({1, 2}, stream); });
    expect_refusal({"Group"}, [&] { static_cast<void>(middle.to_vector(stream)); });
    group.cancel();
  });
}

TEST_CASE("a copy of a Span follows the memory's device", "[arguments]") {
  AllRanks ranks;
  if (ranks.comms[0].device() == ranks.comms[1].device()) SKIP("the ranks share a device");
  const nc::Span span(ranks.data[1]);
  expect_refusal({"the stream is on device"}, [&] { span.copy_from({1}, ranks.streams[0]); });
  {
    const Group group;
    ranks.each(
        [](Comm& comm, Stream&, auto& data) { nc::all_reduce(comm, data, nc::sum, nullptr); });
  }
  CHECK(span.to_vector<Tested>(nullptr) == Ints{triangle(rank_count())});
  nc::wait(ranks.comms, nullptr);
}

TEST_CASE("ncclSum and its kin are reductions", "[arguments]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto ranks = static_cast<std::size_t>(comm.size());
    auto data = buffer_of(Ints(ranks, comm.rank() + 1), comm, stream);
    Buffer<int> out(comm, 1);
    nc::all_reduce(comm, data.subspan(0, 1), out, ncclSum, stream);
    expect(out.to_vector(stream) == Ints{triangle(comm.size())});
    nc::reduce_scatter_v(comm, data, out, Ints(ranks, 1), ncclMax, stream);
    expect(out.to_vector(stream) == Ints{comm.size()});
    expect(nc::all_reduce_value(comm, comm.rank() + 5, ncclMin, stream) == 5);

    const auto other = static_cast<ncclRedOp_t>(5);
    expect_refusal({"all_reduce", "5 is not a built-in"},
                   [&] { nc::all_reduce(comm, data, other, stream); });
    expect_refusal({"5 is not a built-in"},
                   [&] { nc::reduce_scatter_v(comm, data, Ints(ranks, 1), other, stream); });
    expect_refusal({"sum cannot reduce bool"},
                   [&] { nc::all_reduce(comm, nc::Span<bool>(), ncclSum, stream); });
  });
}

TEST_CASE("a Stream converts to its handle, and is still a StreamRef first", "[arguments]") {
  const NamedStream stream(0);
  cudaStream_t handle = stream;
  CHECK(handle == stream.native_handle());
  CHECK(takes_ref(stream));
  CHECK(takes_ref(Stream(0)));
  CHECK_FALSE(takes_ref(handle));
  CHECK(nc::detail::StreamOn<Tested>(stream).device == 0);
  const Stream empty;
  CHECK_THROWS_AS(handle = empty, nc::InvalidArgument);
}

TEST_CASE("a Buffer takes its communicator first", "[arguments][both_ways]") {
  on_ranks([](Comm& comm, Stream&) {
    const Buffer<int> plain(comm, 3);
    const Buffer<int> pinned(comm, 0, nc::BufferKind::pinned);
    expect(plain.size() == 3 && plain.device() == comm.device());
    expect(plain.kind() == nc::BufferKind::cuda && pinned.kind() == nc::BufferKind::pinned);
    expect_refusal({"communicator is empty"}, [] { const Buffer<int> buffer(Comm(), 1); });
  });
}

}  // namespace arguments
