#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include "nccl_cpp/detail/call/scan.hpp"
#include "nccl_cpp/detail/kernels/custom_reduction.cuh"

// A scan with a kernel runs as a custom reduction does. Each rank collects one part of all inputs,
// but it keeps every prefix of that part, and sends each rank its own.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline void add_custom_scan(Composite& composite, const Call& call,
                            std::function<void(const Call&)> scan_part) {
  const int rank = call.context.rank;
  const int ranks = call.context.size;
  const auto part = [&](int of) { return even_part(call.count, ranks, of); };
  const auto offset = [&](int of) { return part(of).offset * call.element.size; };
  const std::size_t own = part(rank).count;
  const Transferred buffers(composite, call,
                            composite.registration(call.out, call.out_count) != Registered::no);

  const CollectedParts parts(composite, call, buffers.input);
  const bool has_result = call.out != nullptr;
  parts.add_kernel(composite, has_result ? buffers.output + offset(rank) : nullptr,
                   std::move(scan_part));

  for (int peer = 0; peer < ranks; ++peer) {
    if (peer == rank) continue;
    const int last = last_in_prefix(call.operation, peer);
    if (last >= 0) composite.send(parts.slot(last), own, peer, handing_on);
    if (has_result)
      composite.recv(buffers.output + offset(peer), part(peer).count, peer, handing_on);
  }
}

template <class B, class T, class Op>
void scan_by(Kernel<B, T, Op> /*kernel*/, const RankPtr& rank, Call& call,
             const StreamState& stream, [[maybe_unused]] const Op& op, int /*preferred*/) {
  const int last = last_in_prefix(call.operation, call.context.rank);
  compose(rank, call, stream, [&](Composite& composite) {
    if constexpr (is_builtin<Op>) {
      add_custom_scan(composite, call, [last](const Call& step) {
        launch_combine<B>(ScanStep<T>(step, last), Builtin{step.reduction}, step.stream);
      });
    } else {
      add_custom_scan(composite, call, [op, last](const Call& step) {
        launch_combine<B>(ScanStep<T>(step, last), op, step.stream);
      });
    }
    composite.finish(call.operation, call.count, handing_on);
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
