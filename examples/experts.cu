// usage: experts [RANKS]
// A mixture-of-experts layer: each token goes to the rank that has its expert, and comes back
// changed. No token chooses the last expert, so the last of several ranks receives nothing.

#include <algorithm>
#include <cstdio>
#include <cuda/std/array>
#include <nccl_cpp.hpp>
#include <random>
#include <vector>

#include "program.hpp"

namespace nc = nccl_cpp;

namespace {

constexpr int experts = 4;
constexpr int width = 16;
/// The most tokens that a rank starts with. It is also the most threads in a block.
constexpr int capacity = 256;

/// Small whole numbers, so that the host and the GPU agree exactly.
using Token = cuda::std::array<float, width>;

/// The last rank has only the last expert, unless it is the only rank.
__host__ __device__ int owner(int expert, int ranks) {
  return expert * (ranks - 1) / (experts - 1);
}

/// A token's first features are its scores for the experts.
__host__ __device__ int gate(const Token& token) {
  int best = 0;
  for (int expert = 1; expert < experts; ++expert) {
    if (token[expert] > token[best]) best = expert;
  }
  return best;
}

__host__ __device__ Token transform(int expert, const Token& token) {
  Token out{};
  for (int i = 0; i < width; ++i)
    out[i] = token[i] * static_cast<float>(expert + 2) - token[(i + expert + 1) % width];
  return out;
}

/// A thread for each token. `outbox` has `capacity` places for each rank.
__global__ void dispatch(const Token* tokens, int ranks, int* counts, int* places, Token* outbox) {
  const int to = owner(gate(tokens[threadIdx.x]), ranks);
  places[threadIdx.x] = to * capacity + atomicAdd(&counts[to], 1);
  outbox[places[threadIdx.x]] = tokens[threadIdx.x];
}

/// A token that is on the wrong rank stays as it is, which the check then finds.
__global__ void serve(Token* inbox, std::size_t count, int rank, int ranks, int* loads) {
  for (std::size_t i = threadIdx.x; i < count; i += blockDim.x) {
    const int expert = gate(inbox[i]);
    if (owner(expert, ranks) != rank) continue;
    inbox[i] = transform(expert, inbox[i]);
    atomicAdd(&loads[expert], 1);
  }
}

/// A thread for each token.
__global__ void combine(const Token* outbox, const int* places, Token* tokens) {
  tokens[threadIdx.x] = outbox[places[threadIdx.x]];
}

/// Each rank has another number of them.
std::vector<Token> make_tokens(int rank) {
  std::mt19937 engine(rank);
  std::vector<Token> tokens(capacity - 7 * rank);
  for (Token& token : tokens) {
    for (float& feature : token) feature = static_cast<float>(engine() % 100);
    token[experts - 1] = -1;
  }
  return tokens;
}

struct Result {
  bool all_came_back = false;
  std::size_t received = 0;
  std::vector<int> loads;  ///< Each expert's tokens, from all ranks.
};

Result route(nc::Communicator<>& comm) {
  const nc::Stream stream(comm);
  cudaStream_t raw = stream.native_handle();
  const int ranks = comm.size();
  std::vector<Token> wanted = make_tokens(comm.rank());
  const auto own = static_cast<unsigned>(wanted.size());

  nc::Buffer<Token> tokens(own, comm), outbox(std::size_t{capacity} * ranks, comm);
  nc::Buffer<int> places(own, comm), counts(ranks, comm), loads(experts, comm);
  std::vector<int> offsets(ranks);
  for (int rank = 0; rank < ranks; ++rank) offsets[rank] = rank * capacity;
  tokens.copy_from(wanted, stream);
  counts.clear(stream);
  loads.clear(stream);
  nc::warm_up(comm, stream);

  dispatch<<<1, own, 0, raw>>>(tokens.data(), ranks, counts.data(), places.data(), outbox.data());
  const std::vector<int> host_counts = counts.to_vector(stream);
  const nc::Parts sent = nc::Parts::at(host_counts, offsets);
  const nc::Parts received = nc::exchange_counts(comm, host_counts, stream);
  nc::Buffer<Token> inbox(received.extent(), comm);
  nc::all_to_all_v(comm, outbox, sent, inbox, received, stream);
  serve<<<1, capacity, 0, raw>>>(inbox.data(), inbox.size(), comm.rank(), ranks, loads.data());
  nc::all_to_all_v(comm, inbox, received, outbox, sent, stream);  // The same parts, swapped.
  combine<<<1, own, 0, raw>>>(outbox.data(), places.data(), tokens.data());
  nc::all_reduce(comm, loads, nc::sum, stream);

  for (Token& token : wanted) token = transform(gate(token), token);
  return {tokens.to_vector(stream) == wanted, received.extent(), loads.to_vector(stream)};
}

bool is_right(int ranks) {
  std::vector<Result> results(ranks);
  nc::run_ranks(ranks, [&](nc::Communicator<>& comm) { results[comm.rank()] = route(comm); });

  const Result& last = results.back();
  const bool right = last.loads.back() == 0 && (ranks == 1 || last.received == 0) &&
                     std::all_of(results.begin(), results.end(),
                                 [](const Result& result) { return result.all_came_back; });
  std::printf("%s: on %d rank(s), the experts served", right ? "right" : "wrong", ranks);
  for (const int load : last.loads) std::printf(" %d", load);
  std::printf(" tokens, and the last rank received %zu\n", last.received);
  return right;
}

}  // namespace

int main(int argc, char** argv) { return program::run(argc, argv, is_right); }
