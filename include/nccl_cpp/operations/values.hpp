#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "nccl_cpp/detail/call/staging.hpp"
#include "nccl_cpp/operations/all_reduce.hpp"
#include "nccl_cpp/operations/all_to_all.hpp"
#include "nccl_cpp/operations/broadcast.hpp"

// Operations on values in host memory: a scalar, a trivially copyable struct, or a vector, string
// or array of those. Each waits for its stream and returns the result.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The reduction of all ranks' values; of a vector or array, element by element.
template <class B, class Value, class Op>
[[nodiscard]] Value all_reduce_value(const Communicator<B>& comm, Value value, const Op& op,
                                     detail::StreamOn<B> stream,
                                     CallSite site = CallSite::current()) {
  const detail::Context context = detail::begin_value_call("all_reduce_value", comm, stream, site);
  const auto sizes = detail::sizes_of(value, comm, stream, context);
  const auto [least, most] = std::minmax_element(sizes.begin(), sizes.end());
  if (*least != *most) {
    context.refuse("rank ", least - sizes.begin(), " has ", *least, " elements but rank ",
                   most - sizes.begin(), " has ", *most);
  }
  const detail::Staging<detail::ElementIn<Value>, B> staging(comm, *most, stream, context);
  staging.write(0, detail::elements_of(value));
  all_reduce(comm, staging.span(), op, stream, site);
  staging.read(0, detail::elements_of(value));
  return value;
}

/// The root's value. That of any other rank only gives the type.
template <class B, class Value>
[[nodiscard]] Value broadcast_value(const Communicator<B>& comm, Value value, int root,
                                    detail::StreamOn<B> stream,
                                    CallSite site = CallSite::current()) {
  const detail::Context context = detail::begin_value_call("broadcast_value", comm, stream, site);
  if constexpr (detail::is_resizable<Value>) {
    value.resize(broadcast_value(comm, std::uint64_t{value.size()}, root, stream, site));
  }
  const auto elements = detail::elements_of(value);
  const detail::Staging<detail::ElementIn<Value>, B> staging(comm, elements.size(), stream,
                                                             context);
  if (root == context.rank) staging.write(0, elements);
  broadcast(comm, staging.span(), root, stream, site);
  staging.read(0, elements);
  return value;
}

/// All ranks' values, in rank order. Vectors and strings may differ in size.
template <class B, class Value>
[[nodiscard]] std::vector<Value> all_gather_value(const Communicator<B>& comm, const Value& value,
                                                  detail::StreamOn<B> stream,
                                                  CallSite site = CallSite::current()) {
  return detail::gather_values(comm, value, std::nullopt, stream,
                               detail::begin_value_call("all_gather_value", comm, stream, site));
}

/// The same on the root, and empty on any other rank.
template <class B, class Value>
std::vector<Value> gather_value(const Communicator<B>& comm, const Value& value, int root,
                                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  return detail::gather_values(comm, value, root, stream,
                               detail::begin_value_call("gather_value", comm, stream, site));
}

/// Given how many elements this rank sends to each, finds what it receives in an `all_to_all_v`.
template <class B, class Counts = detail::CountList>
[[nodiscard]] Parts exchange_counts(const Communicator<B>& comm, const Counts& counts,
                                    detail::StreamOn<B> stream,
                                    CallSite site = CallSite::current()) {
  const detail::Context context = detail::begin_value_call("exchange_counts", comm, stream, site);
  detail::Layout layout;
  detail::read_layout(layout, counts, context);
  const std::size_t ranks = layout.parts.size();
  std::vector<std::uint64_t> values(ranks);
  for (std::size_t peer = 0; peer < ranks; ++peer) values[peer] = layout.parts[peer].count;
  const detail::Staging<std::uint64_t, B> staging(comm, 2 * ranks, stream, context);
  staging.write(0, detail::elements_of(values));
  all_to_all(comm, staging.span().subspan(0, ranks), staging.span().subspan(ranks, ranks), stream,
             site);
  staging.read(ranks, detail::elements_of(values));
  return Parts(values, site);
}

NCCL_CPP_DETAIL_END_NAMESPACE
