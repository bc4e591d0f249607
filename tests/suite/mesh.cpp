// Meshes, most of them on as many devices as their shape needs.

#include <climits>
#include <memory>
#include <string_view>

#include "support/harness.hpp"

#if NCCL_CPP_HAS_SPLIT
namespace meshes {

using Mesh = nc::Mesh<Tested>;
using Axes = std::vector<nc::MeshAxis>;

/// The world ranks of a communicator, in its order.
Ints members(const Comm& comm, int world_rank, const Stream& stream) {
  return nc::all_gather_value(comm, world_rank, stream);
}

TEST_CASE("a mesh of any number of ranks has a working communicator for each axis", "[mesh]") {
  need(nc::Feature::split);
  on_ranks([](Comm& world, Stream& stream) {
    const int tensor = world.size() % 2 == 0 ? 2 : 1;
    const int rank = world.rank();
    const Mesh mesh(world, {{"data", world.size() / tensor}, {"tensor", tensor}});
    expect(mesh.coordinates() == Ints{rank / tensor, rank % tensor});
    meet_threads();
    expect(members(mesh["tensor"], rank, stream).front() == rank - rank % tensor);
    meet_threads();
    expect(members(mesh["data"], rank, stream).back() == world.size() - tensor + rank % tensor);
    meet_threads();
  });
}

TEST_CASE("a mesh's last axis varies fastest", "[mesh]") {
  need_simulator();
  const auto body = [](Comm& world) {
    const int rank = world.rank();
    const Stream stream(world);
    const nc::Mesh mesh(world, {{"data", 2}, {"pipeline", 1}, {"tensor", 3}});
    expect(mesh && mesh.axes().size() == 3 && mesh.axes()[2].name == "tensor");
    expect(mesh.coordinates() == Ints{rank / 3, 0, rank % 3});
    expect(mesh.coordinate("tensor") == rank % 3 && mesh.rank_at(mesh.coordinates()) == rank);
    expect(members(mesh["data"], rank, stream) == Ints{rank % 3, rank % 3 + 3});
    expect(members(mesh[std::string("pipeline")], rank, stream) == Ints{rank});
    expect(members(mesh[std::string_view("tensor")], rank, stream) ==
           (rank < 3 ? Ints{0, 1, 2} : Ints{3, 4, 5}));
    const nc::detail::Identity& identity = nc::detail::Access::state(mesh["tensor"])->identity;
    expect(identity.name == "tensor" && identity.world_rank == rank);
    expect(mesh["data"].timeout() == world.timeout());
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(6, body, patient()));
}

TEST_CASE("one thread makes the meshes of all ranks, which outlive their parent", "[mesh]") {
  need_simulator();
  for (const nc::Options& options : {patient(), checked()}) {
    const std::vector<Mesh> all = Mesh::for_ranks(
        Comm::for_devices({0, 1, 2, 3, 4, 5, 6, 7}, options), {{"x", 2}, {"y", 2}, {"z", 2}});
    std::vector<Stream> streams;
    std::vector<Buffer<int>> data;
    for (int rank = 0; rank < 8; ++rank) {
      const Mesh& mesh = all[static_cast<std::size_t>(rank)];
      CHECK(mesh.coordinates() == Ints{rank / 4, rank / 2 % 2, rank % 2});
      data.push_back(buffer_of({1 << rank}, mesh["x"], streams.emplace_back(mesh["x"])));
    }
    for (const char* axis : {"x", "z"}) {
      const Group group;
      for (std::size_t i = 0; i < 8; ++i)
        nc::all_reduce(all[i][axis], data[i], nc::sum, streams[i]);
    }
    for (std::size_t i = 0; i < 8; ++i)
      CHECK(data[i].to_vector(streams[i]) == Ints{i / 2 % 2 == 0 ? 0x33 : 0xCC});
  }
}

TEST_CASE("a bad mesh is refused before any split", "[mesh]") {
  need_simulator();
  const auto comms = Comm::for_devices({0, 1, 2, 3}, patient());
  const auto refuses = [&](const Axes& axes, const std::string& why) {
    expect_refusal({"Mesh", why}, [&] { Mesh(comms[1], axes); });
    expect_refusal({why}, [&] { Mesh::for_ranks(comms, axes); });
  };
  refuses({}, "the list of axes is empty");
  refuses({{"a", 2}, {"b", 3}}, "the mesh 'a' 2 x 'b' 3 has 6 ranks, but the communicator has 4");
  refuses({{"a", -2}, {"b", -2}}, "the size of axis 'a' must be positive, not -2");
  refuses({{"a", 4}, {"b", 0}}, "the size of axis 'b' must be positive, not 0");
  refuses({{"a", 4}, {"b", (1 << 30) + 1}}, "overflows");  // It is 4 in 32 bits.
  refuses({{"a", INT_MAX}, {"b", INT_MAX}, {"c", INT_MAX}}, "overflows");
  refuses({{"a", 2}, {"", 2}}, "axis 1 has no name");
  refuses({{" \n", 4}}, "axis 0 has no name");
  refuses({{"a", 2}, {"b", 1}, {"a", 2}}, "two axes are named 'a'");
  expect_refusal({"is empty"}, [] { Mesh(Comm(), {{"a", 1}}); });
  expect_refusal({"inside an open Group"}, [&] {
    (static_cast<void>(Group()), Mesh(comms[0], {{"a", 4}}));
  });
  for (const Comm& comm : comms) CHECK((comm && comm.recent_calls().empty()));
}

TEST_CASE("a mesh refuses what it does not have, and is empty once closed or moved", "[mesh]") {
  need_simulator();
  const auto comms = Comm::for_devices({0}, patient());
  Mesh mesh(comms[0], {{"data", 1}, {"tensor", 1}});
  expect_refusal({"there is no axis 'Tensor '; the mesh has 'data', 'tensor'"},
                 [&] { static_cast<void>(mesh["Tensor "]); });
  expect_refusal({"no axis 'x'"}, [&] { static_cast<void>(mesh.coordinate("x")); });
  expect_refusal({"2 axes but 1 coordinates"}, [&] { static_cast<void>(mesh.rank_at({0})); });
  expect_refusal({"coordinate 1 is not in 0..0 for axis 'tensor'"}, [&] {
    static_cast<void>(mesh.rank_at({0, 1}));
  });
  expect_refusal({"inside an open Group"}, [&] { (static_cast<void>(Group()), mesh.close()); });
  Mesh other;
  CHECK_FALSE(other);
  std::swap(mesh, other);
  CHECK((other && !mesh));
  expect_refusal({"the mesh is empty"}, [&] { static_cast<void>(mesh["data"]); });
  other.abort();
  CHECK((!other["data"] && !other["tensor"] && !other && comms[0]));
  other.close();
  expect_refusal({"the mesh is empty"}, [&] { static_cast<void>(other.rank_at({})); });
}

TEST_CASE("ranks with different meshes all get a Mismatch", "[mesh]") {
  need_simulator();
  const Axes usual{{"data", 2}, {"tensor", 2}};
  for (const nc::Options& options : {patient(), checked()}) {
    for (const Axes& odd : {Axes{{"tensor", 2}, {"data", 2}}, Axes{{"data", 1}, {"tensor", 4}},
                            Axes{{"data", 2}, {"tensor", 2}, {"expert", 1}}}) {
      const auto body = [&](Comm& world) {
        const Stream stream(world);
        const char* detail =
            options.checked ? "ranks 0-2: split for the mesh 'data' 2 x 'tensor' 2" : "the mesh '";
        expect_throws<nc::Mismatch>({"ranks disagree on the mesh", detail}, [&] {
          const Mesh mesh(world, world.rank() == 3 ? odd : usual);
          nc::barrier(world, stream);
        });
      };
      CHECK_NOTHROW(nc::run_ranks<Tested>(4, body, options));
    }
  }
}

TEST_CASE("the survivors of a failure along one axis go on with a new mesh", "[mesh]") {
  need_simulator();
  std::atomic<int> meshes{0};
  const auto body = [&](Comm& world) {
    const Stream stream(world);
    const Mesh mesh(world, {{"data", 2}, {"tensor", 2}});
    // An abort would otherwise fail a rank that is still making its mesh.
    ++meshes;
    expect(nc::detail::Deadline(world.timeout()).poll([&] { return meshes == 4; }));
    if (world.rank() == 3) return mesh.abort();
    if (world.rank() != 0) {
      const char* axis = world.rank() == 1 ? "data" : "tensor";
      expect_throws<nc::Error>({"aborted"}, [&] { nc::barrier(mesh[axis], stream); });
    }
    mesh.abort();
    const auto [rest, lost] = world.reform();
    const Mesh smaller(rest, {{"data", 3}, {"tensor", 1}});
    expect_usable(smaller["data"], stream);
  };
  CHECK_NOTHROW(nc::run_ranks<Tested>(4, body, patient()));
}

TEST_CASE("a mesh closes its last axis first", "[mesh]") {
  need_simulator();
  const auto comms = Comm::for_devices({0}, patient());
  for (const int way : {0, 1, 2}) {
    Ints order;
    nc::Options options = patient();
    options.watchdog = true;
    {
      Mesh mesh(comms[0], {{"a", 1}, {"b", 1}, {"c", 1}});
      // A communicator drops its watchdog's handler when it closes.
      for (const int axis : {0, 1, 2}) {
        const std::shared_ptr<void> token(nullptr, [&, axis](void*) { order.push_back(axis); });
        options.watchdog_handler = [token](const nc::Error&) {};
        mesh[std::string(1, "abc"[axis])] = comms[0].split(0, 0, options);
        options.watchdog_handler = nullptr;
      }
      if (way == 1) mesh.close();
      if (way == 2) mesh = Mesh();
      CHECK(order.size() == (way == 0 ? 0 : 3));
    }
    CHECK(order == Ints{2, 1, 0});
  }
}

}  // namespace meshes
#endif
