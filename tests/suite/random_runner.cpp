// Runs a random program on the backend under test, and compares what it reads with the reference.

#include <chrono>
#include <map>
#include <mutex>
#include <nccl_cpp/detail/backend/device_selection.hpp>
#include <optional>
#include <stdexcept>
#include <thread>

#include "nccl_cpp/detail/host/instance.hpp"
#include "suite/random_program.hpp"
#include "support/harness.hpp"

namespace random_programs {
namespace {

using Element = Values::value_type;
using View = nc::Span<Element>;

/// What a faulty rank throws.
struct Thrown : std::runtime_error {
  Thrown() : std::runtime_error("the program's own exception") {}
};

void make_call(const Arguments& call, const Comm& comm, View in, View out, const Stream& stream) {
  const auto size = static_cast<std::size_t>(comm.size());
  const auto own = static_cast<std::size_t>(comm.rank());
  const int rank = comm.rank();
  const auto root = static_cast<int>(call.root % size);
  const auto peer = static_cast<int>(call.peer % size);
  nc::Reduction op = nc::sum;
  if (call.reduction == Reduction::max) op = nc::max;
  if (call.reduction == Reduction::min) op = nc::min;
  std::vector<std::size_t> sent;
  std::vector<std::size_t> received;
  for (std::size_t other = 0; other < size; ++other) {
    sent.push_back(call.part(own, other));
    received.push_back(call.part(other, own));
  }
  const View in_part = in.subspan(0, sent[own]);
  const View out_part = out.subspan(0, received[own]);
  const View in_all = in.subspan(0, size * call.count);
  const View out_all = out.subspan(0, size * call.count);
  switch (call.operation) {
    case Operation::all_reduce: return nc::all_reduce(comm, in_part, out_part, op, stream);
    case Operation::broadcast: return nc::broadcast(comm, in_part, out_part, root, stream);
    case Operation::all_gather:
      return call.in == call.out ? nc::all_gather(comm, out_all, stream)
                                 : nc::all_gather(comm, in_part, out_all, stream);
    case Operation::reduce: return nc::reduce(comm, in_part, out_part, op, root, stream);
    case Operation::reduce_scatter: return nc::reduce_scatter(comm, in_all, out_part, op, stream);
    case Operation::gather: return nc::gather(comm, in_part, out_all, root, stream);
    case Operation::scatter: return nc::scatter(comm, in_all, out_part, root, stream);
    case Operation::all_to_all: return nc::all_to_all(comm, in_all, out_all, stream);
    case Operation::all_gather_v: return nc::all_gather_v(comm, in_part, out, received, stream);
    case Operation::reduce_scatter_v:
      return nc::reduce_scatter_v(comm, in, out_part, sent, op, stream);
    case Operation::gather_v: return nc::gather_v(comm, in_part, out, received, root, stream);
    case Operation::scatter_v: return nc::scatter_v(comm, in, out_part, sent, root, stream);
    case Operation::all_to_all_v: return nc::all_to_all_v(comm, in, sent, out, received, stream);
    case Operation::send_recv:
      return nc::send_recv(comm, in_part, (rank + root) % comm.size(), out_part,
                           (rank + comm.size() - root) % comm.size(), stream);
    case Operation::send:
      if (rank == root && rank != peer) nc::send(comm, in_part, peer, stream);
      if (rank == peer && rank != root) nc::recv(comm, out_part, root, stream);
  }
}

/// What the threads of one run share.
struct Job {
  void report(const std::string& problem) {
    const std::lock_guard<std::mutex> lock(mutex);
    problems += problem + '\n';
  }

  const Program& program;
  const Limits& limits;
  Readings readings;
  std::mutex mutex{};
  std::string problems{};
};

/// Drives the ranks of one thread through the program.
class Runner {
 public:
  Runner(Job& job, std::vector<Comm> world) : job_(job), program_(job.program) {
    ranks_.resize(world.size());
    for (std::size_t i = 0; i < world.size(); ++i) {
      ranks_[i].index = i;
      ranks_[i].rank = static_cast<std::size_t>(world[i].rank());
      ranks_[i].event = Event(world[i]);
    }
    comms_[0] = std::move(world);
  }

  void run() {
    try {
      prepare(0);
      for (; at_ < program_.steps.size(); ++at_) {
        take(program_.steps[at_]);
        if (job_.limits.threads_share_gpu && !group_) settle();
      }
    } catch (const nc::Error& error) {
      if (!is_expected(error)) report(ranks_[0], error.what());
      if (!program_.aborts_on_error) throw;
      cancel_group();
      for (const auto& made : comms_) {
        for (const Comm& comm : made.second) comm.abort();
      }
    }
  }

 private:
  struct Rank {
    std::size_t index = 0;  // Among those of this thread.
    std::size_t rank = 0;
    Event event;
    std::map<std::size_t, Stream> streams;
    std::map<std::size_t, Buffer<Element>> buffers;
    std::map<std::size_t, nc::Registration<Tested>> registrations;
    std::map<std::size_t, nc::Graph<Tested>> graphs;
  };

