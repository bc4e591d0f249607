#pragma once

#include <sys/random.h>

#include <cstdint>
#include <string>

#include "nccl_cpp/detail/base/fault.hpp"

// Random and hashed identifiers.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline std::uint64_t random_number() {
  std::uint64_t number = 0;
  if (getentropy(&number, sizeof number) != 0) throw Fault{Fault::Kind::error, "getentropy failed"};
  return number;
}

/// Hashes two numbers into one, with the same result on every machine.
constexpr std::uint64_t mix(std::uint64_t a, std::uint64_t b) noexcept {
  std::uint64_t x = (a + 0x9E3779B97F4A7C15U) * 0xD6E8FEB86659FD93U;
  x = ((x >> 32U) ^ x ^ b) * 0xD6E8FEB86659FD93U;
  return x ^ (x >> 32U);
}

inline std::uint64_t mix(std::uint64_t a, const std::string& text) noexcept {
  for (const char c : text) a = mix(a, std::uint64_t{static_cast<unsigned char>(c)});
  return a;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
