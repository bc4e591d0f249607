#pragma once

#include <memory>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/call/arguments.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Registers a range of device memory with a communicator, so that NCCL can use it without copying
/// it. It wraps `ncclCommRegister` and `ncclCommDeregister`, and needs NCCL 2.19. If one rank's
/// buffers in an operation are registered, all ranks' must be.
///
/// You may destroy it before or after the communicator, and the memory is deregistered after the
/// running operations. A `Buffer` is freed only after that, and other memory must outlive it.
template <class B>
class Registration {
 public:
  Registration() noexcept = default;

  /// Registers `memory`, which it does not own, and blocks until NCCL has done so. It involves no
  /// other rank. It throws `InvalidArgument` if the memory is null, has no elements or is another
  /// device's `Buffer`, and inside a `Group` or the capture of a `Graph`. A `Timeout` or an `Error`
  /// fails the communicator.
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

  /// Returns false if the registration is default-constructed or moved-from.
  explicit operator bool() const noexcept { return state_ != nullptr; }

 private:
  std::unique_ptr<detail::Resource> state_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
