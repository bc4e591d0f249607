// NCCL's settings for a communicator and for a call, and its estimates.

#include "support/harness.hpp"

TEST_CASE("an option that the library lacks is named", "[tuning]") {
  nc::Options options = patient();
  options.rma_signals = 2;
  if (nc::library_version<Tested>() < nc::Version{2, 32} ||
      nc::header_version < nc::Version{2, 32}) {
    expect_throws<nc::Unsupported>({"NCCL 2.32 is needed for the option rma_signals"},
                                   [&] { Comm::for_devices({0}, options); });
    SUCCEED();
    return;
  }
  options.split_share = options.shrink_share = options.collnet_enable =
      options.nvlink_centric_sched = false;
  options.launch_order_implicit = options.rma_eager_init = false;
  options.cta_policy = options.nvls_ctas = options.channels_per_net_peer = options.rma_contexts =
      options.graph_stream_ordering = 1;
  options.graph_usage_mode = options.max_p2p_peers = options.host_cft_mode = 2;
  options.nvls_host_mode = 0;
  on_bare_ranks([](Comm& comm, Stream& stream) { expect_usable(comm, stream); }, options);
}

#if NCCL_CPP_HAS_CALL_CONFIG
TEST_CASE("a group's config reaches each kind of collective, and no later one",
          "[tuning][both_ways]") {
  need(nc::Feature::call_config);
  on_ranks([](Comm& comm, Stream& stream) {
    const auto ranks = static_cast<std::size_t>(comm.size());
    const int own = comm.rank() + 1;
    auto data = buffer_of(Ints(9 * ranks, own), comm, stream);
    const auto row = [&](std::size_t i) { return data.subspan(i * ranks, ranks); };
    nc::CallConfig config;
    config.min_ctas = config.max_ctas = 1;
    const auto configured = [&](const auto& call) {
      together([&] {
        const Group group(config);
        call();
      });
    };
    configured([&] { nc::all_reduce(comm, row(0), nc::sum, stream); });
    configured([&] { nc::reduce(comm, row(1), nc::sum, 1, stream); });
    configured([&] { nc::reduce_scatter(comm, row(2), nc::sum, stream); });
    configured([&] { nc::broadcast(comm, row(3), 1, stream); });
    configured([&] { nc::all_gather(comm, row(4), stream); });
    configured([&] { nc::gather(comm, row(5), 1, stream); });
    configured([&] { nc::scatter(comm, row(6), 1, stream); });
    configured([&] { nc::all_to_all(comm, row(7), row(8), stream); });
    expect_throws<nc::Unsupported>({"only one in the group, which also has barrier"}, [&] {
      const Group group;
      (static_cast<void>(Group(config)), nc::all_reduce(comm, row(0), nc::sum, stream));
      nc::barrier(comm, stream);
    });
    Ints wanted;
    const int total = triangle(comm.size());
    for (std::size_t i = 0; i < data.size(); ++i) {
      const int part = static_cast<int>(i % ranks) + 1;
      wanted.push_back(Ints{total, own == 2 ? total : own, part == own ? total : own, 2, part,
                            own == 2 ? part : own, part == own ? 2 : own, own, part}[i / ranks]);
    }
    expect(data.to_vector(stream) == wanted);
    if (!on_gpu() || has_one_thread() || nc::detail::Access::state(comm)->is_non_blocking) return;
    config.algorithms = "no such algorithm";
    expect_refusal({"CallConfig"}, [&] {
      const Group group(config);
      nc::all_reduce(comm, data, nc::sum, stream);
    });
    expect_usable(comm, stream);
  });
}
#endif

#if NCCL_CPP_HAS_ESTIMATES
TEST_CASE("an estimate grows with the size, and launches nothing", "[tuning]") {
  need(nc::Feature::estimates);
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of(Ints(1 << 20, 1), comm, stream);
    const auto estimate = [&](std::size_t count, bool launches) {
      Group group;
      nc::all_reduce(comm, data.subspan(0, count), nc::sum, stream);
      const double seconds = group.estimate().count();
      if (!launches) group.cancel();
      return seconds;
    };
    if (on_gpu() && nc::detail::Access::state(comm)->is_non_blocking) {
      return expect_throws<nc::Unsupported>({"non-blocking"}, [&] { estimate(1, false); });
    }
    const double large = estimate(data.size(), false);
    const double small = estimate(1, true);
    expect(on_gpu() ? 0 < small && small < large && large < 1 : large == 0);
    const Ints result = data.to_vector(stream);
    expect(result[0] == comm.size() && result[1] == 1);
    expect_refusal({"NCCL estimates only", "not barrier"}, [&] {
      const Group group;
      nc::barrier(comm, stream);
      static_cast<void>(group.estimate());
    });
  });
}
#endif

#if NCCL_CPP_HAS_SCALABLE_INIT
TEST_CASE("ranks start from several ids", "[tuning]") {
  need(nc::Feature::scalable_init);
  on_ranks([](Comm& comm, Stream& stream) {
    auto ids = nc::all_gather_value(
        comm, comm.rank() < 2 ? nc::UniqueId::create<Tested>() : nc::UniqueId(), stream);
    ids.resize(2);
    expect_refusal({"id 1 repeats"}, [&] { Comm::scalable({ids[0], ids[0]}, 0, 2, 0); });
    expect_refusal({"number of ids must be in 1..1, not 2"}, [&] { Comm::scalable(ids, 0, 1, 0); });
    meet_threads();
    Comm wide = Comm::scalable(ids, comm.rank(), comm.size(), comm.device(), patient());
    expect_usable(wide, stream);
    meet_threads();
    wide.close();
    meet_threads();
  });
}
#endif