  /// All ranks hear of every fault but a stall, so any other timeout is a hang.
  [[nodiscard]] bool is_expected(const nc::Error& error) const {
    if (dynamic_cast<const nc::Timeout*>(&error) != nullptr) return program_.fault == Fault::stalls;
    return program_.fault != Fault::none && dynamic_cast<const nc::Mismatch*>(&error) == nullptr &&
           dynamic_cast<const nc::InvalidArgument*>(&error) == nullptr &&
           dynamic_cast<const nc::Unsupported*>(&error) == nullptr;
  }

  void report(const Rank& own, const std::string& what) {
    job_.report("step " + std::to_string(at_) + ", rank " + std::to_string(own.rank) + ": " + what);
  }

  Comm& comm_of(const Rank& own, std::size_t comm) { return comms_.at(comm)[own.index]; }

  /// A failed communicator tests false too, and its calls must throw.
  [[nodiscard]] bool is_member(const Rank& own, std::size_t comm) const {
    return !program_.comms[comm].members[own.rank].empty();
  }

  /// Leaves no kernel on the GPU, so that the next step of one thread cannot block another's.
  void settle() {
    for (const auto& stream : ranks_[0].streams) stream.second.synchronize();
    meet_threads();
  }

  void cancel_group() {
    if (group_) group_->cancel();
    group_.reset();
  }

  static void sleep_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }

  /// Holds up the rank's stream, or on a GPU its thread, so that work piles up.
  static void delay(const Stream& stream) {
    if (!is_simulated()) return sleep_briefly();
    const nc::detail::DeviceGuard guard(*tested_backend(), stream.device());
    enqueue_kernel(stream.native_handle(), sleep_briefly);
  }

  void prepare(std::size_t made) {
    for (const Rank& own : ranks_) {
      if (!is_member(own, made)) continue;
      Comm& comm = comm_of(own, made);
      if (may_stall_) comm.set_timeout(std::chrono::milliseconds(100));
      if (job_.limits.threads_share_gpu) connect_threads(comm, Stream(comm));
    }
  }

  void take(const Step& step) {
    if (step.action <= Action::drop_buffer) return enqueue(step);
    if (step.action == Action::split) return split(step.object);
    if (step.action == Action::fault) return inject(step.object);
    for (Rank& own : ranks_) take(step, own);
    if (step.action == Action::check) ++checks_;
    if (step.action == Action::close || step.action == Action::drop_comm) comms_.erase(step.object);
  }

  /// Takes a step that a graph can hold.
  void enqueue(const Step& step) {
    if (step.action == Action::begin_group) group_.emplace();
    if (step.action == Action::end_group) group_->end(), group_.reset();
    for (Rank& own : ranks_) {
      if (step.action == Action::call && is_member(own, step.object)) {
        make_call(step.call, comm_of(own, step.object), own.buffers.at(step.call.in),
                  own.buffers.at(step.call.out), own.streams.at(step.stream));
      } else if (step.action == Action::wait_event || step.action == Action::wait_new_event) {
        Event fresh;
        Event& event =
            step.action == Action::wait_event ? own.event : fresh = Event(comm_of(own, 0));
        event.record(own.streams.at(step.object));
        own.streams.at(step.stream).wait_event(event);
      } else if (step.action == Action::clear) {
        own.buffers.at(step.object).clear(own.streams.at(step.stream));
      } else if (step.action == Action::drop_buffer) {
        own.buffers.erase(step.object);
        own.registrations.erase(step.object);
      }
    }
  }

  void take(const Step& step, Rank& own) {
    const std::size_t object = step.object;
    const auto stream = [&]() -> const Stream& { return own.streams.at(step.stream); };
    switch (step.action) {
      case Action::make_stream: own.streams[step.stream] = Stream(comm_of(own, 0)); break;
      case Action::capture: capture(object, own); break;
      case Action::launch: own.graphs.at(object).launch(stream()); break;
      case Action::fill:
        own.buffers.at(object).copy_from(program_.filling(at_, own.rank), stream());
        break;
      case Action::check: compare(own.buffers.at(object).to_vector(stream()), own); break;
      case Action::wait: comm_of(own, object).wait(stream()); break;
      case Action::barrier: nc::barrier(comm_of(own, object), stream()); break;
      case Action::delay:
        if (own.rank == object) delay(stream());
        break;
      case Action::drop_stream: own.streams.erase(step.stream); break;
      case Action::drop_graph: own.graphs.erase(object); break;
      case Action::drop_comm: comm_of(own, object) = {}; break;
      case Action::close: comm_of(own, object).close(); break;
      default: make_buffer(step, own);
    }
  }

