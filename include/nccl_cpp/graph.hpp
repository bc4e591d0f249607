#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "nccl_cpp/communicator.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Operations and kernels that are captured once and launched as one. All ranks capture their
/// collectives alike, each on a thread of its own. A communicator that closes or fails takes its
/// graphs with it.
template <class B>
class Graph {
 public:
  Graph() noexcept = default;

  /// Calls `body()` and captures, without running it, what that enqueues on `stream` and on the
  /// streams that it orders after `stream` and joins to it again. If `body` throws, nothing is
  /// kept.
  template <class Body>
  Graph(const Communicator<B>& comm, detail::StreamOn<B> stream, Body&& body,
        CallSite site = CallSite::current()) {
    capture(comm, {stream}, body, site);
  }

  /// Captures `streams` side by side: all start together, and the graph ends when all have.
  template <class Body>
  Graph(const Communicator<B>& comm, std::initializer_list<detail::StreamOn<B>> streams,
        Body&& body, CallSite site = CallSite::current()) {
    capture(comm, {streams.begin(), streams.end()}, body, site);
  }

  /// False if default-constructed or moved-from, or once it has gone with a communicator.
  explicit operator bool() const noexcept { return state_ && detail::is_alive(*state_); }

  /// Enqueues the work on any stream of the device. Waits cover it as they do an operation.
  void launch(detail::StreamOn<B> stream, CallSite site = CallSite::current()) const {
    constexpr const char* name = "Graph::launch";
    if (!state_) detail::Context{name, site}.refuse("the graph is empty or moved-from");
    detail::replay(*state_, stream, name, site);
  }

 private:
  template <class Body>
  void capture(const Communicator<B>& comm, std::vector<detail::StreamState> streams, Body& body,
               CallSite site) {
    static_assert(detail::if_used<features::graphs, B>,
                  "nccl_cpp: Graph needs NCCL 2.9 and CUDA 11.7");
    detail::Rank& rank = detail::require(detail::Access::state(comm), "Graph", site);
    state_ = detail::capture_graph(
        rank, std::move(streams), [&] { body(); }, rank.context("Graph", site));
  }

  detail::GraphPtr state_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
