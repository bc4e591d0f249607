#pragma once

#include <initializer_list>
#include <string>
#include <type_traits>

#include "nccl_cpp/error.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline void append(std::string& text, const std::string& part) { text += part; }
NCCL_CPP_DETAIL_API void append(std::string& text, CallSite site);

/// One part of a message: a number, or a view of a text or of anything else that has an `append`.
/// It has only two words, since each place that builds a message has code to fill them in.
class TextPart {
 public:
  TextPart(const char* text) noexcept : append_(append_text) { value_.object = text; }

  template <class T, std::enable_if_t<!std::is_convertible_v<const T&, const char*>, int> = 0>
  TextPart(const T& part) noexcept {
    if constexpr (std::is_integral_v<T>) {
      append_ = std::is_signed_v<T> ? append_signed : append_unsigned;
      value_.number = static_cast<unsigned long long>(part);
    } else {
      append_ = append_as<T>;
      value_.object = &part;
    }
  }

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  union Value {
    const void* object;
    unsigned long long number;
  };

  NCCL_CPP_DETAIL_API static void append_text(std::string& text, Value value);
  NCCL_CPP_DETAIL_API static void append_signed(std::string& text, Value value);
  NCCL_CPP_DETAIL_API static void append_unsigned(std::string& text, Value value);

  template <class T>
  [[gnu::cold]] static void append_as(std::string& text, Value value) {
    append(text, *static_cast<const T*>(value.object));
  }

  void (*append_)(std::string& text, Value value);
  Value value_;
};

using TextParts = std::initializer_list<TextPart>;

/// Joins the parts of a message. With their types erased, all messages share this one function.
/// Being cold, it also has the compiler spend little on the code that leads to a message.
[[gnu::cold]] NCCL_CPP_DETAIL_API std::string join_text(TextParts parts);

template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_text({parts...});
}

template <class Number, std::enable_if_t<std::is_integral_v<Number>, int> = 0>
void append(std::string& text, Number number) {
  TextPart(number).append_to(text);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE

#if NCCL_CPP_DETAIL_HEADER_ONLY
#include "nccl_cpp/detail/base/join_text.hpp"
#endif
