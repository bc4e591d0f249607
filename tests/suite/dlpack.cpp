// DLPack's tensors.

#if __has_include(<dlpack/dlpack.h>)
#include <nccl_cpp/dlpack.hpp>
#endif
// Any other include comes after the one under test.
#include <array>
#include <complex>
#include <cstdint>

#include "support/harness.hpp"

#ifdef DLPACK_DLPACK_H_
namespace {

/// Six integers in 2 x 1 x 3, after two others.
struct Exported {
  Exported(void* data, int device)
      : tensor{data, {kDLCUDA, device}, 3, {kDLInt, 32, 1}, shape.data(), strides.data(), 8} {}

  std::array<std::int64_t, 3> shape{2, 1, 3};
  std::array<std::int64_t, 3> strides{3, 99, 1};
  DLTensor tensor;
};

}  // namespace

TEST_CASE("a DLPack tensor is reduced on its own device only", "[dlpack][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of(Ints(9, 1), comm, stream);
    const Exported exported(data.data(), comm.device());
    DLManagedTensor managed{exported.tensor, nullptr, nullptr};
    managed.dl_tensor.strides = nullptr;
    together([&] { nc::all_reduce(comm, nc::from_dlpack(exported.tensor), nc::sum, stream); });
    together([&] { nc::all_reduce(comm, nc::from_dlpack<int>(&managed), nc::sum, stream); });
    const int n = comm.size() * comm.size();
    expect(data.to_vector(stream) == Ints{1, 1, n, n, n, n, n, n, 1});
    expect(nc::from_dlpack<const int>(managed).to_vector(stream) == Ints(6, n));

    ++managed.dl_tensor.device.device_id;
    const std::string where = "the input is on device " + std::to_string(comm.device() + 1);
    expect_refusal({where}, [&] { nc::send(comm, nc::from_dlpack(managed), 0, stream); });
    expect_refusal({where}, [&] { nc::send(comm, nc::from_dlpack<int>(managed), 0, stream); });
    managed.dl_tensor.device.device_type = kDLCUDAManaged;
    together([&] { nc::all_reduce(comm, nc::from_dlpack(managed), nc::max, stream); });
    comm.wait(stream);

#ifdef DLPACK_MAJOR_VERSION
    DLManagedTensorVersioned versioned{{DLPACK_MAJOR_VERSION, 99},
                                       nullptr,
                                       nullptr,
                                       DLPACK_FLAG_BITMASK_READ_ONLY,
                                       exported.tensor};
    expect(nc::from_dlpack<const int>(&versioned).size() == 6);
    expect_refusal({"read-only"}, [&] { static_cast<void>(nc::from_dlpack<int>(versioned)); });
    expect_refusal({"const memory"},
                   [&] { nc::recv(comm, nc::from_dlpack(versioned), 0, stream); });
    ++versioned.version.major;
    expect_refusal({"is of DLPack"}, [&] { static_cast<void>(nc::from_dlpack(versioned)); });
#endif
  });
}

TEST_CASE("a DLPack tensor's type and shape are read, or refused by name", "[dlpack]") {
  std::array<double, 16> memory{};
  const auto view = [&](const auto& change) {
    Exported exported(memory.data(), 0);
    change(exported.tensor);
    return nc::from_dlpack(exported.tensor);
  };
  const auto type = [&](DLDataType dtype) {
    return view([&](DLTensor& t) { t.dtype = dtype; }).type();
  };
  CHECK(type({kDLInt, 8, 1}) == ncclInt8);
  CHECK(type({kDLUInt, 64, 1}) == ncclUint64);
  CHECK(type({kDLFloat, 16, 1}) == ncclFloat16);
  CHECK(type({kDLFloat, 64, 1}) == ncclFloat64);
#if NCCL_CPP_HAS_BFLOAT16
  CHECK(type({kDLBfloat, 16, 1}) == ncclBfloat16);
#endif
#if NCCL_CPP_HAS_FP8 && defined(DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED)  // DLPack 1.1
  CHECK(type({kDLFloat8_e4m3fn, 8, 1}) == ncclFloat8e4m3);
  CHECK(type({kDLFloat8_e5m2, 8, 1}) == ncclFloat8e5m2);
#endif
  expect_refusal({"kDLFloat8_e4m3fnuz of 8 bits"}, [&] { type({11, 8, 1}); });
  expect_refusal({"kDLFloat of 32 bits in 4 lanes"}, [&] { type({kDLFloat, 32, 4}); });
  expect_refusal({"code 200"}, [&] { type({200, 8, 1}); });
  expect_refusal({"no type bool", "from_dlpack<T>"}, [&] { type({6, 8, 1}); });

  Exported complex(memory.data(), 0);
  complex.tensor.dtype = {kDLComplex, 64, 1};
  CHECK(nc::from_dlpack<std::complex<float>>(complex.tensor).size() == 6);
  expect_refusal({"is complex64, not double"},
                 [&] { static_cast<void>(nc::from_dlpack<double>(complex.tensor)); });

  Exported mask(memory.data(), 0);
  mask.tensor.dtype = {6, 8, 1};
  CHECK(nc::from_dlpack<bool>(&mask.tensor).size() == 6);

  CHECK(view([](DLTensor& t) { t.ndim = 0, t.shape = t.strides = nullptr; }).size() == 1);
  CHECK(view([](DLTensor& t) { t.shape[1] = 0, t.data = nullptr; }).empty());
  const auto refused = [&](const char* text, void (*change)(DLTensor&)) {
    expect_refusal({text}, [&] { view(change); });
  };
  refused("device type is kDLCPU", [](DLTensor& t) { t.device.device_type = kDLCPU; });
  refused("device type is kDLROCM,", [](DLTensor& t) { t.device.device_type = kDLROCM; });
  refused("device is -1", [](DLTensor& t) { t.device.device_id = -1; });
  refused("dimension 0 has stride 4, not 3", [](DLTensor& t) { t.strides[0] = 4; });
  refused("dimension 2 has stride 2", [](DLTensor& t) { t.strides[0] = 1, t.strides[2] = 2; });
  refused("has size -2", [](DLTensor& t) { t.shape[0] = -2; });
  refused("-1 dimensions", [](DLTensor& t) { t.ndim = -1; });
  refused("shape is null", [](DLTensor& t) { t.shape = nullptr; });
  refused("is null but has 6", [](DLTensor& t) { t.data = nullptr; });
  refused("overflows", [](DLTensor& t) { t.shape[0] = INT64_MAX; });
  refused("overflows", [](DLTensor& t) { t.shape[0] = INT64_MAX / 4; });
  const DLManagedTensor* null = nullptr;
  expect_refusal({"tensor is null"}, [&] { static_cast<void>(nc::from_dlpack(null)); });
}
#else
TEST_CASE("DLPack's tensors", "[dlpack]") { SKIP("there is no <dlpack/dlpack.h>"); }
#endif
