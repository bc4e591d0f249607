#pragma once

#include <memory>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/call/arguments.hpp"
#include "nccl_cpp/detail/call/buffer_state.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Registers a range of device memory with a communicator, so that NCCL can use it without copying
/// it. It wraps `ncclCommRegister` and `ncclCommDeregister`, and needs NCCL 2.19.
///
/// If one rank's input to an operation is registered, all ranks' must be, and likewise the outputs
/// and the two ends of a transfer. All must then be of one `BufferKind`, but their offsets may
/// differ. A graph capture registers memory from `ncclMemAlloc` by itself. NCCL can crash or hang
/// on a difference, for which checked mode and `Host` throw `Mismatch`. `gather_v`, `scatter_v` and
/// `all_to_all_v` count as transfers.
///
/// You may destroy it before or after the communicator, and the memory is deregistered after the
/// running operations. A `Buffer` is freed only after that, and other memory must outlive it.
template <class B>
class Registration {
 public:
  Registration() noexcept = default;
  Registration(const Registration&) = delete;             // nccl_cpp: it has one owner; move it
  Registration& operator=(const Registration&) = delete;  // nccl_cpp: it has one owner; move it
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) noexcept = default;

  /// Registers `memory`, which it does not own, and blocks until NCCL has done so. It involves no
  /// other rank. It throws `InvalidArgument` if the memory is null, has no elements, is
  /// stream-ordered or is another device's `Buffer`, and inside a `Group` or the capture of a
  /// `Graph`. A `Timeout` or an `Error` fails the communicator. While plain buffers come from
  /// CUDA's pool, as with `NCCL_CPP_MEMORY_POOL=1`, only memory from NCCL's allocator is
  /// registered.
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
    if (detail::is_stream_ordered(memory))
      context.refuse("NCCL cannot register a stream-ordered Buffer; make it with a communicator");
    rank.runtime.ready_handle(rank, context);
    resource->is_skipped = rank.runtime.skips_registration(rank.backend, resource->data);
    if (!resource->is_skipped) detail::run_resource_ops(ranks, {resource}, context);
    state_ = detail::new_shared<detail::Resource>(rank, resource);
  }

  /// Returns false if the registration is default-constructed or moved-from.
  explicit operator bool() const noexcept { return state_ != nullptr; }

 private:
  std::shared_ptr<detail::Resource> state_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
