// The operations that NCCL lacks, beside what a user would write instead.

#include <cstdint>
#include <cstdio>
#include <nccl_cpp/kernels.cuh>

#include "method.hpp"
#include "shared_gpu.hpp"

namespace {

/// One rank. Each of its rows times a call and its wait.
struct Bench {
  nc::Communicator<>& comm;
  SpinBarrier& barrier;
  const nc::Stream<> stream{comm};
  nc::Buffer<float> in{std::size_t{32} << 20U, comm};
  nc::Buffer<float> out{in.size(), comm};
  ncclComm_t raw_comm = comm.native_handle();
  cudaStream_t raw = stream.native_handle();

  template <class Plain, class Ours>
  void row(const char* name, std::size_t bytes, const Plain& plain, const Ours& ours) {
    const Medians m = compare(
        bytes < (1U << 20U) ? 2001 : 101, [&] { barrier.meet(comm); },
        [&] { plain(), check(cudaStreamSynchronize(raw)); }, [&] { ours(), comm.wait(stream); });
    if (comm.rank() != 0) return;
    std::printf("%-18s %10zu %10.2f %10.2f %+7.1f%% %+7.1f%%\n", name, bytes, m.plain * 1e6,
                m.ours * 1e6, (m.ours / m.plain - 1) * 100, (m.plain_again / m.plain - 1) * 100);
  }

  /// Rank r's part has (r + 1) * unit elements.
  void uneven(std::size_t unit) {
    const std::vector<std::size_t> counts{unit, 2 * unit};
    const std::size_t own = counts[static_cast<std::size_t>(comm.rank())];
    const std::vector<std::size_t> same{own, own};
    const auto mine = in.subspan(0, own);
    const auto mine_out = out.subspan(0, own);
    const auto send = [&](std::size_t offset, std::size_t count, int peer) {
      check(ncclSend(in.data() + offset, count, ncclFloat, peer, raw_comm, raw));
    };
    const auto recv = [&](std::size_t offset, std::size_t count, int peer) {
      check(ncclRecv(out.data() + offset, count, ncclFloat, peer, raw_comm, raw));
    };
    const auto by_hand = [&](const auto& with_peer) {
      return [&, with_peer] {
        check(ncclGroupStart());
        with_peer(0, 0, unit);
        with_peer(1, unit, 2 * unit);
        check(ncclGroupEnd());
      };
    };
    const bool is_root = comm.rank() == 0;
    const std::size_t bytes = 3 * unit * sizeof(float);
    using Size = std::size_t;
    row("all_to_all_v", bytes, by_hand([&](int peer, Size at, Size count) {
          send(peer == 0 ? 0 : own, own, peer), recv(at, count, peer);
        }),
        [&] { nc::all_to_all_v(comm, in, same, out, counts, stream); });
    row("all_gather_v", bytes,
        by_hand([&](int peer, Size at, Size count) { send(0, own, peer), recv(at, count, peer); }),
        [&] { nc::all_gather_v(comm, mine, out, counts, stream); });
    row("gather_v", bytes, by_hand([&](int peer, Size at, Size count) {
          if (peer == 0) send(0, own, 0);
          if (is_root) recv(at, count, peer);
        }),
        [&] { nc::gather_v(comm, mine, out, counts, 0, stream); });
    row("scatter_v", bytes, by_hand([&](int peer, Size at, Size count) {
          if (is_root) send(at, count, peer);
          if (peer == 0) recv(0, own, 0);
        }),
        [&] { nc::scatter_v(comm, in, mine_out, counts, 0, stream); });
    row("reduce_scatter_v", bytes, by_hand([&](int peer, Size at, Size count) {
          check(ncclReduce(in.data() + at, out.data(), count, ncclFloat, ncclSum, peer, raw_comm,
                           raw));
        }),
        [&] { nc::reduce_scatter_v(comm, in, mine_out, counts, nc::sum, stream); });
  }

  /// Beside NCCL's sum of as many bytes.
  template <class T, class Op>
  void custom(const char* name, const Op& op, std::size_t bytes) {
    const nc::Span from(reinterpret_cast<T*>(in.data()), bytes / sizeof(T));
    const nc::Span to(reinterpret_cast<T*>(out.data()), from.size());
    row(
        name, bytes,
        [&] {
          check(ncclAllReduce(in.data(), out.data(), bytes / sizeof(float), ncclFloat, ncclSum,
                              raw_comm, raw));
        },
        [&] { nc::all_reduce(comm, from, to, op, stream); });
  }

  void run() {
    in.copy_from(std::vector<float>(in.size(), 1), stream);
    out.copy_from(std::vector<float>(in.size(), 2), stream);
    for (const std::size_t unit : {1U, 1U << 14U, 1U << 22U}) uneven(unit);
    constexpr std::size_t large = std::size_t{64} << 20U;
    custom<std::uint8_t>("bit_xor of uint8", nc::bit_xor, large);
    custom<std::int16_t>("sum of int16", nc::sum, large);
    for (const std::size_t bytes : {std::size_t{8}, large})
      custom<float>("ordered_sum", nc::ordered_sum, bytes);
    if (out.to_vector(stream) != std::vector<float>(in.size(), 2))
      throw std::runtime_error("wrong sum");
  }
};

}  // namespace

int main() try {
  const bool shared = shared_gpu::count_gpus() == 1;
  shared_gpu::stay_local();
  if (shared) shared_gpu::allow_threads();
  std::printf("NCCL %s, two ranks%s, us\n%-18s %10s %10s %10s %8s %8s\n",
              to_string(nc::library_version()).c_str(), shared ? " that share one GPU" : "",
              "operation", "bytes", "plain", "nccl_cpp", "added", "noise");
  SpinBarrier barrier;
  nc::run_ranks(2, [&](nc::Communicator<>& comm) { Bench{comm, barrier}.run(); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
