#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <initializer_list>
#include <nccl_cpp.hpp>
#include <string>
#include <vector>

namespace nc = nccl_cpp;

/// The backend under test. The suite is compiled once, and each program that links it defines
/// which backend this is.
struct Tested {};
extern "C" [[gnu::visibility("default")]] nc::detail::Backend* tested_backend();

template <>
struct nc::detail::BackendOf<Tested> {
  static Backend& get() { return *tested_backend(); }
};

using Comm = nc::Communicator<Tested>;
using Stream = nc::Stream<Tested>;
using Event = nc::Event<Tested>;
using Group = nc::Group<Tested>;
template <class T>
using Buffer = nc::Buffer<T, Tested>;
using Ints = std::vector<int>;

/// Whether the backend under test calls NCCL and CUDA, be they real or their double.
bool on_gpu();
/// Whether the CPU does the GPU's work, as for `Host` and the double.
bool is_simulated();
bool gpu_reduces_fp8();

/// Runs `kernel` in the order of `stream`. This throws unless the GPU is simulated.
void enqueue_kernel(cudaStream_t stream, std::function<void()> kernel);

/// The devices that have a context, in order. Only the simulators define this.
Ints simulated_contexts();

/// Prints `why` and makes the program fail, from where no assertion can be made.
void fail_run(const std::string& why);

bool ranks_are_threads();

/// Whether NCCL_CPP_TEST_ONE_THREAD has `on_ranks` drive all ranks from the calling thread.
bool has_one_thread();

/// Skips the test unless the library has it.
void need(nc::Feature feature);

/// Skips a test that chooses its own devices and number of ranks, unless they are simulated.
void need_simulator();

/// Whether a group may hold several streams, and both collectives and transfers.
bool groups_freely();

/// From NCCL_CPP_TEST_RANKS.
int rank_count();

/// A deadline that only a hang reaches.
nc::Options patient();

/// Whether NCCL_CPP_CHECK has put the whole suite in checked mode.
bool all_is_checked();

/// `patient()` in checked mode.
nc::Options checked();

/// Runs `body` on every rank: on threads or, under processes.sh, as this process's one rank. With
/// NCCL_CPP_TEST_ONE_THREAD=1, the calling thread drives all ranks. Only tests with the tag
/// [both_ways] are written for that.
void on_ranks(const std::function<void(Comm&, Stream&)>& body);

/// Makes `calls`. If one thread drives all ranks, it makes them in one `Group` with the others'.
void together(const std::function<void()>& calls);

/// The same with ranks that each join by a bare id, and with no barrier at the end.
void on_bare_ranks(const std::function<void(Comm&, Stream&)>& body,
                   const nc::Options& options = patient());

/// `on_ranks` with no barrier at the end, which throws what a rank throws.
void play(const std::function<void(Comm&, Stream&)>& body, const nc::Options& options);

/// Sets an environment variable while it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value);
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting();

 private:
  const char* name_;
  std::string old_;
};

/// Waits, without the GPU, for the other ranks if they are threads. NCCL cannot make or free a
/// communicator while a kernel on the same GPU waits for the thread that does so.
void meet_threads();

/// Connects every pair of ranks if they are threads. On one GPU, NCCL cannot connect two of them
/// while the kernel of a third waits for either.
void connect_threads(const Comm& comm, const Stream& stream);

/// A device for each rank, for a test whose ranks must share a process. Skips it if they cannot.
Ints local_devices();

/// Every rank, driven by the calling thread.
struct AllRanks {
  explicit AllRanks(const nc::Options& options = patient());

  /// Calls `body(comm, stream, data)` for each rank.
  template <class Body>
  void each(const Body& body) {
    for (std::size_t i = 0; i < comms.size(); ++i) body(comms[i], streams[i], data[i]);
  }
  void sum_data();
  /// Waits, and returns each rank's `data`.
  Ints values();
  /// What `values()` is before and after one `sum_data()`.
  [[nodiscard]] Ints untouched() const;
  [[nodiscard]] Ints summed() const;

  std::vector<Comm> comms;
  std::vector<Stream> streams;
  std::vector<Buffer<int>> data;  // One element: rank + 1.
};

/// Rank 0 has launched an all-reduce that no other rank will join. Every rank's timeout is 1 s.
struct Stuck : AllRanks {
  enum class On { our_stream, raw_stream };
  explicit Stuck(const nc::Options& options = patient(), On on = On::our_stream);
};

bool becomes_idle(const Stream& stream);

/// 1 + 2 + ... + n.
constexpr int triangle(int n) { return n * (n + 1) / 2; }

template <class T = int>
Buffer<T> buffer_of(const std::vector<T>& values, const Comm& comm, const Stream& stream) {
  Buffer<T> buffer(values.size(), comm);
  buffer.copy_from(values, stream);
  return buffer;
}

// Catch2's assertions are for one thread. These throw, and so fail the test from any.

void expect(bool condition, const std::string& what = "expectation failed",
            nc::CallSite site = nc::CallSite::current());

/// `action` must throw `Exception`, with each of `parts` and the caller's file in the message.
template <class Exception, class Action>
void expect_throws(std::initializer_list<std::string> parts, const Action& action,
                   nc::CallSite site = nc::CallSite::current()) {
  try {
    action();
  } catch (const Exception& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      expect(message.find(part) != std::string::npos,
             nc::detail::concat("no '", part, "' in: ", message), site);
    }
    expect(message.find(site.file) != std::string::npos, "no call site in: " + message, site);
    return;
  }
  expect(false, "nothing was thrown", site);
}

template <class Action>
void expect_refusal(std::initializer_list<std::string> parts, const Action& action,
                    nc::CallSite site = nc::CallSite::current()) {
  expect_throws<nc::InvalidArgument>(parts, action, site);
}

/// All-reduces rank + 1 and checks the sum.
void expect_usable(const Comm& comm, const Stream& stream,
                   nc::CallSite site = nc::CallSite::current());
