#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "nccl_cpp/detail/base/refusals.hpp"
#include "nccl_cpp/detail/base/thread_cache.hpp"
#include "nccl_cpp/detail/call/request.hpp"
#include "nccl_cpp/detail/compose/composite.hpp"

// What the uneven operations share: each says which part of a buffer goes to or comes from whom.
namespace nccl_cpp::detail {

/// Takes counts or `Parts`, one for each rank.
template <class Counts>
void read_layout(Layout& layout, const Counts& counts, const Context& context) {
  if constexpr (std::is_same_v<Counts, Parts>) {
    layout = Access::state(counts);
  } else {
    layout.read_counts(counts, context);
  }
  if (layout.parts.size() != static_cast<std::size_t>(context.size)) {
    context.refuse("there are ", layout.parts.size(), " counts but ", context.size, " ranks");
  }
}

/// One buffer of an uneven operation. Its layout has a part for each rank.
struct Side {
  static constexpr int everyone = -1;
  static constexpr int nobody = -2;

  Region region;
  Layout layout;
  int partner = nobody;

  [[nodiscard]] bool has(int peer) const noexcept { return partner == everyone || partner == peer; }
  [[nodiscard]] Region part(int peer) const noexcept {
    const Part found = has(peer) ? layout.parts[static_cast<std::size_t>(peer)] : Part{};
    return region.part(found.count != 0 ? found.offset : 0, found.count);
  }
};

struct Sides {
  Side in;
  Side out;
  std::vector<Region> written;
};

/// Refuses outputs that overlap each other or an input. This rank's own part may be in place.
inline void check_overlaps(Sides& sides, const Call& call) {
  const Context& context = call.context;
  const Region& in = sides.in.region;
  const Region& out = sides.out.region;
  const std::size_t size = call.element.size;
  if (!sides.out.layout.has_offsets &&
      !overlap(in.data, in.count * size, out.data, out.count * size))
    return;
  const auto begin = [](const Region& part) { return reinterpret_cast<std::uintptr_t>(part.data); };
  const auto end = [&](const Region& part) { return begin(part) + part.count * part.element.size; };
  const bool is_in_place = sides.in.has(context.rank) && sides.out.has(context.rank) &&
                           sides.in.part(context.rank).data == sides.out.part(context.rank).data;
  const bool reduces = call.reduction != ReductionCode::none;
  std::vector<Region>& written = sides.written;
  written.clear();
  for (int peer = 0; peer < context.size; ++peer) {
    const bool writes = reduces ? peer == context.rank : peer != context.rank || !is_in_place;
    if (writes && sides.out.part(peer).count != 0) written.push_back(sides.out.part(peer));
  }
  std::sort(written.begin(), written.end(),
            [&](const Region& a, const Region& b) { return begin(a) < begin(b); });
  for (std::size_t i = 1; i < written.size(); ++i) {
    if (begin(written[i]) < end(written[i - 1])) context.refuse("two parts of the output overlap");
  }
  for (int peer = 0; peer < context.size; ++peer) {
    const Region read = sides.in.part(peer);
    if (read.count == 0 || (reduces && is_in_place && peer == context.rank)) continue;
    const auto next = std::partition_point(written.begin(), written.end(), [&](const Region& part) {
      return end(part) <= begin(read);
    });
    if (next != written.end() && begin(*next) < end(read)) {
      context.refuse("the input for rank ", peer,
                     " overlaps the output; only this rank's own part can be in place");
    }
  }
}

/// The count of all parts, if every rank can tell that NCCL's own collective will do; else 0.
inline std::size_t native_count(const Sides& sides, Operation operation) noexcept {
  if (operation != Operation::all_gather_v && operation != Operation::reduce_scatter_v) return 0;
  const Layout& layout = (operation == Operation::all_gather_v ? sides.out : sides.in).layout;
  for (const Part& part : layout.parts) {
    if (layout.has_offsets || part.count != layout.parts.front().count) return 0;
  }
  return layout.parts.front().count;
}

inline void add_exchange(Composite& composite, const Sides& sides, const Call& call) {
  const int rank = call.context.rank;
  const bool reduces = call.reduction != ReductionCode::none;
  const std::size_t native = native_count(sides, call.operation);
  for (int peer = 0; peer < call.context.size; ++peer) {
    const Region in = sides.in.part(peer);
    const Region out = sides.out.part(peer);
    if (peer != rank && sides.in.has(peer)) composite.record(in.count, peer, -1);
    if (peer != rank && sides.out.has(peer)) composite.record(out.count, -1, peer);
    if (native != 0) continue;
    if (reduces) {
      if (in.count != 0)
        composite.step(Operation::reduce, in.data, peer == rank ? out.data : nullptr, in.count)
            .root = peer;
    } else if (peer != rank || in.data != out.data) {
      composite.send(in.data, in.count, peer);
      composite.recv(out.data, out.count, peer);
    }
  }
  if (native == 0) return composite.finish(call.operation, 0);
  const Operation operation = reduces ? Operation::reduce_scatter : Operation::all_gather;
  Call& step = composite.step(operation, sides.in.region.data, sides.out.region.data, native);
  (reduces ? step.in_count : step.out_count) *= static_cast<std::size_t>(call.context.size);
  composite.finish(operation, native);
}

/// Builds an uneven operation, refusing each argument that does not fit.
template <class B>
class Exchange : public Request<B> {
 public:
  Exchange(Operation operation, const Communicator<B>& comm, const StreamState& stream,
           CallSite site)
      : Request<B>(operation, comm, stream, site) {
    needs_transfers<B>();
    in.partner = out.partner = Side::nobody;
  }

