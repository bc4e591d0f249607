#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/machine.hpp"
#include "nccl_cpp/detail/call/one_thread.hpp"
#include "nccl_cpp/detail/call/symmetric.hpp"
#include "nccl_cpp/detail/low_latency/self_test.cuh"
#include "nccl_cpp/low_latency_options.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

inline constexpr std::size_t most_bytes = std::size_t{64} << 20U;

/// Makes the states of the ranks that one thread drives. Each decision is made from what all ranks
/// have gathered, so all make the same.
template <class B>
class Setup {
 public:
  using States = std::vector<std::shared_ptr<State<B>>>;

  template <class Communicators>
  Setup(const Communicators& comms, const LowLatencyOptions& options, const Context& context)
      : ranks_(ranks_of(comms, context)),
        options_(options),
        context_(context_for(ranks_, context)),
        size_(static_cast<std::size_t>(ranks_.front()->size)) {}

  States run() {
    const OneThreadAdvice::Scope advice(ranks_.front()->one_thread_advice,
                                        "make those of all with LowLatency::for_ranks");
    const unsigned blocks = agree_on_blocks();
    if constexpr (is_compiled) {
      if (blocks != 0) {
        States states = inactive();
        if (activate(states, limits_for(blocks))) return states;
      }
    }
    return inactive();
  }

 private:
  using Gpu = typename State<B>::Gpu;
  static constexpr bool is_compiled = has_gpu<B> && features::one_sided;

  [[nodiscard]] States inactive() const {
    States states;
    for (const RankPtr& rank : ranks_) states.push_back(new_shared<State<B>>(*rank));
    return states;
  }

  /// Returns 0 if the rank cannot run the kernels.
  [[nodiscard]] int resident_blocks([[maybe_unused]] const Rank& rank) const {
    if constexpr (is_compiled) {
      const Library& library = rank.backend.library();
      if (size_ == 1 || size_ > most_ranks || options_.max_bytes == 0 ||
          !library.has(Feature::windows) || !library.has(Feature::one_sided))
        return 0;
      return context_.attempt([&] { return Gpu::resident_blocks(rank.device); });
    }
    return 0;
  }

  /// A block waits for its peers, so all must be resident at once. Each is given a multiprocessor,
  /// which holds two, so that a kernel of NCCL's or a second `LowLatency` can run beside it.
  [[nodiscard]] unsigned agree_on_blocks() const {
    std::vector<std::string> own;
    for (const RankPtr& rank : ranks_) {
      const std::string gpu = context_.attempt([&] { return rank->backend.gpu_id(rank->device); });
      own.push_back(concat(resident_blocks(*rank), " ", node_id(), " ", mix(0U, gpu)));
    }
    const auto text = [](const auto& value) { return value ? concat(*value) : "default"; };
    const std::vector<std::string> all = gather_with_arguments(
        ranks_, own,
        concat("a LowLatency with one_shot_bytes ", text(options_.one_shot_bytes),
               ", two_shot_bytes ", options_.two_shot_bytes, ", max_bytes ", options_.max_bytes,
               " and max_ctas ", text(options_.max_ctas)),
        context_);
    if (options_.max_bytes > most_bytes)
      context_.refuse("max_bytes must be at most ", most_bytes, ", not ", options_.max_bytes);
    const int wanted = options_.max_ctas.value_or(
        int{2 * most_blocks} / std::clamp(ranks_.front()->size, 2, int{most_ranks}));
    if (wanted < 1 || wanted > int{most_blocks})
      context_.refuse("max_ctas must be in 1..", most_blocks, ", not ", wanted);
    if (size_ > most_ranks) return 0;

    const auto place = [](const std::string& line) { return line.substr(line.find(' ') + 1); };
    const auto node = [&](const std::string& line) {
      return std::strtoull(place(line).c_str(), nullptr, 10);
    };
    long blocks = wanted;
    for (const std::string& line : all) {
      if (node(line) != node(all.front())) return 0;
      const long sharing = std::count_if(all.begin(), all.end(), [&](const std::string& other) {
        return place(other) == place(line);
      });
      blocks = std::min(blocks, std::strtol(line.c_str(), nullptr, 10) / sharing);
    }
    return static_cast<unsigned>(blocks);
  }

  [[nodiscard]] Limits limits_for(unsigned blocks) const noexcept {
    // Between two ranks, a second shot saves no traffic.
    const std::size_t one_shot = options_.one_shot_bytes.value_or(
        size_ == 2 ? std::size_t{1} << 20U : (std::size_t{256} << 10U) / (size_ - 1));
    return {blocks, one_shot,
            std::min(std::max(one_shot, options_.two_shot_bytes), options_.max_bytes),
            options_.max_bytes};
  }

