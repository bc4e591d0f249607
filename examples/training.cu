// usage: training [RANKS]
// Trains a small network, each rank on its share of the batch. The gradients of later layers are
// summed while the backward pass works on earlier ones. The result must match that of one rank.

#include <array>
#include <cmath>
#include <cstdio>
#include <nccl_cpp.hpp>
#include <random>
#include <vector>

#include "program.hpp"

namespace nc = nccl_cpp;

namespace {

constexpr int layers = 4;
constexpr std::array<int, layers + 1> widths{8, 32, 32, 32, 1};
constexpr int batch = 250;
constexpr int steps = 200;
constexpr float rate = 0.05F;
/// Of each weight. Ranks add the same gradients in another order, so only rounding differs.
constexpr float tolerance = 1e-4F;

// A layer's weights have a row for each input and a last row of biases, and a column for each
// output. All layers but the last end in tanh.

/// A block for each sample, and a thread for each output.
__global__ void forward(const float* in, int inputs, const float* weights, bool last, float* out) {
  float sum = weights[inputs * blockDim.x + threadIdx.x];
  for (int i = 0; i < inputs; ++i)
    sum += in[blockIdx.x * inputs + i] * weights[i * blockDim.x + threadIdx.x];
  out[blockIdx.x * blockDim.x + threadIdx.x] = last ? sum : tanhf(sum);
}

/// A thread for each sample. The function to learn is sin(x0 + x1) + x2 / 2.
__global__ void compare(const float* in, int inputs, const float* out, float* errors) {
  const float* x = in + std::size_t{threadIdx.x} * inputs;
  errors[threadIdx.x] = out[threadIdx.x] - (sinf(x[0] + x[1]) + x[2] / 2);
}

/// A thread for each weight. Dividing by the whole batch makes the sum over the ranks a mean.
__global__ void gradient(const float* in, const float* errors, int samples, float* out) {
  const unsigned inputs = gridDim.x - 1;
  float sum = 0;
  for (int s = 0; s < samples; ++s) {
    const float input = blockIdx.x == inputs ? 1 : in[s * inputs + blockIdx.x];
    sum += input * errors[s * blockDim.x + threadIdx.x];
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum / batch;
}

/// A block for each sample, and a thread for each input.
__global__ void backward(const float* in, const float* weights, const float* errors, int outputs,
                         float* in_errors) {
  float sum = 0;
  for (int o = 0; o < outputs; ++o)
    sum += weights[threadIdx.x * outputs + o] * errors[blockIdx.x * outputs + o];
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  in_errors[i] = sum * (1 - in[i] * in[i]);
}

__global__ void descend(const float* gradients, float* weights) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  weights[i] -= rate * gradients[i];
}

std::vector<float> noise(std::size_t count, float limit, unsigned seed) {
  std::mt19937 engine(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution(-limit, limit)(engine);
  return values;
}

struct Result {
  std::vector<double> losses;
  std::vector<float> weights;
};

Result train(nc::Communicator<>& comm) {
  const nc::Stream stream(comm);
  cudaStream_t raw = stream.native_handle();
  const nc::Parts shares = nc::split_evenly(batch, comm.size());
  const int samples = static_cast<int>(shares.count(comm.rank()));

  std::vector<std::size_t> counts;
  std::vector<nc::Buffer<float>> weights, values, errors;
  for (const int width : widths) {
    values.emplace_back(samples * width, comm);
    errors.emplace_back(samples * width, comm);
  }
  for (int l = 0; l < layers; ++l) {
    counts.push_back(std::size_t(widths[l] + 1) * widths[l + 1]);
    weights.emplace_back(counts[l], comm).copy_from(noise(counts[l], 0.3F, l + 1), stream);
  }
  const std::vector<float> data = noise(std::size_t{batch} * widths[0], 1, 0);
  const float* own = &data[shares.offset(comm.rank()) * widths[0]];
  values[0].copy_from(std::vector(own, own + values[0].size()), stream);

  nc::BucketOptions options;
  options.bucket_bytes = 1024;  // Small enough that this network fills three.
  nc::Buckets<float> gradients(comm, counts, options);
  nc::warm_up(comm, stream);

  Result result;
  for (int step = 0; step < steps; ++step) {
    for (int l = 0; l < layers; ++l) {
      forward<<<samples, widths[l + 1], 0, raw>>>(values[l].data(), widths[l], weights[l].data(),
                                                  l == layers - 1, values[l + 1].data());
    }
    compare<<<1, samples, 0, raw>>>(values[0].data(), widths[0], values[layers].data(),
                                    errors[layers].data());
    gradients.start(nc::sum);
    for (int l = layers - 1; l >= 0; --l) {
      gradient<<<widths[l] + 1, widths[l + 1], 0, raw>>>(values[l].data(), errors[l + 1].data(),
                                                         samples, gradients.tensor(l).data());
      gradients.ready(l, stream);  // A full bucket starts now, on a stream of its own.
      if (l == 0) break;
      backward<<<samples, widths[l], 0, raw>>>(values[l].data(), weights[l].data(),
                                               errors[l + 1].data(), widths[l + 1],
                                               errors[l].data());
    }
    gradients.finish(stream);
    for (int l = 0; l < layers; ++l) {
      descend<<<widths[l] + 1, widths[l + 1], 0, raw>>>(gradients.tensor(l).data(),
                                                        weights[l].data());
    }
    double loss = 0;
    for (const double error : errors[layers].to_vector(stream)) loss += error * error / batch;
    result.losses.push_back(nc::all_reduce_value(comm, loss, nc::sum, stream));
  }
  for (const auto& layer : weights) {
    for (const float weight : layer.to_vector(stream)) result.weights.push_back(weight);
  }
  return result;
}

bool is_right(int ranks) {
  Result alone;
  nc::run_ranks(1, [&](nc::Communicator<>& comm) { alone = train(comm); });
  std::vector<Result> results(ranks);
  nc::run_ranks(ranks, [&](nc::Communicator<>& comm) { results[comm.rank()] = train(comm); });

  float gap = 0;
  for (const Result& result : results) {
    for (std::size_t i = 0; i < alone.weights.size(); ++i) {
      const float difference = std::abs(result.weights[i] - alone.weights[i]);
      if (difference > gap || std::isnan(difference)) gap = difference;
    }
  }
  const std::vector<double>& losses = results[0].losses;
  const bool right = losses.back() < losses.front() / 10 && gap <= tolerance;
  std::printf("%s: on %d rank(s), loss %.4f to %.4f, weights %.1e from one rank's (limit %.0e)\n",
              right ? "right" : "wrong", ranks, losses.front(), losses.back(), gap, tolerance);
  return right;
}

}  // namespace

int main(int argc, char** argv) { return program::run(argc, argv, is_right); }
