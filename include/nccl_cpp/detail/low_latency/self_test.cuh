#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/low_latency/routing_request.cuh"
#include "nccl_cpp/stream.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

/// One rank's part in the test of a new `LowLatency`. It runs each method on each type, so that
/// every area of the window is reused. The kernels have a `Control` of their own, with a short
/// deadline, which the runtime does not see: their failure is not the communicator's.
template <class B>
class SelfTest {
 public:
  /// Each block sends this much in one tile, so the window has room for it whatever the options.
  static std::size_t bytes_for(unsigned blocks) noexcept {
    return std::size_t{blocks} * State<B>::Gpu::threads * unit_bytes;
  }

  SelfTest(State<B>& state, const Context& context)
      : state_(state),
        rank_(*state.owner()),
        context_(rank_.context(context.name, context.site)),
        words_(bytes_for(state.limits.blocks) / 4),
        share_(words_ / ranks()),
        stream_(state.comm, 0, StreamKind::non_blocking, context.site),
        control_(1, state.comm, BufferKind::pinned, context.site),
        memory_(area_count * words_ + rounds * ranks() + ranks(), state.comm, context.site) {
    const Seconds limit = std::min<Seconds>(rank_.timeout.load() / 4, Seconds(10));
    *control_.data() = {to_ticks(limit), 0, 0, 0};
    std::vector<std::uint32_t> host(memory_.size());
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t i = 0; i < words_; ++i)
        host[(round * areas + input) * words_ + i] = input_word(own(), round, i);
    }
    std::fill_n(host.end() - rank_.size, ranks(), static_cast<std::uint32_t>(share_));
    state.memory.clear(stream_, context.site);
    state.counters.clear(stream_, context.site);
    memory_.copy_from(host, stream_, context.site);
  }

  static constexpr std::size_t steps() noexcept { return rounds * (areas - 1); }

  /// Each step is one call, which fills one area. NCCL's come first.
  void enqueue(std::size_t step) {
    const std::size_t round = step % rounds;
    const std::size_t area = by_nccl + step / rounds;
    Call call = all_reduce_into(round, area);
    if (area == by_nccl) return dispatch(state_.owner(), call, stream());
    const auto run = [&](const auto& launch) { submit(launch, call); };
    const BufferData data = State<B>::data_of_call(call);
    if (area == by_method && round == 1) {
      // One shot has a second kernel, which only larger calls would otherwise take.
      const PlainWork<BufferData, most_depth> work{data, state_.limits.blocks,
                                                   State<B>::Gpu::threads};
      return state_.with_packets(Method::one_shot, work, run);
    }
    if (area < routed)
      return state_.with_all_reduce(static_cast<Method>(area - by_method), data, run);
    const auto rows = static_cast<std::uint32_t>(words_);
    const RoutingKernel kernel{state_.team,    static_cast<const char*>(call.in),
                               counts(rounds), static_cast<char*>(call.out),
                               counts(round),  4,
                               rows,           rows};
    submit(Launch<typename State<B>::Gpu, RoutingKernel>{kernel, state_.limits.blocks}, call);
  }

  void wait() const { state_.comm.wait(stream_, context_.site); }

  /// Returns what is wrong, or nothing.
  [[nodiscard]] std::string verdict() const {
    const std::vector<std::uint32_t> got = memory_.to_vector(stream_, context_.site);
    if (static_cast<Failure>(control_.data()->report) == Failure::timeout)
      return "a kernel did not hear from the other ranks";
    for (std::size_t round = 0; round < rounds; ++round) {
      const auto at = [&](std::size_t area) { return &got[(round * areas + area) * words_]; };
      for (std::size_t area = by_method; area < routed; ++area) {
        if (!std::equal(at(area), at(area) + words_, at(by_nccl)))
          return "a sum differs from NCCL's";
      }
      for (std::size_t i = 0; i < share_ * ranks(); ++i) {
        if (at(routed)[i] != input_word(i / share_, round, own() * share_ + i % share_))
          return "an all-to-all gave wrong data";
      }
    }
    return {};
  }

 private:
  static constexpr std::size_t rounds = 3;
  // The areas of each round, of `words_` each. The counts follow those of all rounds.
  static constexpr std::size_t input = 0;
  static constexpr std::size_t by_nccl = 1;
  static constexpr std::size_t by_method = 2;
  static constexpr std::size_t routed = 5;
  static constexpr std::size_t areas = 6;
  static constexpr std::size_t area_count = rounds * areas;

  static Type type_in(std::size_t round) noexcept {
    if (round == 2 && features::bfloat16) return Type::bfloat16;
    return round == 1 ? Type::float16 : Type::float32;
  }

  /// The elements are in 1..16, so each type holds every sum exactly, in any order.
  static std::uint32_t input_word(std::size_t rank, std::size_t round, std::size_t i) noexcept {
    const std::uint64_t bits = mix(mix(mix(0U, i), rank), round);
    const auto low = static_cast<float>(1 + (bits >> 32U) % 16);
    const auto high = static_cast<float>(1 + (bits >> 48U) % 16);
    switch (type_in(round)) {
      case Type::float16: return narrow<Type::float16>(low) | narrow<Type::float16>(high) << 16U;
      case Type::bfloat16: return narrow<Type::bfloat16>(low) | narrow<Type::bfloat16>(high) << 16U;
      default: return narrow<Type::float32>(low);
    }
  }

  [[nodiscard]] std::size_t own() const noexcept { return static_cast<std::size_t>(rank_.rank); }
  [[nodiscard]] std::size_t ranks() const noexcept { return static_cast<std::size_t>(rank_.size); }
  [[nodiscard]] const StreamState& stream() const noexcept { return Access::state(stream_); }
  int* counts(std::size_t index) noexcept {
    return reinterpret_cast<int*>(memory_.data() + area_count * words_ + index * ranks());
  }

  Call all_reduce_into(std::size_t round, std::size_t area) {
    Call call{context_, Operation::all_reduce, ReductionCode::sum, rank_.device};
    call.stream = stream().handle;
    call.element = {type_in(round), info(type_in(round)).size};
    call.in = memory_.data() + (round * areas + input) * words_;
    call.out = memory_.data() + (round * areas + area) * words_;
    call.count = call.in_count = call.out_count = words_ * 4 / call.element.size;
    return call;
  }

  template <class AnyLaunch>
  void submit(AnyLaunch launch, Call& call) {
    launch.kernel.team.control = control_.data();
    state_.submit(Operation::low_latency_all_reduce, call, stream(), launch,
                  [](Composite& /*none*/) {});
  }

  State<B>& state_;
  Rank& rank_;
  Context context_;
  std::size_t words_;
  std::size_t share_;  // The words that each pair of ranks exchanges.
  Stream<B> stream_;
  Buffer<Control, B> control_;
  Buffer<std::uint32_t, B> memory_;
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
