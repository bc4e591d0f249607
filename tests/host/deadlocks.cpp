// Host ends a deadlock that it can prove, and nothing else. No deadline here is ever reached.

#include <sys/wait.h>
#include <unistd.h>
#include <nccl_cpp/detail/host/quiescence.hpp>

#include <chrono>
#include <future>
#include <nccl_cpp/host.hpp>
#include <thread>

#include "support/harness.hpp"
#include "support/usage.hpp"

namespace {

constexpr nc::CallSite on_first{"job.cpp", 10};
constexpr nc::CallSite on_second{"job.cpp", 20};

/// Two ranks, each with two communicators and two streams.
struct Pair {
  Comm& first;
  Comm second = first.split(0);
  const Stream stream{first};
  const Stream other{first};
  Buffer<int> data{2, first};
  const int rank = first.rank();

  void sum_first(const Stream& on) {
    nc::all_reduce(first, data.subspan(0, 1), nc::sum, on, on_first);
  }
  void sum_second(const Stream& on) {
    nc::all_reduce(second, data.subspan(1, 1), nc::sum, on, on_second);
  }
};

template <class Body>
void on_pair(const Body& body) {
  const auto run = [&](Comm& comm) {
    Pair pair{comm};
    body(pair);
    nc::wait({&pair.first, &pair.second}, pair.stream);
    nc::wait({&pair.first, &pair.second}, pair.other);
  };
  nc::run_ranks<Tested>(2, run, patient());
}

template <class Action>
void expect_deadlock(std::initializer_list<std::string> parts, const Action& action) {
  expect_throws<nc::Timeout>(parts, action, {"deadlock"});
  SUCCEED();
}

void skip_beside_other_threads() {
  if (Usage::settled().threads > 1 + nc::detail::process::quiescence().workers) {
    SKIP("the process has a thread of unknown purpose, such as a sanitizer's");
  }
}

void rest(int milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

}  // namespace

TEST_CASE("ungrouped sends around a ring are a deadlock") {
  const auto ring = [](Comm& comm) {
    const Stream stream(comm);
    Buffer<int> data(2, comm);
    nc::send(comm, data.subspan(0, 1), (comm.rank() + 1) % 3, stream, on_first);
    nc::recv(comm, data.subspan(1, 1), (comm.rank() + 2) % 3, stream);
  };
  expect_deadlock({"\n  rank 0 on device 0: send of 1 x int32 to 1 (job.cpp:10) waits for rank 1"
                   "\n  rank 1 on device 1: send of 1 x int32 to 2 (job.cpp:10) waits for rank 2"
                   "\n  rank 2 on device 2: send of 1 x int32 to 0 (job.cpp:10) waits for rank 0"},
                  [&] { nc::run_ranks<Tested>(3, ring, patient()); });
}

TEST_CASE("waiting for a rank that has returned or closed is a deadlock") {
  const auto body = [](Comm& comm, Stream& stream) {
    Buffer<int> data(1, comm);
    if (comm.rank() == 0) nc::recv(comm, data, 1, stream, on_first), comm.wait(stream);
  };
  const std::string line =
      "recv of 1 x int32 from 1 (job.cpp:10) waits for rank 1, which has returned";
  expect_deadlock({line}, [&] { play(body, patient()); });
  AllRanks ranks;
  ranks.comms[1].close();
  expect_deadlock({line}, [&] { body(ranks.comms[0], ranks.streams[0]); });
}

TEST_CASE("a forked child does not count its parent's threads") {
  const Stream stream(0);
  stream.synchronize();
  const nc::detail::JoiningThread joining;
  const pid_t child = fork();
  if (child == 0)
    _exit(nc::detail::process::quiescence().workers + nc::detail::process::joining_threads());
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

#if NCCL_CPP_HAS_SPLIT
TEST_CASE("two communicators in different orders on one stream are a deadlock") {
  const Setting off("NCCL_CPP_CHECK", "0");
  expect_deadlock(
      {"each of these holds up",
       "\n  rank 0 on device 0: all_reduce of 1 x int32, sum (job.cpp:10) waits for rank 1"
       "\n  rank 1 on device 1: all_reduce of 1 x int32, sum (job.cpp:20) waits for rank 0"},
      [] {
        on_pair([](Pair& p) {
          if (p.rank == 1) p.sum_second(p.stream);
          p.sum_first(p.stream);
          if (p.rank == 0) p.sum_second(p.stream);
        });
      });
}

TEST_CASE("so is a cycle through an event") {
  const Setting off("NCCL_CPP_CHECK", "0");
  expect_deadlock({"each of these holds up", "stream of device 0: waits for an event"}, [] {
    on_pair([](Pair& p) {
      if (p.rank == 1) return p.sum_second(p.stream), p.sum_first(p.stream);
      Event event(p.first);
      p.sum_first(p.stream);
      event.record(p.stream);
      p.other.wait_event(event);
      p.sum_second(p.other);
    });
  });
}

TEST_CASE("so are threads that each wait before the call that the other needs") {
  skip_beside_other_threads();
  for (const char* check : {"0", "1"}) {
    const Setting setting("NCCL_CPP_CHECK", check);
    expect_deadlock({"every thread waits", "1 x int32, sum (job.cpp:"}, [] {
      on_pair([](Pair& p) {
        p.rank == 0 ? p.sum_first(p.stream) : p.sum_second(p.stream);
        p.stream.synchronize();
        p.rank == 1 ? p.sum_first(p.stream) : p.sum_second(p.stream);
      });
    });
  }
}

TEST_CASE("a thread that closes is one of those") {
  skip_beside_other_threads();
  const Setting off("NCCL_CPP_CHECK", "0");
  expect_deadlock({"every thread waits"}, [] {
    on_pair([](Pair& p) {
      p.rank == 0 ? p.sum_first(p.stream) : p.sum_second(p.stream);
      p.rank == 0 ? p.first.close() : p.second.close();
    });
  });
}

TEST_CASE("only the wait whose deadline comes first is ended, since its thread may then go on") {
  const Setting off("NCCL_CPP_CHECK", "0");
  const auto body = [](Comm& comm) {
    Pair p{comm};
    if (p.rank == 0) {
      rest(150);
      p.second.set_timeout(std::chrono::seconds(1));
      p.sum_second(p.other);
      expect_throws<nc::Timeout>({}, [&] { p.second.wait(p.other); });
    }
    p.sum_first(p.stream);
    p.first.wait(p.stream);
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(2, body, patient()));
}

TEST_CASE("a slow rank, a slow kernel and a helper thread are no deadlock") {
  CHECK_NOTHROW(on_pair([](Pair& p) {
    if (p.rank == 0) rest(300);
    p.sum_first(p.stream);
    p.stream.synchronize();
    if (p.rank == 0)
      nc::detail::BackendOf<nc::Host>::get().enqueue(p.stream.native_handle(), [] { rest(300); });
    p.sum_second(p.stream);
    p.stream.synchronize();

    std::future<void> helper;
    if (p.rank == 0) {
      helper = std::async(std::launch::async, [&] { rest(400), p.sum_second(p.other); });
    } else {
      p.sum_second(p.other);
      p.other.synchronize();
    }
    p.sum_first(p.stream);
    p.stream.synchronize();
  }));
}
#endif