  [[nodiscard]] WindowLayout layout_for(const Limits& limits) const noexcept {
    // Lanes hold at least this many tiles, because a row is not divided among blocks.
    constexpr std::size_t fewest_tiles = 8;
    constexpr std::size_t alignment = 128;
    const std::size_t one_tile_each = SelfTest<B>::bytes_for(limits.blocks);
    const std::size_t lane =
        std::max(divide_up(limits.packet_bytes, one_tile_each), fewest_tiles) * Gpu::threads;
    // A bulk all-reduce rounds each rank's part up to whole vectors.
    const std::size_t capacity =
        divide_up(std::max(limits.max_bytes, one_tile_each) + most_ranks * vector_bytes,
                  alignment) *
        alignment;
    WindowLayout layout;
    layout.parts =
        WindowLayout::packets + lane * limits.blocks * 2 * max_ranks_for(size_) * sizeof(Packet);
    layout.sums = layout.parts + capacity;
    layout.rows = layout.sums + capacity;
    layout.end = layout.rows + 2 * size_ * capacity;
    layout.lane_packets = static_cast<std::uint32_t>(lane);
    layout.capacity = static_cast<std::uint32_t>(capacity);
    return layout;
  }

  /// Allocating and loading may wait for the whole GPU. So all of that is done for the window's
  /// memory, while no rank has a kernel that waits for this one.
  bool activate(const States& states, const Limits& limits) const {
    const WindowLayout layout = layout_for(limits);
    std::vector<SelfTest<B>> tests;
    tests.reserve(states.size());
    std::vector<std::string> own(states.size());
    const auto prepare = [&](std::size_t i) -> void* {
      allocate(*states[i], limits, layout);
      tests.emplace_back(*states[i], context_);
      own[i] = load_kernels(*ranks_[i]);
      return states[i]->memory.data();
    };
    const auto windows = open_symmetric(ranks_, layout.end, {type_of<char>, 1}, prepare, context_);
    if (windows.empty()) {
      warn_inactive("it granted no window, or because the ranks have destroyed different windows");
      return false;
    }
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (!connect(*states[i], windows[i])) own[i] = "it cannot reach every window";
    }
    return all_succeed(own, "the kernels cannot run") && pass(tests);
  }

  void allocate(State<B>& state, const Limits& limits, const WindowLayout& layout) const {
    Rank& rank = *state.owner();
    state.limits = limits;
    state.memory = {layout.end, state.comm, BufferKind::nccl, context_.site};
    state.counters = {1, state.comm, context_.site};
    state.team.counters = state.counters.data();
    state.team.control = &RankControl::of(rank, context_);
    state.team.rank = static_cast<unsigned>(rank.rank);
    state.team.ranks = static_cast<unsigned>(size_);
    state.team.layout = layout;
  }

  template <class Data>
  static void load_all_reduce(unsigned ranks) {
    Gpu::load(entry_for<Gpu, PacketKernel<PlainWork<Data, most_depth>, false>>(ranks));
    Gpu::load(entry_for<Gpu, PacketKernel<PlainWork<Data, most_depth>, true>>(ranks));
    Gpu::load(entry_for<Gpu, BulkKernel<Data>>(ranks));
  }

  /// Returns why that fails, as it does if the program has no code for this GPU.
  static std::string load_kernels(const Rank& rank) try {
    const DeviceGuard guard(rank.backend, rank.device);
    const auto ranks = static_cast<unsigned>(rank.size);
    Gpu::load(entry_for<Gpu, SmallKernel>(ranks));
    load_all_reduce<BufferData>(ranks);
    load_all_reduce<PlanData>(ranks);
    Gpu::load(entry_for<Gpu, RoutingKernel>(ranks));
    return {};
  } catch (const Fault& fault) {
    return fault.text.substr(0, 160);
  }

  /// Returns whether the rank can reach the windows of all ranks.
  bool connect(State<B>& state, const std::shared_ptr<WindowState>& window) const {
    state.window = Access::make<Window<char, B>>(window);
    Team& team = state.team;
    for (unsigned peer = 0; peer < team.ranks; ++peer) {
      team.windows[peer] = state.window.peer_data(static_cast<int>(peer), context_.site);
      if (team.windows[peer] == nullptr) return false;
    }
    team.own = team.windows[team.rank];
    return true;
  }

  /// All ranks must have cleared their windows. Afterwards none has a kernel that writes to one.
  ///
  /// Each step is waited for. The new streams of ranks that share a GPU may share a hardware queue,
  /// in which one rank's first kernel would be stuck behind another's second.
  bool pass(std::vector<SelfTest<B>>& tests) const {
    for (std::size_t step = 0; step < SelfTest<B>::steps(); ++step) {
      GroupLevel group(ranks_.front()->backend, context_.site);
      for (SelfTest<B>& test : tests) test.enqueue(step);
      group.end(context_);
      for (const SelfTest<B>& test : tests) test.wait();
    }
    std::vector<std::string> own;
    own.reserve(tests.size());
    for (const SelfTest<B>& test : tests) own.push_back(test.verdict());
    return all_succeed(own, "the self-test failed");
  }

  /// Gathers each rank's complaint, and warns of the first that is not empty.
  bool all_succeed(const std::vector<std::string>& own, const char* otherwise) const {
    const std::vector<std::string> all =
        gather_with_arguments(ranks_, own, "a LowLatency", context_);
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      const std::string complaint = all[rank].substr(0, all[rank].find(';'));
      if (complaint.empty()) continue;
      warn_inactive(concat(otherwise, " on rank ", rank, ": ", complaint));
      return false;
    }
    return true;
  }

  void warn_inactive(const std::string& reason) const {
    warn(context_, "all calls go to NCCL, because " + reason);
  }

  Vector<RankPtr> ranks_;
  LowLatencyOptions options_;
  Context context_;
  std::size_t size_;
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
