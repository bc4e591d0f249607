// One process of a job, on NCCL or on `Solo`. Its arguments pick the scene that it plays.

#include <sys/wait.h>
#include <nccl_cpp/detail/bootstrap/message.hpp>

#include <csignal>
#include <map>
#include <thread>

#include "launch/solo.hpp"
#include "support/usage.hpp"

namespace {

using Arguments = std::vector<std::string>;
using nc::detail::Deadline;
using nc::detail::Seconds;

/// Outlives main, and so is destroyed after CUDA may have shut down.
struct {
  Comm comm;
  Stream stream;
  Buffer<int> data;
} statics;

int own_rank() { return std::stoi(nc::detail::variable("RANK")); }

void rest(double seconds) { std::this_thread::sleep_for(Seconds(seconds)); }

/// trial VICTIM FATE STAGE [recover]: one rank is killed, stopped, stalls or leaves at some stage.
/// The lowest other rank has a timeout of 1 s after the start, and the rest have 10 s.
void trial(const Arguments& arguments) {
  const int victim = std::stoi(arguments.at(0));
  const std::string& fate = arguments.at(1);
  const auto stage = [&](const char* name) {
    if (arguments.at(2) != name) return;
    Solo::get().hangs = true;
    if (own_rank() != victim) return;
    rest(0.3);  // Lets the others finish the stage before.
    if (fate == "stalled") pause();
    if (fate == "leaves") std::exit(0);
    raise(fate == "killed" ? SIGKILL : SIGSTOP);
  };
  // CUDA takes seconds to start on a busy GPU, which must not come out of the rendezvous's timeout.
  tested_backend()->select_device(nc::detail::device_for(*tested_backend(), own_rank()));
  Deadline since(nc::Options().timeout);
  Comm comm;
  try {
    stage("before_init");
    comm = nc::from_launcher<Tested>();
    comm.set_timeout(Seconds(10));
    const Stream stream(comm);
    const auto next = [&](const char* name) {
      if (arguments.at(2) == name && own_rank() == (victim == 0 ? 1 : 0))
        comm.set_timeout(Seconds(1));
      since = Deadline(comm.timeout());
      stage(name);
    };
    next("before_first_call");
    for (int i = 0; i < 3; ++i) check_sum(comm, stream);
    next("mid_run");
    check_sum(comm, stream);
    next("at_teardown");
    rest(0.5);
    since = Deadline(comm.timeout());
    comm.close();
    std::printf("closed after %.2f s\n", since.waited().count());
  } catch (const nc::Error& error) {
    std::printf("failed after %.2f s: %s\n", since.waited().count(), error.what());
    if (arguments.size() < 4) return;
    Solo::get().hangs = false;
    comm.set_timeout(Seconds(fate == "stopped" ? 4 : 20));
    const auto [survivors, lost] = comm.reform();
    std::printf("lost %s\n", nc::detail::name_ranks(lost).c_str());
    report(survivors);
  }
}

/// Rank 0 ends in good order, and the others go on: first in health, then with a failure.
void outlive_root(const Arguments& /*none*/) {
  Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  check_sum(comm, stream);
  if (comm.rank() == 0) return;
  rest(2);
  check_sum(comm, stream);
  rest(1);
  if (comm.rank() == 1) return comm.abort();
  Deadline(Seconds(20)).poll([&] { return !comm; });
  comm.wait(stream);
}

/// stagger SECONDS [abrupt]: the ranks end one after another, each after a last wait.
void stagger(const Arguments& arguments) {
  Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  check_sum(comm, stream);
  rest(0.5 + comm.rank() * std::stod(arguments.at(0)));
  comm.set_timeout(Seconds(1));
  comm.wait(stream);
  comm.set_timeout(Seconds(20));
  comm.close();
  std::puts("ended well");
  if (arguments.size() > 1) _exit(0);
}

/// block_outside synchronise|free [watchdog]: rank 1 stalls while rank 0 blocks outside our waits.
void block_outside(const Arguments& arguments) {
  nc::Options options;
  options.watchdog = arguments.size() > 1;
  std::setvbuf(stdout, nullptr, _IOFBF, BUFSIZ);  // As when a job's output goes to a file.
  std::puts("the last line of the log");
  Comm comm = nc::from_launcher<Tested>(options);
  const Stream stream(comm);
  Buffer<int> data(1, comm);
  check_sum(comm, stream);
  if (comm.rank() == 1) return rest(3);
  rest(0.3);
  Solo::get().hangs = true;
  comm.set_timeout(Seconds(1));
  nc::all_reduce(comm, data, nc::max, stream.native_handle());
  if (arguments.at(0) == "free") data = {};
  if (options.watchdog) {
    tested_backend()->await_device();
    std::puts("the synchronise looked successful");
  }
  std::printf("freed, and the communicator has %sfailed\n", comm ? "not " : "");
  comm.abort();
}

#if NCCL_CPP_HAS_GRAPHS
/// user_graph free|close: rank 1 dies while rank 0's own CUDA graph waits for it. The argument says
/// what rank 0's teardown begins with.
void user_graph(const Arguments& arguments) {
  const Deadline since = [&] {
    Comm comm = nc::from_launcher<Tested>();
    const Stream stream(comm);
    Buffer<int> data(1, comm);
    check_sum(comm, stream);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    cudaStreamBeginCapture(stream.native_handle(), cudaStreamCaptureModeThreadLocal);
    nc::all_reduce(comm, data, nc::max, stream);
    cudaStreamEndCapture(stream.native_handle(), &graph);
    cudaGraphInstantiateWithFlags(&ready, graph, 0);
    cudaGraphLaunch(ready, stream.native_handle());
    comm.wait(stream);
    comm.set_timeout(Seconds(2));
    if (comm.rank() == 1) rest(0.3), _exit(0);
    if (cudaGraphLaunch(ready, stream.native_handle()) == cudaSuccess) std::puts("launched");
    const Deadline leaving(Seconds(10));
    if (arguments.at(0) == "close") comm = {};
    return leaving;
  }();
  std::printf("left the scope %s\n", since.passed() ? "late" : "in time");
}
#endif

/// static [stuck]: rank 0 returns from main with a call unfinished. Rank 1 is late for it, or
/// absent.
void keep_static(const Arguments& arguments) {
  statics.comm = nc::from_launcher<Tested>();
  statics.stream = Stream(statics.comm);
  statics.data = Buffer<int>(1, statics.comm);
  report(statics.comm);
  Solo::get().hangs = !arguments.empty();
  if (!arguments.empty() && statics.comm.rank() == 1) return rest(3);
  const bool is_late = statics.comm.rank() == 1;
  statics.data.copy_from({is_late ? 0 : 7}, statics.stream);
  if (is_late) rest(1.5);
  nc::all_reduce(statics.comm, statics.data, nc::max, statics.stream);
  statics.comm.set_timeout(Seconds(arguments.empty() ? 5 : 1));
  if (is_late) std::printf("got %d\n", statics.data.to_vector(statics.stream)[0]);
}

/// Forks a child that tries the communicator and returns through its destructors.
void fork_child(const Arguments& /*none*/) {
  const Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  Buffer<int> data(1, comm);
  check_sum(comm, stream);
  const pid_t child = fork();
  if (child == 0) return nc::all_reduce(comm, data, nc::max, stream);
  int status = 0;
  waitpid(child, &status, 0);
  std::printf("the child %s\n", WIFEXITED(status) ? "exited" : "crashed");
  report(comm);
}

/// diverge [stalls]: in the 17th sum the last rank gives another count, or is busy elsewhere.
void diverge(const Arguments& arguments) {
  Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  Buffer<float> data(1024, comm);
  const bool is_last = comm.rank() == comm.size() - 1;
  for (int step = 0; step < 16; ++step) check_sum(comm, stream);
  rest(0.3);
  Solo::get().hangs = true;
  if (is_last && !arguments.empty()) {
    Deadline(Seconds(20)).poll([&] { return !comm; });
    rest(0.3);
    _exit(0);
  }
  if (!arguments.empty()) comm.set_timeout(Seconds(1));
  nc::all_reduce(comm, data.subspan(0, is_last ? 1000 : 1024), nc::sum, stream,
                 {"train.cpp", is_last ? 91 : 88});
  comm.wait(stream, {"train.cpp", 95});
}

/// exits VICTIM early|done: one rank calls exit(1) before the others' last sum, or after it.
void exits(const Arguments& arguments) {
  const Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  check_sum(comm, stream);
  const bool is_early = arguments.at(1) == "early";
  if (!is_early) check_sum(comm, stream);
  rest(0.3);
  if (comm.rank() == std::stoi(arguments.at(0))) std::exit(1);
  rest(0.3);
  const Deadline since(Seconds(2));
  try {
    Solo::get().hangs = is_early;
    if (is_early) check_sum(comm, stream);
    rest(1);
    comm.wait(stream);
    std::puts("nobody failed");
  } catch (const nc::Timeout& error) {
    std::printf("failed %s: %s\n", since.passed() ? "late" : "in time", error.what());
  }
}

/// broken_connection VICTIM killed|leaves|left: rank 1's NCCL fails just before another rank ends,
/// or after it has left.
void broken_connection(const Arguments& arguments) {
  const Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  check_sum(comm, stream);
  rest(0.3);
  const std::string& fate = arguments.at(1);
  if (comm.rank() == std::stoi(arguments.at(0))) {
    if (fate != "left") Deadline(Seconds(30)).poll([&] { return !comm; });
    if (fate == "killed") raise(SIGKILL);
    std::exit(1);
  }
  // A call that finds the failure throws at once, so the third rank must be in its wait by then.
  if (comm.rank() == 1 || fate == "left") rest(1);
  Solo::get().hangs = true;
  Solo::get().has_lost_connection = comm.rank() == 1;
  try {
    check_sum(comm, stream);
  } catch (const nc::Error& error) {
    const bool is_timeout = dynamic_cast<const nc::Timeout*>(&error) != nullptr;
    std::printf("%s with code %d: %s\n", is_timeout ? "Timeout" : "Error",
                static_cast<int>(error.nccl_result()), error.what());
  }
}

/// late_close RANK: that rank closes long after the others' timeout.
void late_close(const Arguments& arguments) {
  Comm comm = nc::from_launcher<Tested>();
  check_sum(comm, Stream(comm));
  const bool is_late = comm.rank() == std::stoi(arguments.at(0));
  comm.set_timeout(Seconds(is_late ? 30 : 1));
  Solo::get().hangs = true;
  if (is_late) rest(3);
  const Deadline since(Seconds(10));
  comm.close();
  std::printf("closed %s\n", since.passed() ? "late" : "in time");
}

/// Rank 1's kernel reads an illegal address, and all ranks re-form.
void illegal_address(const Arguments& /*none*/) {
  Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  Buffer<int> data(1024, comm);
  check_sum(comm, stream);
  rest(0.3);
  try {
    Solo::get().is_broken = comm.rank() == 1;
    Solo::get().hangs = true;
    const std::size_t offset = comm.rank() == 1 && !is_solo() ? std::size_t{1} << 38U : 0;
    nc::all_reduce(comm, nc::Span<int>(data.data() + offset, data.size()), nc::sum, stream);
    comm.wait(stream);
  } catch (const nc::Error&) {
    Solo::get().hangs = false;
    const Deadline since(Seconds(30));
    const auto [survivors, lost] = comm.reform();
    std::printf("lost %s %s\n", nc::detail::name_ranks(lost).c_str(),
                since.passed() ? "late" : "in time");
    report(survivors);
  }
}

/// steps SECONDS [hangs]: waits repeatedly for that long, and re-forms after a failure. With
/// `hangs`, it first rests for 2 s, and its sum then waits for a peer that is lost.
void steps(const Arguments& arguments) {
  Comm comm = nc::from_launcher<Tested>();
  const Stream stream(comm);
  std::printf("started as %d\n", getpid());
  if (arguments.size() > 1) rest(2);
  const Deadline run(Seconds(std::stod(arguments.at(0))));
  try {
    for (; !run.passed(); rest(0.1)) {
      Solo::get().hangs = arguments.size() > 1;
      if (arguments.size() > 1) check_sum(comm, stream);
      comm.wait(stream);
    }
    std::puts("nobody failed");
  } catch (const nc::Error& error) {
    std::printf("failed after %.0f s: %s\n", run.waited().count(), error.what());
    Solo::get().hangs = false;
    const Deadline since(comm.timeout() / 2);
    const struct Timed {
      const Deadline& since;
      ~Timed() { std::printf("reform ended %s\n", since.passed() ? "late" : "in time"); }
    } timed{since};
    std::printf("lost %s\n", nc::detail::name_ranks(comm.reform().lost).c_str());
  }
}

/// Prints where the rank stands on its machine.
void local(const Arguments& /*none*/) {
  const Comm comm = nc::from_launcher<Tested>();
  std::printf("local rank %d of %d\n", comm.local_rank(), comm.local_size());
  if (is_solo()) return rest(0.3);
  const Comm node = comm.split_by_node();
  std::printf("node rank %d of %d\n", node.rank(), node.size());
}

/// In use on the GPU, by all processes.
long gpu_mib() {
  std::size_t free = 0;
  std::size_t total = 0;
  if (!is_solo()) cudaMemGetInfo(&free, &total);
  return static_cast<long>((total - free) >> 20U);
}

/// cycles COUNT: makes and destroys that many communicators, and says what that added once the
/// first 10 had warmed up.
void cycles(const Arguments& arguments) {
  Usage before{};
  long gpu_before = 0;
  for (int i = 0; i < 10 + std::stoi(arguments.at(0)); ++i) {
    if (i == 10) {
      before = Usage::settled();
      gpu_before = gpu_mib();
      rest(0.5);  // The other rank is measuring too.
    }
    const Comm comm = nc::from_launcher<Tested>();
    check_sum(comm, Stream(comm));
  }
  const Usage after = Usage::settled();
  std::printf("added: %ld threads, %ld descriptors, %ld MiB on the GPU, %ld KiB of heap\n",
              after.threads - before.threads, after.descriptors - before.descriptors,
              gpu_mib() - gpu_before, after.heap_kib - before.heap_kib);
  rest(0.5);
}

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::map<std::string, void (*)(const Arguments&)> scenes {
    {"report", [](const Arguments& /*none*/) { report(nc::from_launcher<Tested>()); }},
        {"has_gpu",
         [](const Arguments& /*none*/) {
           std::printf("%d %s\n", nc::device_count<Tested>(),
                       to_string(nc::library_version<Tested>()).c_str());
         }},
        {"trial", trial}, {"outlive_root", outlive_root}, {"stagger", stagger},
        {"block_outside", block_outside},
#if NCCL_CPP_HAS_GRAPHS
        {"user_graph", user_graph},
#endif
        {"static", keep_static}, {"fork", fork_child}, {"diverge", diverge}, {"exits", exits},
        {"broken_connection", broken_connection}, {"late_close", late_close},
        {"illegal_address", illegal_address}, {"steps", steps}, {"local", local}, {
      "cycles", cycles
    }
  };
  scenes.at(argc > 1 ? argv[1] : "")({argv + std::min(argc, 2), argv + argc});
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
