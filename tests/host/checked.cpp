// The parts of checked mode and the recorder that need several devices, or no NCCL at all.

#include <atomic>
#include <future>
#include <nccl_cpp/host.hpp>
#include <random>

#include "support/harness.hpp"

TEST_CASE("checked mode refuses another device's memory and stream behind a plain pointer") {
  const auto comms = Comm::for_devices({0}, checked());
  const Stream own(0);
  const Stream other(3);
  Buffer<int> near(1, 0);
  Buffer<int> far(1, 3);
  expect_refusal({"output is on device 3, not on device 0"},
                 [&] { nc::all_reduce(comms[0], near, nc::single(far.data()), nc::sum, own); });
  expect_refusal({"stream is on device 3, not on device 0"},
                 [&] { nc::all_reduce(comms[0], near, nc::sum, other.native_handle()); });
  Ints mine{5};
  nc::all_reduce(comms[0], nc::single(mine.data()), near, nc::sum, own);
  CHECK(near.to_vector(own) == mine);
}

TEST_CASE("NCCL_CPP_CHECK is read as people type it, and bad settings are refused") {
  const auto is_on = [](const char* value) {
    const Setting setting("NCCL_CPP_CHECK", value);
    return nc::detail::Access::state(Comm::for_devices({0})[0])->is_checked;
  };
  for (const char* value : {"1", " 1\r\n", "TRUE", "On", "yes"}) CHECK(is_on(value));
  for (const char* value : {"", " ", "0", "False", "OFF", "no\n"}) CHECK_FALSE(is_on(value));
  expect_refusal({"NCCL_CPP_CHECK must be 1 or 0, not 'Maybe'"}, [&] { is_on("Maybe"); });
  const Setting folder("NCCL_CPP_DUMP_DIR", "/dev/null/dumps");
  expect_refusal({"NCCL_CPP_DUMP_DIR, '/dev/null/dumps': Not a directory"}, [&] { is_on("0"); });
}

TEST_CASE("the ranks of several processes' worth of devices are compared") {
  const auto id = nc::UniqueId::create<Tested>();
  const auto two_ranks = [&](int first) {
    const auto comms = Comm::for_devices(id, first, 4, {first, first + 1}, checked());
    expect_throws<nc::Mismatch>({"ranks 0-2: 0 x int32, root 0", "rank 3:    0 x int32, root 1"},
                                [&] {
                                  const Group group;
                                  for (const Comm& comm : comms)
                                    nc::broadcast(comm, nc::Span<int>(), comm.rank() / 3, nullptr);
                                });
  };
  auto other = std::async(std::launch::async, two_ranks, 2);
  CHECK_NOTHROW(two_ranks(0));
  CHECK_NOTHROW(other.get());
}

TEST_CASE("a seeded mix of correct collectives and transfers trips nothing, one wrong count does") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const auto body = [&](Comm& comm, Stream& stream) {
      Buffer<int> data(64, comm);
      std::mt19937 random(seed);
      const auto below = [&](int n) {
        return static_cast<int>(random() % static_cast<unsigned>(n));
      };
      const auto step = [&](bool errs) {
        const int from = below(comm.size());
        const int to = (from + 1 + below(comm.size() - 1)) % comm.size();
        const auto count = static_cast<std::size_t>(below(8) + int{errs && comm.rank() == to});
        const int kind = below(3);
        const Group group;
        if (kind != 0) nc::broadcast(comm, data.subspan(32, count), from, stream);
        if (kind != 1 && comm.rank() == from) nc::send(comm, data.subspan(0, count), to, stream);
        if (kind != 1 && comm.rank() == to) nc::recv(comm, data.subspan(0, count), from, stream);
      };
      for (int i = 0; i < 50; ++i) step(false);
      comm.wait(stream);
      meet_threads();
      expect_throws<nc::Mismatch>({"disagree on the count"},
                                  [&] { step(true), nc::barrier(comm, stream); });
    };
    CHECK_NOTHROW(play(body, checked()));
  }
}

TEST_CASE("the recorder keeps the last 255 calls, and another thread reads only whole ones") {
  const auto comms = Comm::for_devices({0});
  const Stream stream(0);
  Buffer<int> data(100, 0);
  std::atomic<bool> is_over{false};
  auto reader = std::async(std::launch::async, [&] {
    while (!is_over) {
      std::uint64_t last = 0;
      for (const nc::RecordedCall& call : comms[0].recent_calls()) {
        expect(call.count == call.number % 100 && call.line == static_cast<int>(call.number));
        expect(last == 0 || call.number == last + 1);
        last = call.number;
      }
    }
  });
  for (int i = 1; i <= 3000; ++i) {
    nc::broadcast(comms[0], data.subspan(0, static_cast<std::size_t>(i % 100)), 0, stream, {"", i});
  }
  is_over = true;
  CHECK_NOTHROW(reader.get());
  CHECK(comms[0].recent_calls().size() == 255);
  CHECK(comms[0].recent_calls().front().number == 2746);
}

TEST_CASE("any text stays text in JSON") {
  using nc::detail::json_string;
  CHECK(json_string("a\"\\\n\x1f/") == R"("a\"\\\u000a\u001f/")");
  CHECK(json_string("\xC3\xA9\xF0\x9F\x98\x80") == "\"\xC3\xA9\xF0\x9F\x98\x80\"");
  // Cut short, too long, and a surrogate.
  CHECK(json_string("\xE2\x82") == R"("\ufffd\ufffd")");
  CHECK(json_string("\xE0\x80\x80\xED\xA0\x80") == R"("\ufffd\ufffd\ufffd\ufffd\ufffd\ufffd")");
}

TEST_CASE("every feature has its name") {
  CHECK(to_string(nc::all_features.front()) == "groups");
  CHECK(to_string(nc::Feature::native_gather) == "native_gather");
  CHECK(nc::all_features.back() == nc::Feature::grow);
}
