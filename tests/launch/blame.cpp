// Which communicator and which process an error names.

#include <atomic>

#include "launch/loopback.hpp"

namespace {

const std::string this_process = nc::detail::process_name();

Comm named_split(const Comm& world, int color, const char* name) {
  nc::Options options = patient();
  options.comm_name = name;
  return world.split(color, 0, options);
}

/// Runs `body` on thread ranks that share a coordinator, and then on ranks linked by sockets.
template <class Body>
void on_both_links(int size, const Body& body) {
  CHECK_NOTHROW(nc::run_ranks<Tested>(size, body, patient()));
  on_linked_ranks<Tested>(size, body);
}

/// Keeps each rank's communicators open until all ranks have come here.
void meet(std::atomic<int>& count, int size) {
  const int goal = (count++ / size + 1) * size;
  Deadline(seconds(60)).poll([&] { return count >= goal; });
}

template <class Action>
std::string error_of(const Action& action) try {
  action();
  return "nothing was thrown";
} catch (const nc::Error& error) {
  return error.what();
}

void expect_part(const std::string& text, const std::string& part, bool is_wanted = true) {
  expect((text.find(part) != std::string::npos) == is_wanted,
         nc::detail::concat(is_wanted ? "no '" : "a stray '", part, "' in: ", text));
}

}  // namespace

TEST_CASE("every survivor of a mesh names the process that stalls, and its own pending calls") {
  if (all_is_checked()) SKIP("checked ranks stop at their first call");
  std::atomic<int> count{0};
  // Each rank in turn is the first to time out.
  for (const int first : {0, 1, 2}) {
    on_both_links(4, [&](Comm& world) {
      const Comm tensor = named_split(world, world.rank() / 2, "tensor");
      const Comm data = named_split(world, world.rank() % 2, "data");
      const Stream stream(world);
      Buffer<float> x(1, world);
      nc::barrier(world, stream);
      nc::barrier(data, stream);
      const Comm unused = data.split(0);
      const bool stalls = world.rank() == 3;
      if (!stalls) nc::all_reduce(tensor, x, nc::sum, stream);
      if (!stalls) nc::all_reduce(data, x, nc::sum, stream);
      meet(count, 4);
      if (world.rank() == first) world.set_timeout(milliseconds(200));
      const std::string error = stalls ? "" : error_of([&] { world.wait(stream); });
      meet(count, 4);
      if (stalls) return;
      expect_part(error, "rank 3 (" + this_process + ") never made all_reduce #");
      expect_part(error, "of communicator 'tensor':\n  all_reduce #1 of 1 x float, sum");
      expect_part(error, "of communicator 'data':\n  all_reduce #3 of 1 x float, sum");
      expect_part(error, "barrier", false);
      expect_part(error, "split #", false);
    });
  }
}

TEST_CASE("a rank that fails a split communicator is named by its world rank and process") {
  std::atomic<int> count{0};
  on_both_links(4, [&](Comm& world) {
    const int rank = world.rank();
    const Comm tensor = named_split(world, rank / 2, "tensor");
    const Comm unnamed = tensor.split(0, 0, {"mesh.cpp", 12});
    meet(count, 4);
    if (rank == 3) tensor.abort(), unnamed.abort();
    if (rank != 2) return;
    Deadline(seconds(60)).poll([&] { return !unnamed; });
    const Stream stream(world);
    const std::string error = error_of([&] { tensor.wait(stream); });
    expect_part(error, "communicator 'tensor' on world rank 2: world rank 3 failed: the comm");
    expect_part(error, "; world rank 3 is " + this_process);
    expect_part(error_of([&] { unnamed.wait(stream); }),
                "the communicator of color 0 from the split at mesh.cpp:12 on world rank 2: ");
  });
}

TEST_CASE("a timeout names all ranks that are behind, and the missing half of a transfer") {
  if (all_is_checked()) SKIP("the checker has its own words for it");
  std::atomic<int> count{0};
  for (const bool is_transfer : {false, true}) {
    on_both_links(5, [&](Comm& comm) {
      const Stream stream(comm);
      Buffer<float> x(1, comm);
      const int rank = comm.rank();
      // Rank 0 waits for rank 1, which waits for rank 2.
      if (is_transfer && rank < 2) nc::recv(comm, x, rank + 1, stream);
      if (!is_transfer && rank % 3 == 0) nc::all_reduce(comm, x, nc::sum, stream);
      meet(count, 5);
      if (rank == 0) comm.set_timeout(milliseconds(200));
      const std::string error = rank == 0 ? error_of([&] { comm.wait(stream); }) : "";
      meet(count, 5);
      if (rank != 0) return comm.abort();
      expect_part(error, is_transfer ? "rank 2 (" + this_process + ") never made send #1 to rank 1"
                                     : "rank 1 (" + this_process + ") never made all_reduce #1");
      expect_part(error, is_transfer ? "waits for ranks 1-2" : "waits for ranks 1-2, 4");
    });
  }
}

