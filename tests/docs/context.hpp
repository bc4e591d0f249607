#pragma once

// What the snippets in the docs take for granted.

#include <chrono>
#include <nccl_cpp.hpp>
#include <vector>

namespace nc = nccl_cpp;

extern nc::Communicator<> comm;
extern nc::Stream<> stream;
extern nc::Buffer<float> in, out;
extern float* pointer;
extern std::size_t n;
extern int rank, size, device;
extern cudaStream_t raw_stream;

void share(void* bytes, std::size_t count);
