#pragma once

#include "nccl_cpp/detail/runtime/allocation.hpp"
#include "nccl_cpp/detail/runtime/blocking_calls.hpp"
#include "nccl_cpp/detail/runtime/events.hpp"
#include "nccl_cpp/detail/runtime/locality.hpp"
#include "nccl_cpp/detail/runtime/queued_calls.hpp"
#include "nccl_cpp/detail/runtime/scratch.hpp"
#include "nccl_cpp/detail/runtime/teardown.hpp"

// Fills the `Runtime` table, through which code that only uses a communicator reaches the runtime.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API const Runtime& runtime_table() noexcept {
  static constexpr Runtime table = [] {
    Runtime all{};
    all.dispatch_slow = dispatch_slow;
    all.queue_call = queue_call;
    all.switch_tracker = switch_tracker;
    all.await_launch = await_launch;
    all.begin_launch = begin_launch;
    all.end_launch = end_launch;
    all.run_blocking = run_blocking;
    all.begin_capture = begin_capture;
    all.end_capture = end_capture;
    all.all_ranks = [] { return process::registry().ranks(); };
    all.locality = locality;
    all.ready_handle = ready_handle;
    all.admit = admit;
    all.inspect = inspect;
    all.inspect_buffer = inspect_buffer;
    all.record_and_compare = record_and_compare;
    all.wait_for_targets = wait_for_targets;
    all.wait_for_stream = wait_for_stream;
    all.has_unreported = has_unreported;
    all.wait_for_barriers = wait_for_barriers;
    all.flush = flush;
    all.record_event = record_event;
    all.query_event = query_event;
    all.wait_for_event = wait_for_event;
    all.order_after = order_after;
    all.allocate = allocate;
    all.allocate_for = allocate_for;
    all.allocate_on_stream = allocate_on_stream;
    all.skips_registration = skips_registration;
    all.find_scratch = find_scratch;
    all.release_memory = release_memory;
    all.release_on_stream = release_on_stream;
    all.release_stream = release_stream;
    all.release_graph = release_graph;
    all.release_dead_resources = release_dead_resources;
    all.reclaim_after_group = reclaim_after_group;
    all.raise_failure = raise_failure;
    all.fail_ranks = fail_ranks;
    all.raise_launch_fault = raise_launch_fault;
    all.abort_failed = abort_failed;
    all.abort_rank = abort_rank;
    all.revoke = revoke;
    all.close_rank = close_rank;
    all.detach = detach;
    return all;
  }();
  return table;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
