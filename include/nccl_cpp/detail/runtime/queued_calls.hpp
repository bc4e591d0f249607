#pragma once

#include <cstddef>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/debug/independence.hpp"
#include "nccl_cpp/detail/runtime/slow_path.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

// The runtime's part in launching the calls of a group or a graph.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Records a queue's calls. Those of checked ranks are refused if they depend on each other, and
/// are compared with the other ranks'.
inline void record_and_compare(const Vector<QueuedCall>& calls, const Context& context) {
  if (const CaptureState* capture = process::open_capture)
    capture->admit(*capture, calls.begin(), calls.end());
  Vector<const QueuedCall*> checked;
  for (const QueuedCall& queued : calls) {
    if (queued.role == Role::record) continue;
    if (queued.rank->is_checked || queued.rank->backend.is_strict()) checked.push_back(&queued);
  }
  if (!checked.empty()) context.attempt([&] { check_independent(checked); });
  Vector<CallCheck> call_checks;
  for (const QueuedCall& queued : calls) {
    const bool is_compared_step =
        queued.role == Role::step && !is_local(queued.phase) && queued.rank->is_compared();
    if (queued.role >= Role::step && !is_compared_step) continue;
    if (!queued.rank->is_compared()) {
      queued.rank->recorder.note(queued.call);
      continue;
    }
    // Search from the end, since a rank's calls usually follow each other.
    std::size_t own = call_checks.size();
    while (own != 0 && !call_checks[own - 1].is_of(queued.rank)) --own;
    if (own == 0)
      call_checks.emplace_back(*queued.rank, queued.rank->context(context.name, context.site));
    CallCheck& call_check = own != 0 ? call_checks[own - 1] : call_checks.back();
    is_compared_step ? call_check.add_step(queued.call) : call_check.add(queued.call);
  }
  for (CallCheck& call_check : call_checks) call_check.submit();
  for (CallCheck& call_check : call_checks) call_check.await();
}

inline void wait_for_barriers(const Queue& queue) {
  const auto is_barrier = [](const QueuedCall& queued) {
    return queued.call.operation == Operation::barrier;
  };
  const auto first = find_if(queue.calls, is_barrier);
  if (first == queue.calls.end()) return;
  Wait wait(first->call.context);
  for (const QueuedCall& queued : queue.calls) {
    if (is_barrier(queued)) wait.add(queued.rank->backend, queued.rank->device, queued.stream);
  }
  wait.run();
}

/// Begins the capture of a graph's next part on this thread.
inline void begin_capture(Backend& backend, cudaStream_t stream, CaptureState& capture) {
  process::streams().without_queries([&] { backend.begin_capture(stream); });
  ++process::state().captures;
  ++process::epoch;
  capture.ids.push_back(backend.capture_of(stream));
  process::open_capture = &capture;
}

inline void end_capture() noexcept {
  process::open_capture = nullptr;
  --process::state().captures;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
