// Mistakes that checked mode must name, with their ranks, values and lines.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "support/harness.hpp"

namespace proof {

constexpr nc::CallSite usual{"train.cpp", 88};
constexpr nc::CallSite odd{"train.cpp", 91};

/// One rank's view. The last rank is the one that errs.
struct Scene {
  Comm& comm;
  Stream& stream;
  const int last = comm.size() - 1;
  const bool errs = comm.rank() == last;
  const nc::CallSite site = errs ? odd : usual;
  Buffer<int> input = buffer_of(Ints(64, 1), comm, stream);
  Buffer<int> output = buffer_of(Ints(64, 7), comm, stream);

  /// `count` elements for each of `parts` ranks.
  template <class T = int>
  nc::Span<T> in(int count, int parts = 1) {
    return {reinterpret_cast<T*>(input.data()), static_cast<std::size_t>(count * parts)};
  }
  template <class T = int>
  nc::Span<T> out(int count, int parts = 1) {
    return {reinterpret_cast<T*>(output.data()), static_cast<std::size_t>(count * parts)};
  }
  template <class T = int>
  void sum(int count) {
    nc::all_reduce(comm, in<T>(count), out<T>(count), nc::sum, stream, site);
  }

  /// Stays away until another rank's call has failed the communicator.
  void wait_for_failure() const {
    nc::detail::Deadline(std::chrono::seconds(20)).poll([&] { return !comm; });
    comm.wait(stream, site);
  }
  /// Leaves rank 0 half a second for its next call.
  void hurry() const {
    nc::barrier(comm, stream, site);
    if (comm.rank() == 0) comm.set_timeout(std::chrono::milliseconds(500));
  }
};

enum class Outcome { mismatch, mismatch_in_transfer, stuck, refusal };

/// In `message`, @U stands for the usual ranks, @L for the last one, @R for the caller and @S for
/// the size.
struct Mistake {
  const char* name;
  Outcome outcome;
  void (*make)(Scene&);
  const char* message;
};

const std::vector<Mistake> mistakes{
    {"count", Outcome::mismatch, [](Scene& s) { s.sum(s.errs ? 7 : 8); },
     "all_reduce #1: ranks disagree on the count\n @U: 8 x int32, sum (train.cpp:88)\n"
     " rank @L: 7 x int32, sum (train.cpp:91)"},
    {"an empty call", Outcome::mismatch, [](Scene& s) { s.sum(s.errs ? 0 : 8); },
     "the count\n @U: 8 x int32, sum (train.cpp:88)\n rank @L: 0 x int32, sum (train.cpp:91)"},
    {"element type", Outcome::mismatch, [](Scene& s) { s.errs ? s.sum<float>(8) : s.sum(8); },
     "the element type\n @U: 8 x int32, sum (train.cpp:88)\n rank @L: 8 x float, sum "
     "(train.cpp:91)"},
    {"reduction", Outcome::mismatch,
     [](Scene& s) {
       const auto op = s.errs ? nc::Reduction(nc::max) : nc::Reduction(nc::sum);
       nc::reduce_scatter(s.comm, s.in(2, s.last + 1), s.out(2), op, s.stream, s.site);
     },
     "reduce_scatter #1: ranks disagree on the reduction\n @U: 2 x int32, sum (train.cpp:88)\n"
     " rank @L: 2 x int32, max (train.cpp:91)"},
    {"root of a broadcast", Outcome::mismatch,
     [](Scene& s) { nc::broadcast(s.comm, s.in(8), s.out(8), int{s.errs}, s.stream, s.site); },
     "broadcast #1: ranks disagree on the root\n @U: 8 x int32, root 0 (train.cpp:88)\n"
     " rank @L: 8 x int32, root 1 (train.cpp:91)"},
    {"root of a reduce", Outcome::mismatch,
     [](Scene& s) {
       nc::reduce(s.comm, s.in(8), s.out(8), nc::min, int{s.errs}, s.stream, s.site);
     },
     "reduce #1: ranks disagree on the root\n @U: 8 x int32, min, root 0 (train.cpp:88)\n"
     " rank @L: 8 x int32, min, root 1 (train.cpp:91)"},
    {"uneven parts", Outcome::mismatch,
     [](Scene& s) {
       const int count = s.errs ? 3 : 2;
       nc::all_gather(s.comm, s.in(count), s.out(count, s.last + 1), s.stream, s.site);
     },
     "all_gather #1: ranks disagree on the count\n @U: 2 x int32 (train.cpp:88)\n"
     " rank @L: 3 x int32 (train.cpp:91)"},
    {"the layout of a struct", Outcome::mismatch,
     [](Scene& s) {
       const auto swap = [&](auto value) {
         using T = decltype(value);
         nc::all_to_all(s.comm, s.in<T>(1, s.last + 1), s.out<T>(1, s.last + 1), s.stream, s.site);
       };
       s.errs ? swap(std::array<int, 3>()) : swap(std::array<int, 2>());
     },
     "all_to_all #1: ranks disagree on the element type\n @U: 1 x 8-byte value (train.cpp:88)\n"
     " rank @L: 1 x 12-byte value (train.cpp:91)"},
    {"operation", Outcome::mismatch,
     [](Scene& s) {
       if (s.errs) return nc::scatter(s.comm, s.out(2, s.last + 1), 0, s.stream, s.site);
       nc::gather(s.comm, s.out(2, s.last + 1), 0, s.stream, s.site);
     },
     "collective #1: ranks disagree on the operation\n @U: gather of 2 x int32, root 0 "
     "(train.cpp:88)\n rank @L: scatter of 2 x int32, root 0 (train.cpp:91)"},
    {"a skipped step", Outcome::mismatch,
     [](Scene& s) {
       for (int step = 0; step < 16; ++step) nc::barrier(s.comm, s.stream);
       if (!s.errs) s.sum(8);
       nc::barrier(s.comm, s.stream, s.site);
     },
     "collective #17: ranks disagree on the operation\n @U: all_reduce of 8 x int32, sum "
     "(train.cpp:88)\n rank @L: barrier (train.cpp:91)"},
    {"the order in a group", Outcome::mismatch,
     [](Scene& s) {
       const Group group(s.site);
       nc::all_reduce(s.comm, s.output.subspan(0, s.errs ? 4 : 2), nc::sum, s.stream, s.site);
       nc::all_reduce(s.comm, s.output.subspan(8, s.errs ? 2 : 4), nc::sum, s.stream, s.site);
     },
     "all_reduce #1: ranks disagree on the count\n @U: 2 x int32, sum, grouped with 1 more after "
     "it "
     "(train.cpp:88)\n rank @L: 4 x int32, sum, grouped with 1 more after it (train.cpp:91)"},
    {"a group that lacks a call", Outcome::mismatch,
     [](Scene& s) {
       const Group group(s.site);
       s.sum(8);
       if (!s.errs) nc::broadcast(s.comm, s.output.subspan(8, 1), 0, s.stream);
     },
     "the grouping\n @U: 8 x int32, sum, grouped with 1 more after it (train.cpp:88)\n"
     " rank @L: 8 x int32, sum (train.cpp:91)"},

    {"count of a transfer", Outcome::mismatch_in_transfer,
     [](Scene& s) {
       if (s.comm.rank() == 0) nc::send(s.comm, s.in(8), s.last, s.stream, s.site);
       if (s.errs) nc::recv(s.comm, s.out(5), 0, s.stream, s.site);
     },
     "transfer #1 from rank 0 to rank @L: ranks disagree on the count\n rank 0: send of 8 x int32 "
     "to "
     "@L (train.cpp:88)\n rank @L: recv of 5 x int32 from 0 (train.cpp:91)"},
    {"type of a transfer", Outcome::mismatch_in_transfer,
     [](Scene& s) {
       if (s.errs) nc::send(s.comm, s.in<float>(8), 0, s.stream, s.site);
       if (s.comm.rank() == 0) nc::recv(s.comm, s.out(8), s.last, s.stream, s.site);
     },
     "transfer #1 from rank @L to rank 0: ranks disagree on the element type\n rank 0: recv of 8 x "
     "int32 from @L (train.cpp:88)\n rank @L: send of 8 x float to 0 (train.cpp:91)"},
    {"the order of transfers", Outcome::mismatch_in_transfer,
     [](Scene& s) {
       const Group group(s.site);
       std::size_t at = 0;
       for (const std::size_t count : s.errs ? std::array{1U, 3U, 2U} : std::array{1U, 2U, 3U}) {
         const nc::Span<int> part = s.output.subspan(at += 4, count);
         if (s.comm.rank() == 0) nc::send(s.comm, part, s.last, s.stream, s.site);
         if (s.errs) nc::recv(s.comm, part, 0, s.stream, s.site);
       }
     },
     "transfer #2 from rank 0 to rank @L: ranks disagree on the count\n rank 0: send of 2 x int32 "
     "to "
     "@L (train.cpp:88)\n rank @L: recv of 3 x int32 from 0 (train.cpp:91)"},
    {"one link of a ring", Outcome::mismatch_in_transfer,
     [](Scene& s) {
       const int size = s.last + 1;
       nc::send_recv(s.comm, s.in(s.errs ? 9 : 8), (s.comm.rank() + 1) % size, s.out(8),
                     (s.comm.rank() + s.last) % size, s.stream, s.site);
     },
     "transfer #1 from rank @L to rank 0: ranks disagree on the count\n rank 0: 8 x int32 from @L "
     "(train.cpp:88)\n rank @L: 9 x int32 to 0 (train.cpp:91)"},

    {"a rank that never arrives", Outcome::stuck,
     [](Scene& s) {
       s.hurry();
       if (!s.errs) s.sum(8);
     },
     "all_reduce #2: rank @L never arrived\n @U: 8 x int32, sum (train.cpp:88)\n"
     " rank @L last called barrier #1 (train.cpp:91)"},
    {"a receive without a send", Outcome::stuck,
     [](Scene& s) {
       s.hurry();
       if (s.comm.rank() == 0) nc::recv(s.comm, s.out(8), s.last, s.stream, s.site);
     },
     "transfer #1 from rank @L to rank 0: rank @L never called send\n"
     " rank 0: 8 x int32 from @L (train.cpp:88)"},
    {"two sends that wait for each other", Outcome::stuck,
     [](Scene& s) {
       s.hurry();
       if (s.comm.rank() != 0 && !s.errs) return;
       nc::send(s.comm, s.in(8), s.errs ? 0 : s.last, s.stream, s.site);
       nc::recv(s.comm, s.out(8), s.errs ? 0 : s.last, s.stream, s.site);
     },
     "ungrouped calls of send wait for each other; use send_recv, or put each rank's sends and "
     "receives in one Group\n rank 0: 8 x int32 to @L (train.cpp:88)\n"
     " rank @L: 8 x int32 to 0 (train.cpp:91)"},

    // The groups are cancelled, so that nothing is overrun even where nothing checks.
    {"an input beyond its allocation", Outcome::refusal,
     [](Scene& s) {
       Group group;
       nc::send(s.comm, s.in(65), s.comm.rank(), s.stream, usual);
       group.cancel();
     },
     "send on rank @R of @S (train.cpp:88): the input, 65 x int32, runs 4 bytes past the end of "
     "its "
     "allocation"},
    {"an output beyond its allocation", Outcome::refusal,
     [](Scene& s) {
       Group group;
       // A separate input might lie just behind the output, and so be refused as an overlap.
       nc::broadcast(s.comm, s.out(8), nc::Span(s.output.data() + 60, 8), 0, s.stream, usual);
       group.cancel();
     },
     "broadcast on rank @R of @S (train.cpp:88): the output, 8 x int32, runs 16 bytes past the "
     "end"},
    {"grouped calls that depend on each other", Outcome::refusal,
     [](Scene& s) {
       const Group group(usual);
       nc::all_reduce(s.comm, s.in(8), s.out(8), nc::sum, s.stream, usual);
       nc::all_reduce(s.comm, s.out(4), nc::max, s.stream, odd);
     },
     "writes memory that the other uses\n rank @R: all_reduce of 8 x int32, sum (train.cpp:88)\n"
     " rank @R: all_reduce of 4 x int32, max (train.cpp:91)"},
};

std::string spelled_out(std::string text, const Scene& scene) {
  const std::string usual_ranks =
      scene.last == 1 ? "rank 0" : "ranks 0-" + std::to_string(scene.last - 1);
  for (auto at = text.find('@'); at != std::string::npos; at = text.find('@')) {
    const char key = text[at + 1];
    const int number = key == 'R' ? scene.comm.rank() : scene.last + int{key == 'S'};
    text.replace(at, 2, key == 'U' ? usual_ranks : std::to_string(number));
  }
  return text;
}

void verify(const Mistake& mistake, Comm& comm, Stream& stream) {
  Scene scene{comm, stream};
  const std::uint64_t calls = comm.recent_calls().size();
  std::string message = "nothing was thrown";
  try {
    mistake.make(scene);
    if (mistake.outcome == Outcome::mismatch_in_transfer || mistake.outcome == Outcome::stuck) {
      if (comm.recent_calls().size() > calls) comm.wait(stream, scene.site);
      scene.wait_for_failure();
    }
  } catch (const nc::Error& error) {
    message = error.what();
    // Two sends that meet while they connect can make NCCL fail before any deadline.
    const bool is_stuck = dynamic_cast<const nc::Timeout*>(&error) != nullptr ||
                          message.find("ncclSend failed") != std::string::npos;
    expect(mistake.outcome == Outcome::refusal
               ? dynamic_cast<const nc::InvalidArgument*>(&error) != nullptr
           : mistake.outcome == Outcome::stuck
               ? is_stuck
               : dynamic_cast<const nc::Mismatch*>(&error) != nullptr,
           "the wrong kind of error: " + message);
  }
  const auto both_blank = [](char a, char b) { return a == ' ' && b == ' '; };
  message.erase(std::unique(message.begin(), message.end(), both_blank), message.end());
  expect(message.find(spelled_out(mistake.message, scene)) != std::string::npos, message);
  if (mistake.outcome == Outcome::mismatch || mistake.outcome == Outcome::refusal) {
    expect(scene.output.to_vector(stream) == Ints(64, 7), "the output was touched");
  }
  if (mistake.outcome == Outcome::refusal) {
    expect(comm.recent_calls().empty(), "it was refused only after the launch had begun");
    expect_usable(comm, stream);
  }
}

/// The first transfer to a peer blocks inside NCCL.
bool can_be_made(const Mistake& mistake) {
  if (mistake.outcome == Outcome::mismatch || mistake.outcome == Outcome::refusal) return true;
  return nc::supports<Tested>(nc::Feature::interrupt);
}

}  // namespace proof

TEST_CASE("checked mode names each mistake", "[proof]") {
  for (const proof::Mistake& mistake : proof::mistakes) {
    DYNAMIC_SECTION(mistake.name) {
      if (!proof::can_be_made(mistake)) SKIP("this library cannot end a blocked call");
      CHECK_NOTHROW(
          play([&](Comm& comm, Stream& stream) { verify(mistake, comm, stream); }, checked()));
    }
  }
}

TEST_CASE("without checked mode, each of those tests fails", "[proof]") {
  local_devices();
  const Setting off("NCCL_CPP_CHECK", "0");
  for (const proof::Mistake& mistake : proof::mistakes) {
    // NCCL would hang on the others, and Host always refuses dependent calls.
    if (on_gpu() ? mistake.outcome != proof::Outcome::refusal : &mistake == &proof::mistakes.back())
      continue;
    INFO(mistake.name);
    CHECK_THROWS_AS(
        play([&](Comm& comm, Stream& stream) { verify(mistake, comm, stream); }, patient()),
        std::logic_error);
  }
}
