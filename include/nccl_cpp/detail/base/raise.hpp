#pragma once

#include <string>

#include "nccl_cpp/detail/base/fault.hpp"

// How a `Context` turns a `Fault` into a public error.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API std::string Context::describe(const std::string& what) const {
  const std::string who = rank < 0 ? "" : concat(" on rank ", rank, " of ", size);
  return concat(name, who, " (", site, "): ", what);
}

void Context::raise(const Fault& fault) const {
  const std::string message = describe(fault.text);
  switch (fault.kind) {
    case Fault::Kind::invalid_argument: throw InvalidArgument(message, fault.nccl, fault.cuda);
    case Fault::Kind::unsupported: throw Unsupported(message, fault.nccl, fault.cuda);
    case Fault::Kind::timeout: throw Timeout(message, fault.nccl, fault.cuda);
    case Fault::Kind::mismatch: throw Mismatch(message, fault.nccl, fault.cuda);
    case Fault::Kind::death: throw RankDied(message);
    case Fault::Kind::error: break;
  }
  throw Error(message, fault.nccl, fault.cuda);
}

void Context::raise_refusal(TextParts parts) const {
  raise({Fault::Kind::invalid_argument, join_text(parts)});
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
