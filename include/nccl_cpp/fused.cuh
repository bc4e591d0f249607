#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <type_traits>

#include "nccl_cpp/detail/kernels/plan.cuh"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// A plan for all-reducing or broadcasting many buffers in place as if they were one. The buffers
/// must outlive its operations, and all ranks list the same types and sizes in the same order.
/// Making one involves no other rank.
template <class B>
class Fused {
 public:
  Fused() noexcept = default;

  /// From buffers of any types.
  Fused(const Communicator<B>& comm,
        std::initializer_list<typename detail::TensorArgument<B>::Self> tensors,
        const FusedOptions& options = {}, CallSite site = CallSite::current()) {
    make(comm, tensors, options, site);
  }

  /// From any host range of buffers, such as a vector of `Buffer`, `Span` or `DynamicSpan`.
  template <class Tensors>
  Fused(const Communicator<B>& comm, Tensors&& tensors, const FusedOptions& options = {},
        CallSite site = CallSite::current()) {
    if constexpr (!std::is_lvalue_reference_v<Tensors>)
      detail::must_outlive_plan<detail::Plain<decltype(*std::begin(tensors))>>();
    make(comm, tensors, options, site);
  }

  /// False if default-constructed or moved-from.
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// The scratch memory that it holds.
  [[nodiscard]] std::size_t scratch_bytes() const noexcept {
    return state_ ? state_->scratch.size() : 0;
  }

  /// Replaces `FusedOptions::scale` for later calls. A `Graph` keeps the one that it captured.
  void set_scale(double scale, CallSite site = CallSite::current()) {
    const detail::Context context{"Fused::set_scale", site};
    detail::require(state_, context).set_scale(scale, context);
  }

 private:
  friend struct detail::Access;

  template <class Tensors>
  void make(const Communicator<B>& comm, Tensors& tensors, const FusedOptions& options,
            CallSite site) {
    detail::Rank& rank = detail::require(detail::Access::state(comm), "Fused", site);
    const detail::Context context = rank.context("Fused", site);
    detail::refuse_inside_group_or_capture(context);
    state_ = std::make_unique<detail::Plan<B>>();
    state_->backend = &rank.backend;
    state_->device = rank.device;
    for (auto&& tensor : tensors) state_->add(tensor, context);
    state_->build(comm, options, context);
  }

  std::unique_ptr<detail::Plan<B>> state_;
};

/// Every tensor of `plan` becomes its reduction over all ranks. `op` is one of NCCL's own.
template <class B, class Op>
void all_reduce(const Communicator<B>& comm, Fused<B>& plan, const Op& op,
                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  static_assert(detail::is_builtin<Op>, "nccl_cpp: a plan takes sum, avg or another Reduction");
  detail::Request request(detail::Operation::all_reduce, comm, stream, site);
  request.template reduction<void>(op);
  detail::require(detail::Access::state(plan), request.context())
      .submit(comm, request.call(), stream);
}

/// Every tensor of `plan` becomes the root's, bit for bit: neither scale nor wire applies.
template <class B>
void broadcast(const Communicator<B>& comm, Fused<B>& plan, int root, detail::StreamOn<B> stream,
               CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::broadcast, comm, stream, site);
  request.root(root);
  detail::require(detail::Access::state(plan), request.context())
      .submit(comm, request.call(), stream);
}

NCCL_CPP_DETAIL_END_NAMESPACE
