// usage: solver [RANKS]
// Solves Poisson's equation by conjugate gradients, on a grid whose rows do not divide evenly among
// the ranks. An iteration, with its kernels, halo exchange and sums, is one launch of a graph.

#include <cmath>
#include <cstdio>
#include <cuda/std/array>
#include <nccl_cpp.hpp>
#include <vector>

#include "program.hpp"

namespace nc = nccl_cpp;

namespace {

constexpr int rows = 47;
constexpr int columns = 32;
constexpr int most_iterations = 500;
constexpr double final_residual = 1e-10;
/// Of each point. The smallest eigenvalue is 0.013, so the error is under 100 times the residual.
constexpr double tolerance = 1e-8;

/// The element of every buffer of the grid, so that counts and offsets are in rows.
using Row = cuda::std::array<double, columns>;

/// The five-point Laplacian, with zeros to the left and right. Reads `row[-1]` and `row[1]`.
__host__ __device__ double stencil(const Row* row, unsigned c) {
  const double left = c > 0 ? row[0][c - 1] : 0;
  const double right = c + 1 < columns ? row[0][c + 1] : 0;
  return 4 * row[0][c] - left - right - row[-1][c] - row[1][c];
}

// Each kernel has a thread for each column, and all but `dot` a block for each row. Scalars stay on
// the GPU, since a graph would fix a host value at its capture.

__global__ void dot(const Row* a, const Row* b, int count, double* out) {
  __shared__ Row sums;
  sums[threadIdx.x] = 0;
  for (int i = 0; i < count; ++i) sums[threadIdx.x] += a[i][threadIdx.x] * b[i][threadIdx.x];
  __syncthreads();
  if (threadIdx.x != 0) return;
  *out = 0;
  for (const double sum : sums) *out += sum;
}

__global__ void turn(const Row* r, const double* rr, const double* last_rr, Row* p) {
  double& point = p[blockIdx.x][threadIdx.x];
  point = r[blockIdx.x][threadIdx.x] + *rr / *last_rr * point;
}

__global__ void multiply(const Row* p, Row* q) {
  q[blockIdx.x][threadIdx.x] = stencil(p + blockIdx.x, threadIdx.x);
}

__global__ void advance(const Row* p, const Row* q, const double* rr, const double* pq, Row* x,
                        Row* r, double* last_rr) {
  x[blockIdx.x][threadIdx.x] += *rr / *pq * p[blockIdx.x][threadIdx.x];
  r[blockIdx.x][threadIdx.x] -= *rr / *pq * q[blockIdx.x][threadIdx.x];
  if (blockIdx.x == 0 && threadIdx.x == 0) *last_rr = *rr;
}

/// Fills the first and last row of `slab` from the neighbours. Those at the grid's edge stay.
void exchange_halos(nc::Communicator<>& comm, nc::Span<Row> slab, const nc::Stream<>& stream) {
  const std::size_t last = slab.size() - 1;
  const nc::Group group;
  if (const int up = comm.rank() - 1; up >= 0)
    nc::send_recv(comm, slab.subspan(1, 1), up, slab.subspan(0, 1), up, stream);
  if (const int down = comm.rank() + 1; down < comm.size())
    nc::send_recv(comm, slab.subspan(last - 1, 1), down, slab.subspan(last, 1), down, stream);
}

struct Result {
  int iterations = 0;
  std::vector<Row> grid;  ///< Empty but on rank 0.
};

Result solve(nc::Communicator<>& comm, const std::vector<Row>& source) {
  const nc::Stream stream(comm);
  cudaStream_t raw = stream.native_handle();
  const nc::Parts parts = nc::split_evenly(rows, comm.size());
  const int own = static_cast<int>(parts.count(comm.rank()));

  nc::Buffer<Row> x(own, comm), r(own, comm), q(own, comm), slab(own + 2, comm);
  nc::Buffer<Row> whole(comm.rank() == 0 ? rows : 0, comm);
  nc::Buffer<double> rr(1, comm), last_rr(1, comm), pq(1, comm);
  Row* const p = slab.data() + 1;
  x.clear(stream);
  slab.clear(stream);
  const Row* first = &source[parts.offset(comm.rank())];
  r.copy_from(std::vector(first, first + own), stream);
  last_rr.copy_from({1.0}, stream);  // Any but 0: it first scales a `p` of zeros.
  nc::warm_up(comm, stream);

  const nc::Graph iteration(comm, stream, [&] {
    dot<<<1, columns, 0, raw>>>(r.data(), r.data(), own, rr.data());
    nc::all_reduce(comm, rr, nc::sum, stream);
    turn<<<own, columns, 0, raw>>>(r.data(), rr.data(), last_rr.data(), p);
    exchange_halos(comm, slab, stream);
    multiply<<<own, columns, 0, raw>>>(p, q.data());
    dot<<<1, columns, 0, raw>>>(p, q.data(), own, pq.data());
    nc::all_reduce(comm, pq, nc::sum, stream);
    advance<<<own, columns, 0, raw>>>(p, q.data(), rr.data(), pq.data(), x.data(), r.data(),
                                      last_rr.data());
  });

  Result result;
  // All ranks read the same sum, and so stop together.
  do {
    iteration.launch(stream);
  } while (++result.iterations < most_iterations &&
           std::sqrt(rr.to_vector(stream)[0]) > final_residual);

  nc::gather_v(comm, x, whole, parts, 0, stream);
  comm.wait(stream);
  result.grid = whole.to_vector(stream);
  return result;
}

bool is_right(int ranks) {
  std::vector<Row> known(rows + 2), source(rows);  // The solution lies between two rows of zeros.
  for (int i = 0; i < rows; ++i) {
    for (int c = 0; c < columns; ++c) known[i + 1][c] = 1 + std::sin(0.01 * i * c + 0.2 * i);
  }
  for (int i = 0; i < rows; ++i) {
    for (int c = 0; c < columns; ++c) source[i][c] = stencil(&known[i + 1], c);
  }

  Result result;
  nc::run_ranks(ranks, [&](nc::Communicator<>& comm) {
    const Result own = solve(comm, source);
    if (comm.rank() == 0) result = own;
  });

  double gap = 0;
  for (int i = 0; i < rows; ++i) {
    for (int c = 0; c < columns; ++c) {
      const double difference = std::abs(result.grid[i][c] - known[i + 1][c]);
      if (difference > gap || std::isnan(difference)) gap = difference;
    }
  }
  const bool right = result.iterations < most_iterations && gap <= tolerance;
  std::printf("%s: on %d rank(s), %.1e from the solution (limit %.0e) after %d iterations\n",
              right ? "right" : "wrong", ranks, gap, tolerance, result.iterations);
  return right;
}

}  // namespace

int main(int argc, char** argv) { return program::run(argc, argv, is_right); }
