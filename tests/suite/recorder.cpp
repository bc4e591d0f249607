// The flight recorder, its files, and a profiler's ranges.

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "support/harness.hpp"

namespace {

using Lines = std::vector<std::string>;

Lines recorded(const Comm& comm) {
  Lines lines;
  for (const nc::RecordedCall& call : comm.recent_calls()) lines.push_back(to_string(call));
  return lines;
}

thread_local Lines ranges;

}  // namespace

TEST_CASE("the recorder has each call with its number, arguments and site", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const int next = (comm.rank() + 1) % comm.size();
    const int previous = (comm.rank() + comm.size() - 1) % comm.size();
    Buffer<double> data(8, comm);
    together([&] { nc::reduce(comm, data, nc::max, 1, stream, {"a.cpp", 1}); });
    for (int i = 0; i < 2; ++i) {
      together([&] {
        const Group group;
        nc::send_recv(comm, data.subspan(0, 2), next, data.subspan(2, 2), previous, stream,
                      {"b.cpp", 2});
      });
    }
    together([&] { nc::barrier(comm, stream, {"c.cpp", 100000}); });
    const std::string to = " of 2 x double to " + std::to_string(next) + " (b.cpp:2)";
    const std::string from = " of 2 x double from " + std::to_string(previous) + " (b.cpp:2)";
    expect(recorded(comm) == Lines{"reduce #1 of 8 x double, max, root 1 (a.cpp:1)",
                                   "send_recv #1" + to, "send_recv #1" + from, "send_recv #2" + to,
                                   "send_recv #2" + from, "barrier #2 (c.cpp:100000)"});
  });
}

TEST_CASE("a timeout quotes the recorder, which can still be read") {
  Stuck stuck;
  expect_throws<nc::Timeout>({"\nthe latest calls of rank 0:\n  all_reduce #1 of 1 x int32, sum (",
                              "\n  all_reduce #2 of 1 x int32, sum ("},
                             [&] { stuck.comms[0].wait(stuck.streams[0]); });
  CHECK(stuck.comms[0].recent_calls().size() == 2);
  CHECK(stuck.comms[1].recent_calls().size() == 1);
}

TEST_CASE("a failure leaves a file for each rank, and a healthy end leaves none") {
  namespace fs = std::filesystem;
  local_devices();
  const fs::path top = fs::temp_directory_path() / ("nccl_cpp_dumps_" + std::to_string(getpid()));
  const fs::path folder = top / "not yet made";
  const Setting setting("NCCL_CPP_DUMP_DIR", " " + folder.string() + "\r\n");
  AllRanks().sum_data();
  CHECK(fs::is_empty(folder));
  Stuck stuck;
  CHECK_THROWS_AS(stuck.comms[0].wait(stuck.streams[0]), nc::Timeout);
  int files = 0;
  for (const auto& entry : fs::directory_iterator(folder)) {
    std::ifstream file(entry.path());
    const std::string json(std::istreambuf_iterator<char>(file), {});
    const bool is_rank_0 = json.find("\"rank\": 0,") != std::string::npos;
    CHECK(json.find("\"version\": 1,") != std::string::npos);
    CHECK((json.find("\"number\": 2, \"count\": 1, \"type\": \"int32\"") != std::string::npos) ==
          is_rank_0);
    ++files;
  }
  CHECK(files == rank_count());
  fs::remove_all(top);
}

TEST_CASE("a dump folder under ~ is in the home directory") {
  namespace fs = std::filesystem;
  const fs::path home = fs::temp_directory_path() / ("nccl_cpp_home_" + std::to_string(getpid()));
  const Setting home_setting("HOME", home.string());
  {
    const Setting setting("NCCL_CPP_DUMP_DIR", " ~/dumps/~\n");
    Comm::for_devices({0});
    CHECK(fs::is_directory(home / "dumps" / "~"));
  }
  const Setting setting("NCCL_CPP_DUMP_DIR", "~no such user/dumps");
  expect_refusal({"'~no such user/dumps'", "no such home"}, [] { Comm::for_devices({0}); });
  fs::remove_all(home);
}

TEST_CASE("a profiler gets a range for each operation and group") {
  nc::Options options = patient();
  options.profiler.begin = [](const char* text) { ranges.emplace_back(text); };
  expect_refusal({"both begin and end"}, [&] { Comm::for_devices({0}, options); });
  options.profiler.end = [] { ranges.emplace_back("end"); };
  const auto body = [](Comm& comm, Stream& stream) {
    Buffer<float> data(4, comm);
    ranges.clear();
    nc::all_reduce(comm, data, nc::sum, stream, {"a.cpp", 1});
    (static_cast<void>(Group({"a.cpp", 2})), nc::broadcast(comm, data, 0, stream, {"a.cpp", 3}));
    comm.wait(stream);
    expect(ranges == Lines{"all_reduce of 4 x float, sum (a.cpp:1)", "end", "Group of 1 (a.cpp:2)",
                           "broadcast of 4 x float, root 0 (a.cpp:3)", "end", "end"});
  };
  CHECK_NOTHROW(play(body, options));
}
