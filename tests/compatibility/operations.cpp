// Each overload of each operation, and each reduction, on two ranks.

#include <complex>
#include <nccl_cpp/kernels.cuh>
#include <string>

#include "ranks.hpp"

namespace {

/// Rank 0 starts with {1, 2} and rank 1 with {3, 4}. The outputs start as zeros.
class Scene {
 public:
  Scene(const Comm& comm, const Stream& stream) : comm_(comm), stream_(stream) {}

  nc::Span<int> in() { return keep(comm_.rank() == 0 ? Values{1, 2} : Values{3, 4}); }
  nc::Span<int> out(std::size_t count) { return keep(Values(count)); }

  /// Whether this rank's `data` has come to hold what is expected of that rank.
  bool is(nc::Span<int> data, const Values& on_first, const Values& on_second) const {
    comm_.wait(stream_);
    const Values found(data.data(), data.data() + data.size());
    return found == (comm_.rank() == 0 ? on_first : on_second);
  }
  bool is(nc::Span<int> data, const Values& on_both) const { return is(data, on_both, on_both); }

 private:
  nc::Span<int> keep(const Values& values) {
    return buffers_.emplace_back(filled(comm_, values, stream_));
  }

  const Comm& comm_;
  const Stream& stream_;
  std::vector<Ints> buffers_;
};

void test_collectives(Comm& comm, const Stream& stream) {
  Scene s(comm, stream);
  nc::Span<int> data;
  nc::all_reduce(comm, s.in(), data = s.out(2), nc::sum, stream);
  CHECK(s.is(data, {4, 6}));
  nc::all_reduce(comm, data = s.in(), nc::prod, stream);
  CHECK(s.is(data, {3, 8}));
  nc::reduce(comm, s.in(), data = s.out(2), nc::max, 0, stream);
  CHECK(s.is(data, {3, 4}, {0, 0}));
  nc::reduce(comm, data = s.in(), nc::min, 1, stream);
  CHECK(s.is(data, {1, 2}));
  nc::broadcast(comm, s.in(), data = s.out(2), 1, stream);
  CHECK(s.is(data, {3, 4}));
  nc::broadcast(comm, data = s.in(), 0, stream);
  CHECK(s.is(data, {1, 2}));
  nc::all_gather(comm, s.in(), data = s.out(4), stream);
  CHECK(s.is(data, {1, 2, 3, 4}));
  nc::all_gather(comm, data = s.in(), stream);
  CHECK(s.is(data, {1, 4}));
  nc::reduce_scatter(comm, s.in(), data = s.out(1), nc::sum, stream);
  CHECK(s.is(data, {4}, {6}));
  nc::reduce_scatter(comm, data = s.in(), nc::sum, stream);
  CHECK(s.is(data, {4, 2}, {3, 6}));
}

void test_transfers([[maybe_unused]] Comm& comm, [[maybe_unused]] const Stream& stream) {
#if NCCL_CPP_HAS_SEND_RECV
  Scene s(comm, stream);
  nc::Span<int> data;
  const int other = 1 - comm.rank();
  nc::gather(comm, s.in(), data = s.out(4), 0, stream);
  CHECK(s.is(data, {1, 2, 3, 4}, {0, 0, 0, 0}));
  nc::gather(comm, data = s.in(), 0, stream);
  CHECK(s.is(data, {1, 4}, {3, 4}));
  nc::scatter(comm, s.in(), data = s.out(1), 1, stream);
  CHECK(s.is(data, {3}, {4}));
  nc::scatter(comm, data = s.in(), 0, stream);
  CHECK(s.is(data, {1, 2}, {3, 2}));
  nc::all_to_all(comm, s.in(), data = s.out(2), stream);
  CHECK(s.is(data, {1, 3}, {2, 4}));
  nc::send_recv(comm, s.in(), other, data = s.out(2), other, stream);
  CHECK(s.is(data, {3, 4}, {1, 2}));
  data = s.in();
  comm.rank() == 0 ? nc::send(comm, data, other, stream) : nc::recv(comm, data, other, stream);
  CHECK(s.is(data, {1, 2}));

  const Values counts{2, 0};
  const std::size_t own = comm.rank() == 0 ? 2 : 0;
  nc::all_gather_v(comm, s.in().subspan(0, own), data = s.out(3), counts, stream);
  CHECK(s.is(data, {1, 2, 0}));
  nc::all_gather_v(comm, data = s.in(), {0, 2}, stream);
  CHECK(s.is(data, {3, 4}));
  nc::gather_v(comm, s.in(), data = s.out(4), nc::Parts::at({2, 2}, {2, 0}), 0, stream);
  CHECK(s.is(data, {3, 4, 1, 2}, {0, 0, 0, 0}));
  nc::gather_v(comm, data = s.in(), counts, 1, stream);
  CHECK(s.is(data, {1, 2}));
  nc::scatter_v(comm, s.in(), data = s.out(own), counts, 1, stream);
  CHECK(s.is(data, {3, 4}, {}));
  nc::scatter_v(comm, data = s.in(), counts, 1, stream);
  CHECK(s.is(data, {3, 4}));
  nc::reduce_scatter_v(comm, s.in(), data = s.out(own), counts, nc::sum, stream);
  CHECK(s.is(data, {4, 6}, {}));
  nc::reduce_scatter_v(comm, data = s.in(), counts, nc::sum, stream);
  CHECK(s.is(data, {4, 6}, {3, 4}));
  const nc::Parts received = nc::exchange_counts(comm, counts, stream);
  nc::all_to_all_v(comm, s.in(), counts, data = s.out(received.extent()), received, stream);
  CHECK(s.is(data, {1, 2, 3, 4}, {}));

  CHECK(nc::gather_value(comm, comm.rank(), 1, stream) == (other == 0 ? Values{0, 1} : Values{}));
  nc::warm_up(comm, {other}, stream);
  nc::warm_up(comm, stream);
  CHECK(comm.recent_calls().back().operation == "barrier");
#endif
}

struct Largest {
  int operator()(int a, int b) const { return a < b ? b : a; }
};

void test_reductions(Comm& comm, const Stream& stream) {
  Scene s(comm, stream);
  nc::Span<int> data = s.in();
  nc::all_reduce(comm, nc::DynamicSpan(data.data(), 2, ncclInt32), nc::Reduction(ncclSum), stream);
  CHECK(s.is(data, {4, 6}));
#if NCCL_CPP_HAS_AVG
  nc::all_reduce(comm, data = s.in(), nc::avg, stream);
  CHECK(s.is(data, {2, 3}));
#endif
#if NCCL_CPP_HAS_PRE_MUL_SUM
  const nc::PreMulSum<int> twice = nc::pre_mul_sum(2);
  nc::all_reduce(comm, data = s.in(), twice, stream);
  CHECK(s.is(data, {8, 12}));
  nc::all_reduce(comm, data = s.in(), nc::pre_mul_sum(s.in().subspan(0, 1)), stream);
  CHECK(s.is(data, {10, 14}));
#endif
#if NCCL_CPP_HAS_SEND_RECV
  nc::all_reduce(comm, data = s.in(), nc::bit_and, stream);
  CHECK(s.is(data, {1, 0}));
  nc::all_reduce(comm, data = s.in(), nc::bit_or, stream);
  CHECK(s.is(data, {3, 6}));
  nc::all_reduce(comm, data = s.in(), nc::bit_xor, stream);
  CHECK(s.is(data, {2, 6}));
  nc::all_reduce(comm, data = s.in(), nc::ordered_sum, stream);
  CHECK(s.is(data, {4, 6}));
  nc::all_reduce(comm, data = s.in(), Largest(), stream);
  CHECK(s.is(data, {3, 4}));
#endif
}

void test_host_values(Comm& comm, const Stream& stream) {
  const bool first = comm.rank() == 0;
  CHECK(nc::all_reduce_value(comm, first, nc::any, stream));
  CHECK(!nc::all_reduce_value(comm, first, nc::all, stream));
  CHECK(nc::all_reduce_value(comm, std::complex<float>(1, 2), nc::sum, stream).imag() == 4);
  CHECK(nc::all_reduce_value(comm, Values{1, 2}, nc::sum, stream) == Values{2, 4});
  CHECK(nc::broadcast_value(comm, std::string(first ? "root" : ""), 0, stream) == "root");
  CHECK(nc::all_gather_value(comm, comm.rank(), stream) == Values{0, 1});
}

}  // namespace

void test_operations() {
  on_two_ranks(test_collectives);
  on_two_ranks(test_transfers);
  on_two_ranks(test_reductions);
  on_two_ranks(test_host_values);
}
