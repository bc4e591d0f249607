// Each mistake is refused before the backend sees it, and leaves the communicator usable.

#include <cstdint>
#include <limits>

#include "support/harness.hpp"

using std::to_string;

namespace {

/// `part(offset, count)` views one buffer that is large enough for every case.
template <class Body>
void on_ranks_then_usable(const Body& body) {
  on_ranks([&](Comm& comm, Stream& stream) {
    auto memory = buffer_of(Ints(256, 5), comm, stream);
    body(comm, stream,
         [&](std::size_t offset, std::size_t count) { return memory.subspan(offset, count); });
    expect(memory.to_vector(stream) == Ints(256, 5));
    expect_usable(comm, stream);
  });
}

}  // namespace

TEST_CASE("an error names the operation, the rank, the values and the line", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& stream, auto part) {
    std::string message;
    const int line = __LINE__ + 2;
    try {
      nc::all_reduce(comm, part(0, 8), part(8, 7), nc::sum, stream);
    } catch (const nc::InvalidArgument& error) {
      message = error.what();
    }
    expect(message == "all_reduce on rank " + to_string(comm.rank()) + " of " +
                          to_string(comm.size()) + " (" __FILE__ ":" + to_string(line) +
                          "): the input has 8 elements, so the output needs 8, but it has 7",
           message);
  });
}

TEST_CASE("sizes that do not fit are refused", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& s, auto part) {
    const auto n = static_cast<std::size_t>(comm.size());
    const int me = comm.rank();
    const auto in = part(0, 2);
    const auto whole = part(0, 2 * n);
    const auto odd = part(0, 2 * n + 1);
    const auto out = part(100, 1);
    const std::string needs_whole = "needs " + to_string(2 * n);
    expect_refusal({"reduce", "needs 2"}, [&] { nc::reduce(comm, in, out, nc::sum, me, s); });
    expect_refusal({"broadcast", "needs 2"}, [&] { nc::broadcast(comm, in, out, me, s); });
    expect_refusal({"all_gather", needs_whole}, [&] { nc::all_gather(comm, in, out, s); });
    expect_refusal({"gather", needs_whole}, [&] { nc::gather(comm, in, out, me, s); });
    expect_refusal({"scatter", "needs 2"}, [&] { nc::scatter(comm, whole, out, me, s); });
    expect_refusal({"needs 2"}, [&] { nc::reduce_scatter(comm, whole, out, nc::sum, s); });
    expect_refusal({"all_to_all", needs_whole}, [&] { nc::all_to_all(comm, whole, out, s); });

    const std::string uneven = to_string(2 * n + 1) + " elements, which " + to_string(n) + " ranks";
    expect_refusal({uneven}, [&] { nc::all_gather(comm, odd, s); });
    expect_refusal({uneven}, [&] { nc::reduce_scatter(comm, odd, nc::sum, s); });
    expect_refusal({uneven}, [&] { nc::gather(comm, odd, 0, s); });
    expect_refusal({uneven}, [&] { nc::scatter(comm, odd, 0, s); });
    expect_refusal({uneven}, [&] { nc::all_to_all(comm, odd, part(100, 2 * n + 1), s); });
  });
}

TEST_CASE("a bad root or peer is refused", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& s, auto part) {
    const auto data = part(0, static_cast<std::size_t>(comm.size()));
    for (const int bad : {-1, comm.size()}) {
      const std::string text = to_string(bad) + " is not in 0.." + to_string(comm.size() - 1);
      expect_refusal({"root " + text}, [&] { nc::reduce(comm, data, nc::sum, bad, s); });
      expect_refusal({"root " + text}, [&] { nc::broadcast(comm, data, bad, s); });
      expect_refusal({"root " + text}, [&] { nc::gather(comm, data, bad, s); });
      expect_refusal({"root " + text}, [&] { nc::scatter(comm, data, bad, s); });
      expect_refusal({"peer " + text}, [&] { nc::send(comm, data, bad, s); });
      expect_refusal({"peer " + text}, [&] { nc::recv(comm, data, bad, s); });
      expect_refusal({"peer " + text}, [&] { nc::send_recv(comm, data, 0, part(99, 1), bad, s); });
    }
  });
}

TEST_CASE("a transfer to oneself needs its other half", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& s, auto part) {
    const int me = comm.rank();
    expect_refusal({"matching recv"}, [&] { nc::send(comm, part(0, 1), me, s); });
    expect_refusal({"matching send"}, [&] {
      const Group group;
      nc::all_reduce(comm, part(8, 1), nc::sum, s);
      nc::recv(comm, part(0, 1), me, s);
    });
    expect_refusal({"sends itself 1 x int32 but receives 2 x int32"},
                   [&] { nc::send_recv(comm, part(0, 1), me, part(1, 2), me, s); });
  });
}

TEST_CASE("a null buffer and a size that overflows are refused", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& s, auto part) {
    const nc::Span<int> null(nullptr, 4);
    expect_refusal({"input is null", "4"}, [&] { nc::all_reduce(comm, null, nc::sum, s); });
    expect_refusal({"output is null"}, [&] { nc::all_reduce(comm, part(0, 4), null, nc::sum, s); });
    expect_refusal({"output is null"}, [&] { nc::recv(comm, null, 0, s); });

    constexpr std::size_t most = std::numeric_limits<std::size_t>::max();
    for (const std::size_t count : {most, most / 4 + 2, most / 8 + 1}) {
      const nc::Span huge(part(0, 1).data(), count);
      expect_refusal({to_string(count), "overflows"}, [&] { nc::broadcast(comm, huge, 0, s); });
      expect_refusal({to_string(count), "overflows"}, [&] { Buffer<int>(count, comm); });
    }
    expect_refusal({"do not fit in 4"}, [&] { static_cast<void>(part(0, 4).subspan(2, most)); });
  });
}

