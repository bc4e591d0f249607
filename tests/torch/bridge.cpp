// The library's operations as C functions, for compare.py. It uses PyTorch's own NCCL, memory and
// stream.

#include <cuda_fp16.h>

#include <complex>
#include <cstdint>
#include <cstdio>
#include <map>
#include <nccl_cpp/dynamic.hpp>
#include <string>
#include <vector>

namespace nc = nccl_cpp;

/// As in compare.py. Counts have an entry for each rank.
struct Case {
  const char* operation;
  const char* type;
  const char* reduction;
  void* in;
  std::size_t in_count;
  void* out;
  std::size_t out_count;
  const std::int64_t* in_counts;
  const std::int64_t* out_counts;
  int root;
  cudaStream_t stream;
};

namespace {

nc::Communicator<nc::Dynamic> comm;

template <class View, class Op>
void reduce_with(const Case& c, const View& in, const View& out, const Op& op) {
  const std::string name = c.operation;
  if (name == "all_reduce") return nc::all_reduce(comm, in, out, op, c.stream);
  if (name == "reduce") return nc::reduce(comm, in, out, op, c.root, c.stream);
  if (name == "reduce_scatter") return nc::reduce_scatter(comm, in, out, op, c.stream);
  nc::reduce_scatter_v(comm, in, out, std::vector(c.in_counts, c.in_counts + comm.size()), op,
                       c.stream);
}

template <class View>
void run(const Case& c, const View& in, const View& out) {
  const std::map<std::string, nc::Reduction> reductions {
    {"sum", nc::sum}, {"prod", nc::prod}, {"min", nc::min}, {"max", nc::max}, {"any", nc::any},
        {"all", nc::all},
#if NCCL_CPP_HAS_AVG
    {
      "avg", nc::avg
    }
#endif
  };
  if (*c.reduction != '\0') return reduce_with(c, in, out, reductions.at(c.reduction));
  const std::string name = c.operation;
  const std::vector in_counts(c.in_counts, c.in_counts + comm.size());
  const std::vector out_counts(c.out_counts, c.out_counts + comm.size());
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  if (name == "broadcast") return nc::broadcast(comm, in, out, c.root, c.stream);
  if (name == "all_gather") return nc::all_gather(comm, in, out, c.stream);
  if (name == "gather") return nc::gather(comm, in, out, c.root, c.stream);
  if (name == "scatter") return nc::scatter(comm, in, out, c.root, c.stream);
  if (name == "all_to_all") return nc::all_to_all(comm, in, out, c.stream);
  if (name == "all_gather_v") return nc::all_gather_v(comm, in, out, out_counts, c.stream);
  if (name == "all_to_all_v")
    return nc::all_to_all_v(comm, in, in_counts, out, out_counts, c.stream);
  if (name == "send_recv") return nc::send_recv(comm, in, next, out, previous, c.stream);
  if (name != "send") throw std::invalid_argument("no operation " + name);
  if (comm.rank() == 0) nc::send(comm, in, c.root, c.stream);
  if (comm.rank() == c.root) nc::recv(comm, out, 0, c.stream);
}

template <class T>
void run_as(const Case& c) {
  if constexpr (nc::has_data_type_v<T>) {
    const nc::DynamicSpan in(c.in, c.in_count, nc::data_type_v<T>);
    const nc::DynamicSpan out(c.out, c.out_count, nc::data_type_v<T>);
#if NCCL_CPP_HAS_PRE_MUL_SUM
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, __half>) {
      if (c.reduction == std::string("pre_mul_sum"))
        return reduce_with(c, in, out, nc::pre_mul_sum(T(0.375F)));
    }
#endif
    run(c, in, out);
  } else {
    throw nc::Unsupported("the header lacks this type");
  }
}

template <class T>
void run_typed(const Case& c) {
  run(c, nc::Span(static_cast<T*>(c.in), c.in_count),
      nc::Span(static_cast<T*>(c.out), c.out_count));
}

}  // namespace

/// Runs a case to its end. Null closes the communicator. Returns whether all went well.
extern "C" [[gnu::visibility("default")]] bool run_case(const Case* c) try {
  const std::map<std::string, void (*)(const Case&)> by_type{
      {"int8", run_as<std::int8_t>},
      {"uint8", run_as<std::uint8_t>},
      {"int32", run_as<std::int32_t>},
      {"int64", run_as<std::int64_t>},
      {"float16", run_as<__half>},
      {"bfloat16", run_as<__nv_bfloat16>},
      {"float32", run_as<float>},
      {"float64", run_as<double>},
      {"float8_e4m3fn", run_as<__nv_fp8_e4m3>},
      {"float8_e5m2", run_as<__nv_fp8_e5m2>},
      {"bool", run_typed<bool>},
      {"complex64", run_typed<std::complex<float>>},
      {"complex128", run_typed<std::complex<double>>}};
  if (c == nullptr) return nc::barrier(comm, nullptr), comm.close(), true;
  if (!comm) comm = nc::from_launcher<nc::Dynamic>();
  by_type.at(c->type)(*c);
  comm.wait(c->stream);
  return true;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return false;
}
