#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <type_traits>

#include "nccl_cpp/detail/kernels/plan.cuh"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

// `fwd.hpp` may have given the default argument already.
#ifndef NCCL_CPP_DETAIL_DECLARED_FUSED
#define NCCL_CPP_DETAIL_DECLARED_FUSED
template <class B = Linked>
class Fused;
#endif

/// Holds a plan for all-reducing or broadcasting many buffers in place as if they were one. An
/// operation on it packs the small tensors into scratch memory with a kernel, makes one NCCL
/// collective for each element type and each large tensor, and unpacks with another kernel.
///
/// All ranks must list the same types and sizes in the same order. The plan does not own the
/// buffers, which must outlive its operations. It serves any communicator on its device.
template <class B>
class Fused {
 public:
  Fused() noexcept = default;

  /// Makes a plan from a braced list of buffers of any types. It involves no other rank, and blocks
  /// while it allocates the scratch memory and uploads its tables.
  ///
  /// It throws `InvalidArgument` if tensors overlap or one is const, null, misaligned or another
  /// device's `Buffer`, for a bad option, and inside a `Group` or the capture of a `Graph`. It
  /// throws `Unsupported` for `Wire::bfloat16` with headers that lack the type.
  Fused(const Communicator<B>& comm,
        std::initializer_list<typename detail::TensorArgument<B>::Self> tensors,
        const FusedOptions& options = {}, CallSite site = CallSite::current()) {
    make(comm, tensors, options, site);
  }

  /// Makes a plan in the same way from any host range of buffers, such as a vector of `Buffer`,
  /// `Span` or `DynamicSpan`.
  template <class Tensors>
  Fused(const Communicator<B>& comm, Tensors&& tensors, const FusedOptions& options = {},
        CallSite site = CallSite::current()) {
    if constexpr (!std::is_lvalue_reference_v<Tensors>)
      detail::must_outlive_plan<detail::Plain<decltype(*std::begin(tensors))>>();
    make(comm, tensors, options, site);
  }

  /// Returns false if the plan is default-constructed or moved-from.
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// Returns the size of the scratch memory that the plan holds.
  [[nodiscard]] std::size_t scratch_bytes() const noexcept {
    return state_ ? state_->scratch.size() : 0;
  }

  /// Replaces `FusedOptions::scale` for later calls, while a `Graph` keeps the one that it
  /// captured. It throws `InvalidArgument` if `scale` is not finite as a `float`, or if it is not 1
  /// and a tensor is not floating-point.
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

/// Overwrites every tensor of `plan` with its reduction over all ranks, through `ncclAllReduce`.
/// `op` is a built-in reduction such as `sum`. It only enqueues the work on `stream`, in several
/// steps, so it may be inside a `Group` but not inside a raw NCCL group.
///
/// All ranks must pass matching plans and the same reduction. It throws `InvalidArgument` if the
/// plan is empty or on another device, or if `op` cannot reduce one of its tensors. See
/// `Communicator` for the rules of all operations.
template <class B, class Op>
void all_reduce(const Communicator<B>& comm, Fused<B>& plan, const Op& op,
                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  static_assert(detail::is_builtin<Op>, "nccl_cpp: a plan takes sum, avg or another Reduction");
  detail::Request request(detail::Operation::all_reduce, comm, stream, site);
  request.template reduction<void>(op);
  detail::require(detail::Access::state(plan), request.context())
      .submit(comm, request.call(), stream);
}

/// Overwrites every tensor of `plan` with the root's, through `ncclBroadcast`. The copy is exact,
/// because neither `scale` nor `wire` applies. It only enqueues the work on `stream`, in several
/// steps, so it may be inside a `Group` but not inside a raw NCCL group.
///
/// All ranks must pass matching plans and the same root. It throws `InvalidArgument` if `root` is
/// not a rank, or if the plan is empty or on another device. See `Communicator` for the rules of
/// all operations.
template <class B>
void broadcast(const Communicator<B>& comm, Fused<B>& plan, int root, detail::StreamOn<B> stream,
               CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::broadcast, comm, stream, site);
  request.root(root);
  detail::require(detail::Access::state(plan), request.context())
      .submit(comm, request.call(), stream);
}

NCCL_CPP_DETAIL_END_NAMESPACE
