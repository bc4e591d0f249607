#pragma once

#include <memory>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/call/arguments.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Lets NCCL use a range of device memory without copying it, for as long as this lives. It
/// involves no other rank, but if one rank's buffers in an operation are registered, all ranks'
/// must be.
template <class B>
class Registration {
 public:
  Registration() noexcept = default;

  template <class Range>
  Registration(const Communicator<B>& comm, Range&& memory, CallSite site = CallSite::current()) {
    static_assert(detail::if_used<features::registration, B>,
                  "nccl_cpp: Registration needs NCCL 2.19");
    const auto ranks =
        detail::ranks_for(Feature::registration, detail::only(comm), {"Registration", site});
    detail::Rank& rank = *ranks.front();
    const detail::Context context = rank.context("Registration", site);
    const auto resource = detail::registering(detail::ResourceOp::Kind::registration, rank,
                                              detail::as_input<B, Range>(memory), context);
    rank.runtime.ready_handle(rank, context);
    detail::run_resource_ops(ranks, {resource}, context);
    state_ = std::make_unique<detail::Resource>(rank, resource);
  }

  /// False if default-constructed or moved-from.
  explicit operator bool() const noexcept { return state_ != nullptr; }

 private:
  std::unique_ptr<detail::Resource> state_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