TEST_CASE("an overlap other than in place is refused", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& s, auto part) {
    const auto n = static_cast<std::size_t>(comm.size());
    const auto whole = part(0, n);
    const auto other = part((static_cast<std::size_t>(comm.rank()) + 1) % n, 1);
    const int me = comm.rank();
    expect_refusal({"overlap", "starts at byte 4", "must start at byte 0"},
                   [&] { nc::all_reduce(comm, part(0, 4), part(1, 4), nc::sum, s); });
    expect_refusal({"overlap"}, [&] { nc::reduce(comm, part(3, 4), part(0, 4), nc::sum, me, s); });
    expect_refusal({"overlap"}, [&] { nc::broadcast(comm, part(0, 4), part(3, 4), me, s); });
    expect_refusal({"overlap"}, [&] { nc::all_gather(comm, other, whole, s); });
    expect_refusal({"overlap"}, [&] { nc::gather(comm, other, whole, me, s); });
    expect_refusal({"overlap"}, [&] { nc::reduce_scatter(comm, whole, other, nc::sum, s); });
    expect_refusal({"overlap"}, [&] { nc::scatter(comm, whole, other, me, s); });
    expect_refusal({"cannot be in place"}, [&] { nc::all_to_all(comm, whole, whole, s); });
    expect_refusal({"cannot be in place"}, [&] { nc::send_recv(comm, whole, 0, whole, 0, s); });
  });
}

TEST_CASE("a DynamicSpan gets the compile-time checks at run time", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& s, auto part) {
    int* data = part(0, 8).data();
    const nc::DynamicSpan ints(data, 2, ncclInt);
    const nc::DynamicSpan floats(data + 2, 2, ncclFloat);
    const nc::DynamicSpan read_only(static_cast<const int*>(data + 4), 2, ncclInt);
    const nc::DynamicSpan askew(reinterpret_cast<char*>(data) + 1, 2, ncclInt);
    expect_refusal({"input is int32 but the output is float"},
                   [&] { nc::all_reduce(comm, ints, floats, nc::sum, s); });
    expect_refusal({"input is float but the output is int32"},
                   [&] { nc::all_reduce(comm, floats, part(6, 2), nc::sum, s); });
    expect_refusal({"const"}, [&] { nc::all_reduce(comm, ints, read_only, nc::sum, s); });
    expect_refusal({"const"}, [&] { nc::recv(comm, read_only.subspan(0, 1), 0, s); });
    expect_refusal({"not aligned for int32"}, [&] { nc::all_reduce(comm, askew, nc::sum, s); });
    expect_refusal({"13 is not an ncclDataType_t"},
                   [&] { nc::DynamicSpan(data, 1, static_cast<ncclDataType_t>(13)); });
    expect_refusal({"7 is not a built-in"}, [&] { nc::Reduction(static_cast<ncclRedOp_t>(7)); });
  });
}

TEST_CASE("waiting, reading back or overtaking inside an open group is refused") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({1}, comm, stream);
    Event event(comm);
    Group group;
    nc::all_reduce(comm, data, nc::sum, stream);
    expect_refusal({"wait", "open Group"}, [&] { comm.wait(stream); });
    expect_refusal({"to_vector", "open Group"}, [&] { static_cast<void>(data.to_vector(stream)); });
    expect_refusal({"open Group"}, [&] { stream.synchronize(); });
    expect_refusal({"open Group"}, [&] { event.synchronize(); });
    expect_refusal({"close", "open Group"}, [&] { comm.close(); });
    expect_refusal({"open Group"}, [&] { Comm::for_devices({0}); });
    expect_refusal({"before the open Group's all_reduce"}, [&] { event.record(stream); });
    expect_refusal({"before the open Group's all_reduce"}, [&] { stream.wait_event(event); });
    expect_refusal({"before the open Group's all_reduce"}, [&] { data.copy_from({9}, stream); });
    group.end();
    expect(data.to_vector(stream) == Ints{comm.size()});
  });
}

TEST_CASE("an empty object is refused", "[both_ways]") {
  on_ranks_then_usable([](Comm& comm, Stream& stream, auto part) {
    const Comm no_comm;
    const Stream no_stream;
    Buffer<int> no_buffer;
    Event no_event;
    const auto data = part(0, 1);
    expect_refusal({"communicator is empty"}, [&] { nc::broadcast(no_comm, data, 0, stream); });
    expect_refusal({"communicator is empty"}, [&] { no_comm.wait(stream); });
    expect_refusal({"communicator is empty"}, [&] { static_cast<void>(no_comm.rank()); });
    expect_refusal({"communicator is empty"}, [&] { Buffer<int>(1, no_comm); });
    expect_refusal({"stream is empty"}, [&] { nc::broadcast(comm, data, 0, no_stream); });
    expect_refusal({"stream is empty"}, [&] { comm.wait(nc::StreamRef(no_stream)); });
    expect_refusal({"stream is empty"}, [&] { static_cast<void>(no_stream.native_handle()); });
    expect_refusal({"moved-from Buffer"},
                   [&] { nc::all_reduce(comm, no_buffer, nc::sum, stream); });
    expect_refusal({"buffer is empty"}, [&] { static_cast<void>(no_buffer.to_vector(stream)); });
    expect_refusal({"buffer is empty"}, [&] { nc::Span<int>{no_buffer}; });
    expect_refusal({"event is empty"}, [&] { no_event.record(stream); });
    expect_refusal({"event is empty"}, [&] { stream.wait_event(no_event); });
  });
}