  /// All of `region` goes to, or comes from, `partner`.
  void whole(Side& side, const Region& region, int partner) {
    take(side, region, partner);
    side.layout.has_offsets = false;
    side.layout.parts.assign(static_cast<std::size_t>(rank_->size), {0, region.count});
  }

  /// Each rank has its part of `region`.
  template <class Counts>
  void parts(Side& side, const Region& region, const Counts& counts) {
    take(side, region, Side::everyone);
    const Context& context = this->context();
    read_layout(side.layout, counts, context);
    const std::vector<Part>& all_parts = side.layout.parts;
    for (std::size_t peer = 0; peer < all_parts.size(); ++peer) {
      const Part part = all_parts[peer];
      if (part.count == 0 || part.end() <= region.count) continue;
      context.refuse("rank ", peer, "'s part, ", part.count, " elements at offset ", part.offset,
                     ", does not fit in the ", region.count, " of the ", role(side));
    }
  }

  template <class T, class Op>
  void reduction(const Op& op) noexcept {
    static_assert(!needs_kernel<T, Op>(),
                  "nccl_cpp: reduce_scatter_v takes neither a functor nor 16-bit integers");
    Request<B>::template reduction<T>(op);
  }

  /// For an operation in place: `to` becomes this rank's part of `from`.
  void own_part(Side& to, const Side& from, int partner) {
    whole(to, from.part(rank_->rank), partner);
  }

  void submit() {
    Call& call = this->call();
    const int rank = rank_->rank;
    call.element = (in.partner != Side::nobody ? in : out).region.element;
    if (out.partner != Side::nobody) {
      if (!out.region.writable) call.context.refuse(refusals::const_output);
      this->check_output_type(out.region);
    }
    if (in.part(rank).count != out.part(rank).count) {
      call.context.refuse("this rank's own part has ", in.part(rank).count,
                          " elements in the input but ", out.part(rank).count, " in the output");
    }
    this->resolve_type();
    check_overlaps(*sides_, call);
    compose(rank_, call, stream_,
            [&](Composite& composite) { add_exchange(composite, *sides_, call); });
  }

 private:
  const char* role(const Side& side) const noexcept { return &side == &in ? "input" : "output"; }

  void take(Side& side, const Region& region, int partner) {
    this->check(region, role(side));
    side.region = region;
    side.partner = partner;
  }

  using Request<B>::rank_;
  using Request<B>::stream_;
  ThreadCached<Sides> sides_;

 public:
  Side& in = sides_->in;
  Side& out = sides_->out;
};

}  // namespace nccl_cpp::detail
