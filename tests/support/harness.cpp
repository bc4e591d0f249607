#include "support/harness.hpp"

#include <atomic>
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <future>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "support/one_thread.hpp"

namespace {

/// At `meet_threads`. A test that fails may leave it out of step, so each starts it anew.
std::atomic<int> arrivals{0};

bool has_run_failed = false;
bool are_all_skipped = false;

struct Reset : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;
  void testCaseStarting(const Catch::TestCaseInfo& /*test*/) override { arrivals = 0; }
};
CATCH_REGISTER_LISTENER(Reset)

/// Lists the skipped tests in the file that NCCL_CPP_TEST_SKIPPED names, for `--input-file`.
struct ListSkipped : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;
  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    const char* file = std::getenv("NCCL_CPP_TEST_SKIPPED");
    if (file == nullptr || stats.totals.testCases.skipped == 0) return;
    std::string line;
    for (const char c : stats.testInfo->name)
      line += c == ',' ? std::string("\\,") : std::string(1, c);
    std::ofstream(file, std::ios::app) << line + '\n';
  }
};
CATCH_REGISTER_LISTENER(ListSkipped)

/// Catch2's exit code for a run of only skipped tests can also mean that assertions failed.
struct NoteAllSkipped : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;
  void testRunEnded(const Catch::TestRunStats& stats) override {
    const Catch::Counts& cases = stats.totals.testCases;
    are_all_skipped = cases.skipped > 0 && cases.skipped == cases.total();
  }
};
CATCH_REGISTER_LISTENER(NoteAllSkipped)

int setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

/// This process's rank under processes.sh, or -1.
int process_rank() { return setting("NCCL_CPP_TEST_PROCESS", -1); }

int device_of(int rank) { return on_gpu() ? rank % nc::device_count<Tested>() : rank; }

bool ranks_fit_in_one_process() {
  return !on_gpu() || rank_count() <= nc::device_count<Tested>() ||
         nc::library_version<Tested>() >= nc::Version{2, 30, 3};
}

