#include <array>
#include <utility>

#include "support/harness.hpp"

namespace {

template <class Owner>
void check_moves(Owner first, Owner second) {
  static_assert(std::is_nothrow_move_constructible_v<Owner>);
  static_assert(std::is_nothrow_move_assignable_v<Owner>);
  std::array<Owner, 3> owners{std::move(first), std::move(second), Owner()};
  const auto held = [&] {
    return std::array{static_cast<bool>(owners[0]), static_cast<bool>(owners[1]),
                      static_cast<bool>(owners[2])};
  };
  owners[2] = Owner(std::move(owners[0]));
  CHECK(held() == std::array{false, true, true});
  owners[1] = std::move(owners[2]);
  CHECK(held() == std::array{false, true, false});
  Owner& same = owners[1];
  owners[1] = std::move(same);
  CHECK(held() == std::array{false, true, false});
}

struct NoDefault {
  explicit NoDefault(int initial) : value(initial) {}
  int value;
};

}  // namespace

TEST_CASE("a move leaves the source empty") {
  local_devices();
  check_moves(Stream(0), Stream(0));
  check_moves(Event(0), Event(0));
  check_moves(Buffer<int>(1, 0), Buffer<int>(0, 0));
  check_moves(std::move(Comm::for_devices({0})[0]), std::move(Comm::for_devices({0})[0]));
}

TEST_CASE("a buffer is done with its source when copy_from returns") {
  const Stream stream(0);
  Buffer<int> buffer(3, 0);
  Ints source{1, 2, 3};
  buffer.copy_from(source, stream);
  source = {0, 0, 0};
  CHECK(buffer.to_vector(stream) == Ints{1, 2, 3});
  expect_refusal({"source has 2 elements but the buffer has 3"}, [&] {
    buffer.copy_from({1, 2}, stream);
  });
  CHECK(Buffer<int>(0, 0).to_vector(stream).empty());
}

TEST_CASE("a buffer holds any trivially copyable type") {
  const Stream stream(0);
  Buffer<bool> flags(2, 0);
  flags.copy_from(std::array{true, false}, stream);
  CHECK(flags.to_vector(stream) == std::vector{true, false});
  Buffer<NoDefault> values(1, 0);
  values.copy_from({NoDefault(4)}, stream);
  CHECK(values.to_vector(stream)[0].value == 4);
}

TEST_CASE("running out of memory is an error that keeps CUDA's code") {
  try {
    const Buffer<char> buffer(std::size_t{1} << 50U, 0);
    FAIL("a pebibyte was allocated");
  } catch (const nc::Error& error) {
    CHECK(error.cuda_result() == cudaErrorMemoryAllocation);
  }
  CHECK(Buffer<char>(1, 0));
}

TEST_CASE("an event orders two streams and measures time", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const Stream other(comm);
    Event start(comm);
    Event end(comm);
    auto data = buffer_of({1}, comm, stream);
    expect(end.ready());
    start.record(stream);
    together([&] { nc::all_reduce(comm, data, nc::sum, stream); });
    end.record(stream);
    other.wait_event(end);
    expect(data.to_vector(other) == Ints{comm.size()});
    end.synchronize();
    expect(end.ready() && end.since(start).count() > 0);
  });
}

TEST_CASE("a stream can be adopted, but not a default one") {
  const Stream stream = Stream::adopt(tested_backend()->create_stream(0, cudaStreamNonBlocking), 0);
  CHECK_NOTHROW(stream.synchronize());
  expect_refusal({"default stream"}, [] { Stream::adopt(nullptr, 0); });
}

TEST_CASE("buffers come and go while other ranks are ahead", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto total = buffer_of({0}, comm, stream);
    for (int i = 0; i < 50; ++i) {
      const Stream side(comm);
      together([&] { nc::all_reduce(comm, buffer_of({i}, comm, side), total, nc::sum, stream); });
    }
    expect(total.to_vector(stream) == Ints{49 * comm.size()});
  });
}
