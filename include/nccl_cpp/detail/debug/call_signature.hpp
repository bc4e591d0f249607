#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/bootstrap/message.hpp"
#include "nccl_cpp/detail/debug/call_text.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// What a checked rank says it is about to launch. An operation has a signature for its collective,
/// and one for each transfer whose count only the two ranks know.
struct CallSignature {
  RecordedCall call;
  int rank = 0;
  std::uint64_t launch = 0;     // Grows from one launch of the rank to the next.
  std::uint64_t followers = 0;  // For a collective, how many more follow it in its group.
  bool is_alone = false;        // The launch has no other signature.
  bool is_captured = false;
  bool follows_wait = false;  // All earlier launches of the rank are known to have ended.

  [[nodiscard]] int peer() const noexcept { return std::max(call.to, call.from); }
  [[nodiscard]] bool is_collective() const noexcept { return peer() < 0; }
};

/// Calls `visit(member)` for each field that is sent, in its order on the wire.
template <class Signature, class Visit>
void for_each_field(Signature& signature, const Visit& visit) {
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  auto& call = signature.call;
  each(call.operation, call.number, call.count, call.type, call.reduction, call.root, call.to,
       call.from, call.file, call.line, signature.launch, signature.followers, signature.is_alone,
       signature.is_captured, signature.follows_wait);
}

/// A number is 8 bytes, least significant first. A text is its last 1,024 bytes and a zero.
inline void pack(const CallSignature& signature, std::string& bytes) {
  for_each_field(signature, [&](const auto& field) {
    if constexpr (std::is_same_v<decltype(field), const std::string&>) {
      bytes.append(field, field.size() - std::min<std::size_t>(field.size(), 1024)) += '\0';
    } else {
      put_number(bytes, static_cast<std::uint64_t>(field), 8);
    }
  });
}

/// Leaves out a signature that is cut short.
inline std::vector<CallSignature> unpack_signatures(const Message& message) {
  const std::string& bytes = message.text;
  std::vector<CallSignature> signatures;
  for (std::size_t at = 0; at < bytes.size();) {
    CallSignature signature{{}, message.rank};
    for_each_field(signature, [&](auto& field) {
      using Field = std::remove_reference_t<decltype(field)>;
      if constexpr (std::is_same_v<Field, std::string>) {
        if (at < bytes.size()) field = &bytes[at];
        at += field.size() + 1;
      } else {
        if (at + 8 <= bytes.size()) field = static_cast<Field>(number_at(bytes, at, 8));
        at += 8;
      }
    });
    if (at <= bytes.size()) signatures.push_back(std::move(signature));
  }
  return signatures;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
