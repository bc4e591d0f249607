#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include "nccl_cpp/detail/boundary.hpp"
#include "nccl_cpp/detail/kernels/combine.cuh"

// Each rank collects one part of all inputs and combines it, and then hands on the result. So it
// moves about twice the message and needs scratch memory for one, however many ranks there are.
// Scratch memory is not registered, so no transfer may use a registered buffer: that is copied
// through more scratch memory. Each rank decides this alone, and its calls of NCCL stay the same.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline constexpr Phase combining = 1;
inline constexpr Phase handing_on = 2;

/// What the transfers use as a call's input and output: the user's buffers, or copies of them.
struct Transferred {
  Transferred(Composite& composite, const Call& call, bool copies_output)
      : input(static_cast<const char*>(call.in)), output(static_cast<char*>(call.out)) {
    char* staged = nullptr;
    if (composite.registration(call.in, call.in_count) != Registered::no) {
      input = staged = composite.scratch(call.in_bytes());
      composite.copy_in(call.in, staged, call.in_count);
    }
    if (copies_output) {
      // The reduction may be in place, so the input's copy can take the output too.
      output = staged != nullptr ? staged : composite.scratch(call.out_bytes());
      composite.copy_out(call.out, output, call.out_count);
    }
  }

  const char* input;
  char* output;
};

/// This rank's part of each rank's input, in scratch memory. The constructor queues the transfers.
class CollectedParts {
 public:
  CollectedParts(Composite& composite, const Call& call, const char* input)
      : count_(even_part(call.in_count, call.context.size, call.context.rank).count),
        stride_(count_ * call.element.size),
        slots_(count_ == 0
                   ? nullptr
                   : composite.scratch(stride_ * static_cast<std::size_t>(call.context.size))) {
    for (int peer = 0; peer < call.context.size; ++peer) {
      const auto part = even_part(call.in_count, call.context.size, peer);
      const char* its_input = input + part.offset * call.element.size;
      if (peer == call.context.rank) {
        own_ = its_input;
        continue;
      }
      composite.send(its_input, part.count, peer);
      composite.recv(slot(peer), count_, peer);
    }
  }

  [[nodiscard]] char* slot(int of) const noexcept {
    return slots_ + stride_ * static_cast<std::size_t>(of);
  }

  /// Queues `combine`, whose call describes the parts as `Inputs` expects.
  void add_kernel(Composite& composite, char* result,
                  std::function<void(const Call&)> combine) const {
    if (count_ == 0) return;
    Extras& inputs =
        composite.local_step(own_, result, count_, combining, std::move(combine)).extras;
    inputs.target = slots_;
    inputs.offset = stride_;
  }

 private:
  std::size_t count_;
  std::size_t stride_;
  char* slots_;
  const char* own_ = nullptr;
};

inline void add_custom_reduction(Composite& composite, const Call& call,
                                 std::function<void(const Call&)> combine) {
  const int rank = call.context.rank;
  const int ranks = call.context.size;
  const std::size_t size = call.element.size;
  const bool scatters = call.operation == Operation::reduce_scatter;
  const auto part = [&](int of) { return even_part(call.in_count, ranks, of); };
  const std::size_t own = part(rank).count;
  const bool all_gathers =
      call.operation == Operation::all_reduce && own != 0 && part(0).count == part(ranks - 1).count;

  const Registered out_is =
      scatters ? Registered::no : composite.registration(call.out, call.out_count);
  // An all-gather can use an output that is registered as a whole, as it then is on all ranks.
  const Transferred buffers(composite, call,
                            all_gathers ? out_is == Registered::perhaps : out_is != Registered::no);
  char* output = buffers.output;
  const auto out = [&](int of) { return output + (scatters ? 0 : part(of).offset * size); };

  const CollectedParts parts(composite, call, buffers.input);
  char* result = call.out != nullptr ? out(rank) : parts.slot(rank);
  parts.add_kernel(composite, result, std::move(combine));

  if (all_gathers) {
    composite.step(Operation::all_gather, result, output, own, handing_on).out_count =
        call.out_count;
  } else if (!scatters) {
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer == rank) continue;
      if (call.root < 0 || call.root == peer) composite.send(result, own, peer, handing_on);
      if (call.out != nullptr) composite.recv(out(peer), part(peer).count, peer, handing_on);
    }
  }
}

/// This is `noinline` because its callers are flattened, and would otherwise inline all of a group.
template <class B, class T, class Op>
[[gnu::noinline]] void reduce_by(Kernel<B, T, Op> /*kernel*/, const RankPtr& rank, Call& call,
                                 const StreamState& stream, [[maybe_unused]] const Op& op,
                                 int /*preferred*/) {
  compose(rank, call, stream, [&](Composite& composite) {
    call.context.attempt([&] { rank->backend.library().require(Feature::send_recv); });
    if constexpr (is_builtin<Op>) {
      add_custom_reduction(composite, call, [](const Call& step) {
        launch_combine<B>(ReduceStep<T>(step), Builtin{step.reduction}, step.stream);
      });
    } else {
      add_custom_reduction(composite, call, [op](const Call& step) {
        launch_combine<B>(ReduceStep<T>(step), op, step.stream);
      });
    }
    composite.finish(call.operation, call.count, handing_on);
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
