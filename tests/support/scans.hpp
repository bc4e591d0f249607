#pragma once

// Checks both scans against a plain loop over the ranks.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "support/harness.hpp"

namespace scans {

/// Folds the inputs of ranks 0 to `last`, from the left.
template <class InputOf, class Fold>
auto prefix(int last, const InputOf& input_of, const Fold& fold) {
  auto total = input_of(0);
  for (int rank = 1; rank <= last; ++rank) {
    const auto next = input_of(rank);
    std::transform(total.begin(), total.end(), next.begin(), total.begin(), fold);
  }
  return total;
}

template <class T>
bool have_same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  const auto bytes = [](const T* data) { return reinterpret_cast<const char*>(data); };
  return std::equal(bytes(a.data()), bytes(a.data() + a.size()), bytes(b.data()),
                    bytes(b.data() + b.size()));
}

/// Which of the two scans runs in place.
enum class InPlace { inclusive, exclusive };

/// Runs both scans of `input_of(rank)`, one with two buffers and one in place, and compares bits.
template <class InputOf, class Op, class Fold>
void check(const Comm& comm, const Stream& stream, InPlace in_place, const InputOf& input_of,
           const Op& op, const Fold& fold, nc::CallSite site = nc::CallSite::current()) {
  const int rank = comm.rank();
  const auto own = input_of(rank);
  const auto before = input_of(rank + 1);
  const auto in = buffer_of(own, comm, stream);
  auto with = buffer_of(in_place == InPlace::inclusive ? own : before, comm, stream);
  auto without = buffer_of(in_place == InPlace::exclusive ? own : before, comm, stream);
  if (in_place == InPlace::inclusive) {
    together([&] { nc::inclusive_scan(comm, with, op, stream); });
    together([&] { nc::exclusive_scan(comm, in, without, op, stream); });
  } else {
    together([&] { nc::inclusive_scan(comm, in, with, op, stream); });
    together([&] { nc::exclusive_scan(comm, without, op, stream); });
  }
  const auto untouched = in_place == InPlace::exclusive ? own : before;
  const std::string size = " of " + std::to_string(own.size());
  expect(have_same_bits(with.to_vector(stream), prefix(rank, input_of, fold)),
         "wrong inclusive scan" + size, site);
  expect(have_same_bits(without.to_vector(stream),
                        rank == 0 ? untouched : prefix(rank - 1, input_of, fold)),
         "wrong exclusive scan" + size, site);
  expect(have_same_bits(in.to_vector(stream), own), "the input changed", site);
}

}  // namespace scans
