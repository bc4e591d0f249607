#include <cstdint>

#include "support/harness.hpp"

static_assert(nc::data_type_v<signed char> == ncclInt8 &&
              nc::data_type_v<std::uint8_t> == ncclUint8);
static_assert(nc::data_type_v<char> == (std::is_signed_v<char> ? ncclInt8 : ncclUint8));
static_assert(nc::data_type_v<int> == ncclInt32 && nc::data_type_v<unsigned> == ncclUint32);
static_assert(nc::data_type_v<long> == ncclInt64 && nc::data_type_v<long long> == ncclInt64);
static_assert(nc::data_type_v<unsigned long> == ncclUint64 &&
              nc::data_type_v<unsigned long long> == ncclUint64);
static_assert(nc::data_type_v<__half> == ncclHalf && nc::data_type_v<const float> == ncclFloat &&
              nc::data_type_v<double> == ncclDouble);
#if NCCL_CPP_HAS_BFLOAT16
static_assert(nc::data_type_v<__nv_bfloat16> == ncclBfloat16);
#endif
#if NCCL_CPP_HAS_FP8
static_assert(nc::data_type_v<__nv_fp8_e4m3> == ncclFloat8e4m3 &&
              nc::data_type_v<__nv_fp8_e5m2> == ncclFloat8e5m2);
#endif
static_assert(!nc::has_data_type_v<bool> && !nc::has_data_type_v<short> &&
              !nc::has_data_type_v<long double> && !nc::has_data_type_v<std::byte>);

static_assert(std::is_trivially_copyable_v<nc::UniqueId> && std::is_aggregate_v<nc::Options>);
static_assert(!std::is_move_constructible_v<Group>);
static_assert(std::is_convertible_v<nc::Span<int>, nc::Span<const int>>);
static_assert(!std::is_constructible_v<nc::Span<int>, nc::Span<const int>>);
static_assert(!std::is_constructible_v<nc::Span<int>, const Buffer<int>&>);

TEST_CASE("version codes of both widths are decoded") {
  CHECK(to_string(nc::Version::from_code(2305)) == "2.3.5");
  CHECK(to_string(nc::Version::from_code(2804)) == "2.8.4");
  CHECK(to_string(nc::Version::from_code(20906)) == "2.9.6");
  CHECK(to_string(nc::Version::from_code(23203)) == "2.32.3");
  CHECK(nc::Version{2, 9, 9} < nc::Version{2, 10});
  CHECK(nc::Version{3} > nc::Version{2, 32, 3});
  CHECK(nc::header_version == nc::Version::from_code(NCCL_VERSION_CODE));
}

TEST_CASE("a Reduction comes from a tag or from NCCL's code") {
  CHECK(nc::Reduction(ncclSum) == nc::sum);
  CHECK(nc::Reduction(ncclProd) == nc::prod);
  CHECK(nc::Reduction(ncclMin) == nc::min);
  CHECK(nc::Reduction(ncclMax) == nc::max);
  CHECK(std::string(nc::Reduction(nc::prod).name()) == "prod");
}

TEST_CASE("a subspan stays inside its view") {
  std::array<double, 4> memory{};
  const nc::Span span(memory.data(), memory.size());
  CHECK(span.subspan(1, 3).data() == &memory[1]);
  CHECK(span.subspan(4, 0).empty());
  expect_refusal({"2 elements at offset 3", "in 4"},
                 [&] { static_cast<void>(span.subspan(3, 2)); });
  const nc::DynamicSpan part = nc::DynamicSpan(memory.data(), 4, ncclDouble).subspan(2, 1);
  CHECK((part.data() == &memory[2] && part.size() == 1 && part.element_size() == 8 &&
         part.type() == ncclDouble));
}