  void make_buffer(const Step& step, Rank& own) {
    const Comm& comm = comm_of(own, 0);
    const std::size_t size = program_.buffer_size;
    Buffer<Element>& buffer = own.buffers[step.object];
    if (step.action == Action::make_buffer) buffer = {size, comm};
    if (step.action == Action::make_pinned_buffer) buffer = {size, comm, nc::BufferKind::pinned};
    if (step.action == Action::make_pool_buffer) buffer = {size, own.streams.at(step.stream)};
#if NCCL_CPP_HAS_REGISTRATION
    if (step.action == Action::make_registered_buffer) {
      buffer = {size, comm, nc::BufferKind::nccl};
      own.registrations[step.object] = nc::Registration<Tested>(comm, buffer);
    }
#endif
  }

  void split([[maybe_unused]] std::size_t made) {
#if NCCL_CPP_HAS_SPLIT
    const Split& how = program_.comms[made];
    const std::vector<Comm>& parents = comms_.at(how.parent);
    std::vector<Comm> children;
    if (program_.has_one_thread) {
      children = nc::split(parents, how.colors, how.keys);
    } else {
      children.push_back(parents[0].split(how.colors[ranks_[0].rank], how.keys[ranks_[0].rank]));
    }
    comms_[made] = std::move(children);
    if (job_.limits.threads_share_gpu) meet_threads();
    prepare(made);
#endif
  }

  void capture([[maybe_unused]] std::size_t made, [[maybe_unused]] Rank& own) {
#if NCCL_CPP_HAS_GRAPHS
    const Capture& how = program_.graphs[made];
    const auto body = [&] {
      try {
        for (const Step& step : how.steps) enqueue(step);
      } catch (...) {
        // A group must end inside its capture.
        cancel_group();
        throw;
      }
    };
    const Comm& comm = comm_of(own, how.comm);
    const Stream& first = own.streams.at(how.streams.front());
    const Stream& last = own.streams.at(how.streams.back());
    own.graphs[made] = &first == &last ? nc::Graph<Tested>(comm, first, body)
                                       : nc::Graph<Tested>(comm, {first, last}, body);
#endif
  }

  void inject(std::size_t target) {
    may_stall_ = program_.fault == Fault::stalls;
    for (const auto& made : comms_) prepare(made.first);
    for (const Rank& own : ranks_) {
      if (own.rank != program_.faulty_rank) continue;
      const Comm& comm = comm_of(own, target);
      sleep_briefly();  // The other ranks get ahead, and so have work that the fault cuts off.
      if (program_.fault == Fault::throws) throw Thrown();
      if (program_.fault == Fault::aborts) return abort(comm, own);
      nc::HostFault fault = may_stall_ ? nc::HostFault::stalls : nc::HostFault::fails;
      if (program_.fault == Fault::dies) fault = nc::HostFault::dies;
      // This is `inject_fault`, which takes only a communicator that names `Host` as its backend.
      static_cast<nc::detail::HostInterface*>(tested_backend())
          ->inject(comm.native_handle(), fault, 1);
    }
  }

  /// An abort counts as the report of the work that it cuts off, whose output is garbage. So a rank
  /// goes on after its own abort only if it had no such work.
  void abort(const Comm& comm, const Rank& own) const {
    const bool goes_on = program_.seed % 2 == 0;
    for (const auto& stream : own.streams) {
      if (goes_on) stream.second.synchronize();
    }
    comm.abort();
    if (!goes_on) comm.wait(own.streams.begin()->second);
  }

  void compare(const Values& read, const Rank& own) {
    const Values& wanted = job_.readings[checks_][own.rank];
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (read[i] == wanted[i]) continue;
      return report(own, "element " + std::to_string(i) + " is " + std::to_string(read[i]) +
                             ", not " + std::to_string(wanted[i]));
    }
  }

  Job& job_;
  const Program& program_;
  std::size_t at_ = 0;
  std::size_t checks_ = 0;
  bool may_stall_ = false;
  std::map<std::size_t, std::vector<Comm>> comms_;
  std::vector<Rank> ranks_;
  std::optional<Group> group_;
};

}  // namespace

std::string run(const Program& program, const Limits& limits) {
  Job job{program, limits, reference(program)};
  nc::Options options = patient();
  options.checked = program.is_checked;
  options.watchdog = program.has_watchdog;
  // With no handler it would end the process before the program is printed. A later call throws.
  if (program.has_watchdog) options.watchdog_handler = [](const nc::Error& /*error*/) {};
  try {
    if (program.has_one_thread) {
      Runner(job, Comm::for_devices(local_devices(), options)).run();
    } else {
      const auto body = [&](Comm& comm, Stream& /*stream*/) {
        std::vector<Comm> world;
        world.push_back(std::move(comm));
        Runner(job, std::move(world)).run();
      };
      play(body, options);
    }
  } catch (const nc::Error& error) {
    if (program.fault == Fault::none) job.report(error.what());
  } catch (const nc::RankDied&) {
    if (program.fault != Fault::dies) job.report("a rank died");
  } catch (const Thrown& thrown) {
    if (program.fault != Fault::throws) job.report(thrown.what());
  }
  return job.problems;
}

}  // namespace random_programs
