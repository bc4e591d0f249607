// Checked mode on splits, and on the order of transfers and collectives.

#include <chrono>
#include <memory>

#include "support/harness.hpp"

namespace checked_order {

using Lines = std::vector<std::string>;
constexpr std::chrono::milliseconds soon{700};

Lines titles(const Comm& comm) {
  Lines lines;
  for (const nc::RecordedCall& call : comm.recent_calls())
    lines.push_back(call.operation + std::to_string(call.number));
  return lines;
}

#if NCCL_CPP_HAS_SPLIT
TEST_CASE("a split is a numbered collective of its parent in every mode", "[order]") {
  need(nc::Feature::split);
  const auto body = [](Comm& comm, Stream& stream) {
    nc::barrier(comm, stream);
    if (comm.rank() == 0) expect_refusal({"not -2"}, [&] { static_cast<void>(comm.split(-2)); });
    meet_threads();
    const Comm child = comm.split(comm.rank() == 0 ? nc::no_color : 0, 0, nc::CallSite{"a.cpp", 7});
    expect(to_string(comm.recent_calls().back()) == "split #2 (a.cpp:7)");
    expect(!child || child.recent_calls().empty());
#if NCCL_CPP_HAS_SHRINK
    const bool shrinks = comm.rank() != 0 && nc::supports<Tested>(nc::Feature::shrink);
    const Comm rest = shrinks ? comm.shrink({0}) : Comm();
#endif
    meet_threads();
    nc::barrier(comm, stream);
    meet_threads();
    expect(titles(comm) == Lines{"barrier1", "split2", "barrier3"});
  };
  CHECK_NOTHROW(play(body, patient()));
  CHECK_NOTHROW(play(body, checked()));
}

TEST_CASE("a rank that makes a collective in place of a split is named", "[order]") {
  need(nc::Feature::split);
  const auto body = [](Comm& comm, Stream& stream) {
    expect_throws<nc::Mismatch>(
        {"collective #1: ranks disagree on the operation", " split (", " barrier (", "\n  rank 0:"},
        [&] { comm.rank() == 0 ? nc::barrier(comm, stream) : static_cast<void>(comm.split(0)); });
  };
  CHECK_NOTHROW(play(body, checked()));
}

TEST_CASE("the ranks that split are listed apart from the one that does not", "[order]") {
  need_simulator();
  const auto body = [](Comm& comm) {
    const Stream stream(comm);
    expect_throws<nc::Mismatch>(
        {"collective #1: ranks disagree on the operation", "ranks 0-1: split (",
         "rank 2:    barrier ("},
        [&] { comm.rank() == 2 ? nc::barrier(comm, stream) : static_cast<void>(comm.split(0)); });
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(3, body, checked()));
}

TEST_CASE("a rank that skips a split is named", "[order]") {
  need_simulator();
  const auto body = [](Comm& comm) {
    if (comm.rank() == 1) return;
    expect_throws<nc::Timeout>({"split #1: rank 1 left the communicator without making this call"},
                               [&] { static_cast<void>(comm.split(0)); });
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(3, body, checked()));

  auto comms = Comm::for_devices({0, 1}, checked());
  comms[0].set_timeout(soon);
  expect_throws<nc::Timeout>({"split #1: rank 1 never arrived"},
                             [&] { static_cast<void>(comms[0].split(0)); });
}
#endif

#if NCCL_CPP_HAS_GROW
TEST_CASE("ranks that grow to different sizes are named", "[order]") {
  need_simulator();
  const auto body = [](Comm& comm) {
    expect_throws<nc::Mismatch>(
        {"grow #1: ranks disagree on the new size", "rank 1: grow for 4 ranks ("},
        [&] { static_cast<void>(comm.grow(3 + comm.rank())); });
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(2, body, checked()));
}
#endif

#if NCCL_CPP_HAS_SEND_RECV
/// Rank 0 makes its half of a transfer and then a collective, and rank 1 does the reverse.
struct Crossing {
  Comm& comm;
  const Stream stream{comm};
  Buffer<int> data = buffer_of(Ints(8, 1), comm, stream);

  void transfer(int line) {
    if (comm.rank() == 0) nc::send(comm, data.subspan(0, 4), 1, stream, {"a.cpp", line});
    if (comm.rank() == 1) nc::recv(comm, data.subspan(0, 4), 0, stream, {"a.cpp", line});
  }
  void sum(int line) { nc::all_reduce(comm, data.subspan(4, 4), nc::sum, stream, {"a.cpp", line}); }

  void connect() {
    transfer(1);
    sum(2);
    comm.wait(stream);
    meet();
  }
  /// Gives the ranks little time only once both are here.
  void meet() {
    nc::all_reduce(comm, nc::Span<int>(), nc::sum, stream);
    comm.set_timeout(soon);
  }
};

void expect_crossing(std::initializer_list<std::string> parts,
                     const std::function<void(Crossing&)>& calls) {
  const auto body = [&](Comm& comm) {
    Crossing ranks{comm};
    std::string message;
    try {
      calls(ranks);
      comm.wait(ranks.stream);
    } catch (const nc::Timeout& error) {
      message = error.what();
    }
    for (const std::string& part : parts)
      expect(message.find(part) != std::string::npos,
             nc::detail::concat("no '", part, "' in: ", message));
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(2, body, checked()));
}

TEST_CASE("a transfer and a collective in opposite order are named with their sites", "[order]") {
  need_simulator();
  expect_crossing({"transfer #2 from rank 0 to rank 1 and all_reduce #3 are in opposite order",
                   "\n  rank 0: send #2 of 4 x int32 to 1 (a.cpp:10), then all_reduce #3 of 4 x "
                   "int32, sum (a.cpp:11)",
                   "\n  rank 1: all_reduce #3 of 4 x int32, sum (a.cpp:20), then recv #2 of 4 x "
                   "int32 from 0 (a.cpp:21)"},
                  [](Crossing& own) {
                    own.connect();
                    if (own.comm.rank() == 0) own.transfer(10), own.sum(11);
                    if (own.comm.rank() == 1) own.sum(20), own.transfer(21);
                  });
}

TEST_CASE("they are named too if a rank is held up between the two", "[order]") {
  need_simulator();
  expect_crossing(
      {"opposite order", "\n  rank 0: send #1 of 4 x int32 to 1 (a.cpp:10), before all_reduce #2",
       "\n  rank 1: all_reduce #2 of 4 x int32, sum (a.cpp:20), before any such recv"},
      [](Crossing& own) {
        own.meet();
        if (own.comm.rank() == 1) return own.sum(20), own.transfer(21);
        own.comm.set_timeout(patient().timeout);
        own.transfer(10);
        own.comm.wait(own.stream);
        own.sum(11);
      });
}

TEST_CASE("grouped calls may come in either order", "[order]") {
  need_simulator();
  const auto body = [](Comm& comm) {
    Crossing own{comm};
    // Checked mode cannot see a raw group, and there finds the calls in opposite order.
    for (const bool is_raw : {false, true}) {
      if (is_raw) tested_backend()->group_start();
      {
        const std::unique_ptr<Group> group = is_raw ? nullptr : std::make_unique<Group>();
        if (comm.rank() == 0) own.transfer(10), own.sum(11);
        if (comm.rank() == 1) own.sum(20), own.transfer(21);
      }
      if (is_raw) tested_backend()->group_end();
      expect(own.data.to_vector(own.stream).back() == (is_raw ? 4 : 2));
    }
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(2, body, checked()));
}
#endif

}  // namespace checked_order
