#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/debug/call_signature.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The most lines in one list of a report.
inline constexpr std::size_t most_rows = 12;

/// Returns what the signatures of one collective, or the two of a transfer, disagree on; or null.
inline const char* disagreement(const std::vector<CallSignature>& signatures) {
  const auto differ = [&](const auto& term) {
    return any_of(signatures, [&](const CallSignature& signature) {
      return term(signature) != term(signatures.front());
    });
  };
  const auto differ_in = [&](auto member) {
    return differ([&](const CallSignature& signature) -> const auto& {
      return signature.call.*member;
    });
  };
  // Any send matches any receive, but a transfer of an uneven operation matches only the same
  // operation.
  const auto kind = [](const CallSignature& signature) {
    const std::string& name = signature.call.operation;
    return name == "send" || name == "recv" || name == "send_recv" ? std::string() : name;
  };
  if (differ(kind)) return "the operation";
  if (differ_in(&RecordedCall::type)) return "the element type";
  if (differ_in(&RecordedCall::count)) return "the count";
  if (differ_in(&RecordedCall::reduction)) return "the reduction";
  if (differ_in(&RecordedCall::root)) return "the root";
  if (differ([](const CallSignature& signature) { return signature.followers; }))
    return "the grouping";
  return differ([](const CallSignature& signature) { return signature.is_captured; })
             ? "graph capture"
             : nullptr;
}

/// Returns a line for each set of ranks with the same signature. The lines name the operation
/// unless all share one.
inline std::string tabulate(const std::vector<CallSignature>& signatures) {
  std::multimap<int, std::size_t> by_rank;
  for (std::size_t i = 0; i < signatures.size(); ++i) by_rank.insert({signatures[i].rank, i});
  const bool is_named = any_of(signatures, [&](const CallSignature& signature) {
    return signature.call.operation != signatures.front().call.operation ||
           signature.call.type.empty();
  });
  struct Row {
    std::string text;
    std::vector<int> ranks;
  };
  std::array<Row, most_rows> rows;
  std::size_t left_out = 0;
  for (const auto& entry : by_rank) {
    const CallSignature& signature = signatures[entry.second];
    const RecordedCall& call = signature.call;
    std::string text = is_named ? call.operation + (call.type.empty() ? "" : " of ") : "";
    text += arguments_of(call);
    if (signature.followers != 0)
      text += concat(", grouped with ", signature.followers, " more after it");
    text += concat(signature.is_captured ? ", captured " : " ", site_of(call));
    const auto row =
        find_if(rows, [&](const Row& old) { return old.ranks.empty() || old.text == text; });
    if (row == rows.end()) {
      ++left_out;
      continue;
    }
    row->text = text;
    row->ranks.push_back(signature.rank);
  }
  std::size_t width = 0;
  for (const Row& row : rows) width = std::max(width, name_ranks(row.ranks).size());
  std::string table;
  for (const auto& [text, ranks] : rows) {
    if (ranks.empty()) break;
    const std::string who = name_ranks(ranks);
    table += concat("\n  ", who, ": ", std::string(width - who.size(), ' '), text);
  }
  return left_out == 0 ? table : concat(table, "\n  and ", left_out, " more ranks");
}

/// For example "all_reduce #17", or "transfer #2 from rank 0 to rank 1".
inline std::string subject_of(const std::vector<CallSignature>& signatures) {
  const CallSignature& first = signatures.front();
  if (!first.is_collective()) {
    const bool sends = first.call.to >= 0;
    return concat("transfer #", first.call.number, " from rank ", sends ? first.rank : first.peer(),
                  " to rank ", sends ? first.peer() : first.rank);
  }
  const bool is_one = all_of(signatures, [&](const CallSignature& signature) {
    return signature.call.operation == first.call.operation;
  });
  return is_one ? title_of(first.call) : concat("collective #", first.call.number);
}

/// Throws a mismatch unless the signatures agree.
inline void require_agreement(const std::vector<CallSignature>& signatures) {
  if (const char* term = disagreement(signatures)) {
    throw Fault{Fault::Kind::mismatch,
                concat(subject_of(signatures), ": ranks disagree on ", term, tabulate(signatures))};
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