TEST_CASE("a rank that has left fails only those that wait for a call that it never made") {
  if (all_is_checked()) SKIP("the checker has its own words for it");
  enum class Case { has_sent, has_not_sent, may_have_sent_raw };
  for (const Case scene : {Case::has_sent, Case::has_not_sent, Case::may_have_sent_raw}) {
    on_linked_ranks<Tested>(4, [&](Comm& comm) {
      // Rank 1 leaves first, so that rank 0 has to ask about rank 2.
      if (comm.rank() == 1) return;
      if (comm.rank() == 3) return void(Deadline(seconds(2)).poll([&] { return !comm; }));
      const nc::Stream<nc::Host> raw(comm.device());
      Buffer<int> x(1, comm);
      cudaStream_t stream = raw.native_handle();
      if (comm.rank() == 2) {
        std::this_thread::sleep_for(milliseconds(100));
        if (scene == Case::may_have_sent_raw) static_cast<void>(comm.native_handle());
        if (scene == Case::has_sent) nc::send(comm, x, 0, stream), comm.wait(stream);
        return;
      }
      // The kernel makes the wait long, and keeps Host from seeing the deadlock by itself.
      const auto kernel = [] { std::this_thread::sleep_for(milliseconds(1200)); };
      if (scene != Case::has_sent) enqueue_kernel(stream, kernel);
      nc::recv(comm, x, 2, stream);
      if (scene == Case::has_sent) enqueue_kernel(stream, kernel);
      const std::string error = error_of([&] { comm.wait(stream); });
      expect_part(error, "nothing was thrown", scene == Case::has_sent);
      expect_part(error, ") has left the communicator without making send #1 to rank 0",
                  scene == Case::has_not_sent);
    });
  }
}

TEST_CASE("a mismatch in a split communicator says which process the odd rank is") {
  on_linked_ranks<Tested>(
      4,
      [&](Comm& world) {
        const Comm rest = world.split(world.rank() == 0 ? nc::no_color : 0);
        if (!rest) return;
        const Stream stream(world);
        Buffer<float> x(world.rank() == 3 ? 2 : 1, world);
        const std::string error = error_of([&] { nc::all_reduce(rest, x, nc::sum, stream); });
        expect_part(error, "ranks disagree on the count");
        expect_part(error, "\nrank 2 is world rank 3 (" + this_process + ")");
      },
      checked());
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("a rank that has replayed its part of the transfers and left fails nobody") {
  if (all_is_checked()) SKIP("checked ranks must capture the same transfers");
  on_linked_ranks<Tested>(2, [](Comm& comm) {
    const Stream stream(comm);
    Buffer<int> x(1, comm);
    const auto transfer = [&] {
      comm.rank() == 0 ? nc::send(comm, x, 1, stream) : nc::recv(comm, x, 0, stream);
    };
    const nc::Graph even(comm, stream, transfer);
    even.launch(stream);
    if (comm.rank() == 0) return even.launch(stream), comm.wait(stream);
    const nc::Graph odd(comm, stream, transfer);
    odd.launch(stream);
    enqueue_kernel(stream.native_handle(), [] { std::this_thread::sleep_for(milliseconds(700)); });
    comm.wait(stream);
  });
}
#endif

TEST_CASE("a rank that leaves after a failure passes on who caused that") {
  if (all_is_checked()) SKIP("the checker has its own words for it");
  on_linked_ranks<Tested>(3, [](Comm& world) {
    const int rank = world.rank();
    const Comm tensor = named_split(world, rank == 0 ? 0 : 1, "tensor");
    const Comm data = named_split(world, rank == 2 ? 1 : 0, "data");
    const Stream stream(world);
    nc::barrier(world, stream);
    if (rank == 2) return tensor.abort();
    if (rank == 1) return expect(Deadline(seconds(60)).poll([&] { return !tensor; }));
    Buffer<float> x(1, world);
    enqueue_kernel(stream.native_handle(), [] { std::this_thread::sleep_for(milliseconds(1500)); });
    nc::all_reduce(data, x, nc::sum, stream);
    expect_part(
        error_of([&] { data.wait(stream); }),
        "without making all_reduce #1, after communicator 'tensor' had failed on world rank 2 (");
  });
}
