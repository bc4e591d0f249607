#pragma once

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>

#include "nccl_cpp/detail/base/fault.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline std::string trimmed(const std::string& text) {
  const char* blank = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blank);
  if (first == std::string::npos) return {};
  return text.substr(first, text.find_last_not_of(blank) + 1 - first);
}

/// An environment variable without the blanks around it; empty if it is not set.
inline std::string variable(const char* name) {
  const char* text = std::getenv(name);
  return trimmed(text != nullptr ? text : "");
}

/// Reads a variable that is a yes or a no, in any letter case. Unset is no.
[[gnu::cold]] inline bool switch_is_on(const char* name) {
  std::string text = variable(name);
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (text == "1" || text == "true" || text == "on" || text == "yes") return true;
  if (text.empty() || text == "0" || text == "false" || text == "off" || text == "no") return false;
  throw Fault{Fault::Kind::invalid_argument,
              concat(name, " must be 1 or 0, not '", variable(name), "'")};
}

/// Whether NCCL has been told to let several ranks of one communicator share a GPU as threads.
inline bool threads_may_share_gpu() noexcept {
  const char* text = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  return text != nullptr && std::strtoll(text, nullptr, 0) != 0;
}

/// Reads one to nine decimal digits and nothing else.
inline std::optional<int> to_number(const std::string& text) {
  if (text.empty() || text.size() > 9 ||
      text.find_first_not_of("0123456789") != std::string::npos) {
    return std::nullopt;
  }
  int number = 0;
  for (const char digit : text) number = number * 10 + (digit - '0');
  return number;
}

/// Reads "30", "0.5" or ".5", and returns 0 for a malformed text. Unlike `strtod`, it does not
/// depend on the locale.
inline double to_decimal(const std::string& text) {
  double value = 0;
  double divisor = 0;  // 0 until the point.
  for (const char c : text) {
    if (c == '.' && divisor == 0) {
      divisor = 1;
    } else if (c >= '0' && c <= '9') {
      value = value * 10 + (c - '0');
      divisor *= 10;
    } else {
      return 0;
    }
  }
  return divisor == 0 ? value : value / divisor;
}

/// Returns NaN if the variable is malformed, which the call that uses the timeout then reports.
inline std::chrono::duration<double> default_timeout() {
  const std::string text = variable("NCCL_CPP_TIMEOUT");
  if (text.empty()) return std::chrono::duration<double>(10 * 60);
  const double seconds = to_decimal(text);
  return std::chrono::duration<double>(seconds > 0 ? seconds
                                                   : std::numeric_limits<double>::quiet_NaN());
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
