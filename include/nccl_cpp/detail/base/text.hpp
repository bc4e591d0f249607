#pragma once

#include <array>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <type_traits>

#include "nccl_cpp/error.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline void append(std::string& text, const std::string& part) { text += part; }

/// `std::to_string` would put a kilobyte of tables and code into every file, for each type.
template <class Number, std::enable_if_t<std::is_integral_v<Number>, int> = 0>
void append(std::string& text, Number part) {
  std::array<char, 24> digits{};
  if constexpr (std::is_signed_v<Number>) {
    std::snprintf(digits.data(), digits.size(), "%lld", static_cast<long long>(part));
  } else {
    std::snprintf(digits.data(), digits.size(), "%llu", static_cast<unsigned long long>(part));
  }
  text += digits.data();
}

inline void append(std::string& text, CallSite site);

/// A view of one part of a message: a text, a number, or anything else that has an `append`.
class TextPart {
 public:
  TextPart(const char* text) noexcept
      : value_(text),
        append_([](std::string& to, const void* value) { to += static_cast<const char*>(value); }) {
  }
  template <class T, std::enable_if_t<!std::is_convertible_v<const T&, const char*>, int> = 0>
  TextPart(const T& part) noexcept : value_(&part), append_(append_as<T>) {}

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  template <class T>
  static void append_as(std::string& text, const void* value) {
    append(text, *static_cast<const T*>(value));
  }

  const void* value_;
  void (*append_)(std::string& text, const void* value);
};

using TextParts = std::initializer_list<TextPart>;

/// Joins the parts of a message. With their types erased, all messages share this one function.
[[gnu::noinline]] inline std::string join_text(TextParts parts) {
  std::string text;
  for (const TextPart& part : parts) part.append_to(text);
  return text;
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_text({parts...});
}

inline void append(std::string& text, CallSite site) { text += concat(site.file, ":", site.line); }

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