/// Every process runs the same tests in the same order, so a counter names the communicator.
nc::UniqueId shared_id() {
  static int count = 0;
  const std::filesystem::path folder = std::getenv("NCCL_CPP_TEST_FOLDER");
  const auto path = folder / std::to_string(count++);
  std::string bytes(sizeof(nc::UniqueId), '\0');
  if (process_rank() == 0) {
    const auto id = nc::UniqueId::create<Tested>().to_bytes();
    std::ofstream(folder / "next").write(reinterpret_cast<const char*>(id.data()), id.size());
    std::filesystem::rename(folder / "next", path);
  }
  while (!std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  std::ifstream(path).read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  return nc::UniqueId::from_bytes(bytes);
}

/// Each call puts back the device that it found, so one that does not shows at the end.
void expect_restored(int device) {
  expect(tested_backend()->current_device() == device, "another device was left selected");
}

void play_bare(const std::function<void(Comm&, Stream&)>& body, const nc::Options& options) {
  const nc::UniqueId id = process_rank() < 0 ? nc::UniqueId::create<Tested>() : shared_id();
  std::vector<std::future<void>> ranks;
  for (int rank = 0; rank < rank_count(); ++rank) {
    if (process_rank() >= 0 && rank != process_rank()) continue;
    ranks.push_back(
        std::async(process_rank() < 0 ? std::launch::async : std::launch::deferred, [&, rank] {
          tested_backend()->select_device(device_of(rank));
          Comm comm(id, rank, rank_count(), device_of(rank), options);
          Stream stream(comm);
          body(comm, stream);
          comm.close();
          expect_restored(device_of(rank));
        }));
  }
  // These ranks do not hear of each other's failure, so the cause may be in any rank's error.
  std::exception_ptr first;
  for (auto& rank : ranks) {
    try {
      rank.get();
    } catch (const std::exception& error) {
      if (first) UNSCOPED_INFO(error.what());
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace

void fail_run(const std::string& why) {
  std::printf("FAILED: %s\n", why.c_str());
  has_run_failed = true;
}

bool ranks_are_threads() { return process_rank() < 0; }

bool has_one_thread() { return setting("NCCL_CPP_TEST_ONE_THREAD", 0) != 0; }

void need(nc::Feature feature) {
  if (!nc::supports<Tested>(feature)) SKIP("this library lacks " + to_string(feature));
}

void need_simulator() {
  if (!is_simulated()) SKIP("needs simulated devices");
}

bool groups_freely() {
  return nc::supports<Tested>(nc::Feature::group_streams) &&
         nc::library_version<Tested>().minor != 22;
}

int rank_count() { return setting("NCCL_CPP_TEST_RANKS", 2); }

nc::Options patient() { return {std::chrono::seconds(60)}; }

bool all_is_checked() { return nc::detail::is_checked({}); }

nc::Options checked() {
  nc::Options options = patient();
  options.checked = true;
  return options;
}

void meet_threads() {
  if (process_rank() >= 0 || has_one_thread()) return;
  const int wanted = (arrivals++ / rank_count() + 1) * rank_count();
  expect(nc::detail::Deadline(patient().timeout).poll([&] { return arrivals >= wanted; }),
         "a rank did not come");
}

void connect_threads(const Comm& comm, const Stream& stream) {
  if (!ranks_are_threads() || has_one_thread() || is_simulated()) return;
  nc::warm_up(comm, stream);
}

Ints local_devices() {
  if (process_rank() >= 0) SKIP("needs all ranks in one process");
  Ints devices(static_cast<std::size_t>(rank_count()));
  std::iota(devices.begin(), devices.end(), 0);
  for (int& device : devices) device = device_of(device);
  return devices;
}

void play(const std::function<void(Comm&, Stream&)>& body, const nc::Options& options) {
  if (process_rank() >= 0) return play_bare(body, options);
  if (has_one_thread()) return play_on_one_thread(body, options);
  const auto run = [&](Comm& comm) {
    const int device = comm.device();
    Stream stream(comm);
    body(comm, stream);
    expect_restored(device);
  };
  nc::run_ranks<Tested>(rank_count(), run, options);
}

void on_ranks(const std::function<void(Comm&, Stream&)>& body) {
  const auto run = [&](Comm& comm, Stream& stream) {
    body(comm, stream);
    together([&] { nc::barrier(comm, stream); });
  };
  REQUIRE_NOTHROW(play(run, patient()));
}

void on_bare_ranks(const std::function<void(Comm&, Stream&)>& body, const nc::Options& options) {
  REQUIRE_NOTHROW(play_bare(body, options));
}

Setting::Setting(const char* name, const std::string& value)
    : name_(name), old_(nc::detail::variable(name)) {
  setenv(name, value.c_str(), 1);
}
Setting::~Setting() { old_.empty() ? unsetenv(name_) : setenv(name_, old_.c_str(), 1); }

AllRanks::AllRanks(const nc::Options& options)
    : comms(Comm::for_devices(local_devices(), options)) {
  for (const Comm& comm : comms) {
    streams.emplace_back(comm);
    data.push_back(buffer_of({comm.rank() + 1}, comm, streams.back()));
  }
}

void AllRanks::sum_data() {
  const Group group;
  each([](Comm& comm, Stream& stream, Buffer<int>& own) {
    nc::all_reduce(comm, own, nc::sum, stream);
  });
}

Ints AllRanks::values() {
  nc::wait(comms, streams);
  Ints result;
  each(
      [&](Comm&, Stream& stream, Buffer<int>& own) { result.push_back(own.to_vector(stream)[0]); });
  return result;
}

Ints AllRanks::untouched() const {
  Ints result(comms.size());
  std::iota(result.begin(), result.end(), 1);
  return result;
}

Ints AllRanks::summed() const {
  Ints result(comms.size(), triangle(rank_count()));
  return result;
}

Stuck::Stuck(const nc::Options& options, On on) : AllRanks(options) {
  sum_data();  // NCCL connects in the first call, which would block.
  nc::wait(comms, streams);
  for (Comm& comm : comms) comm.set_timeout(std::chrono::seconds(1));
  const nc::StreamRef stream =
      on == On::raw_stream ? nc::StreamRef(streams[0].native_handle()) : streams[0];
  std::thread([&] { nc::all_reduce(comms[0], data[0], nc::sum, stream); }).join();
}

bool becomes_idle(const Stream& stream) {
  return nc::detail::Deadline(std::chrono::seconds(10)).poll([&] {
    return tested_backend()->stream_is_idle(stream.native_handle());
  });
}

void expect(bool condition, const std::string& what, nc::CallSite site) {
  if (!condition) throw std::logic_error(nc::detail::concat(site, ": ", what));
}

void expect_usable(const Comm& comm, const Stream& stream, nc::CallSite site) {
  auto data = buffer_of({comm.rank() + 1}, comm, stream);
  together([&] { nc::all_reduce(comm, data, nc::sum, stream); });
  expect(data.to_vector(stream) == Ints{triangle(comm.size())}, "wrong sum", site);
}

int main(int argc, char** argv) try {
  constexpr int skipped = 77;
  if (nc::device_count<Tested>() == 0) {
    std::puts("skipped: no GPU");
    return skipped;
  }
  if (process_rank() < 0 && !ranks_fit_in_one_process()) {
    std::puts("skipped: more thread ranks than GPUs needs NCCL 2.30.3 or later");
    return skipped;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // So that a hang shows where it is.
  const char* simulator = on_gpu() ? "The double of NCCL" : "Host with the header of NCCL";
  std::printf("%s %s, %d ranks as %s%s\n", is_simulated() ? simulator : "NCCL",
              to_string(nc::library_version<Tested>()).c_str(), rank_count(),
              process_rank() >= 0 ? "processes"
              : has_one_thread()  ? "one thread"
                                  : "threads",
              all_is_checked() ? ", all checked" : "");
  const int status = Catch::Session().run(argc, argv);
  if (has_run_failed) return 1;
  if (are_all_skipped) return skipped;
  return status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
