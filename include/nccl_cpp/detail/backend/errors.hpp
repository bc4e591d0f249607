#pragma once

#include <cstring>
#include <string>

#include "nccl_cpp/detail/backend/nccl_api.hpp"

// The messages for what NCCL lacks, and for a call of it that fails.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline std::string needed_release(Version first) {
  return concat("NCCL 2.", first.minor, first.patch != 0 ? concat(".", first.patch) : "",
                " is needed for ");
}

[[gnu::cold]] inline std::string describe(const Library& library) {
  const auto name = [](Version version) { return version.major == 1 ? "1.x" : to_string(version); };
  return concat("the library is ", name(library.version()), " (", library.path(),
                ") and the header was ", name(header_version));
}

[[gnu::cold]] void Library::require_option(const char* option, Version first) const {
  if (version_ >= first && header_version >= first) return;
  throw Fault{Fault::Kind::unsupported,
              concat(needed_release(first), "the option ", option, "; ", describe(*this))};
}

void Library::refuse(Feature feature) const {
  const bool is_old = !release_has(version_, feature) || !release_has(header_version, feature);
  throw Fault{Fault::Kind::unsupported,
              concat(needed_release({2, info(feature).minor, info(feature).patch}),
                     info(feature).what, "; ", describe(*this),
                     is_old ? "" : ", but that part of NCCL was not built or linked in")};
}

void Library::check_major() const {
  if (version_.major == header_version.major) return;
  throw Fault{Fault::Kind::unsupported, "the major releases differ: " + describe(*this)};
}

void NcclApi::throw_error([[maybe_unused]] const Library& library, ncclResult_t result,
                          const char* what) const {
  std::string text = concat(what, " failed: ", ncclGetErrorString(result));
#if NCCL_CPP_HAS_GROUPS
  // NCCL keeps this in one unlocked buffer of 1024 bytes for the whole process, and never clears
  // it, so it is only a hint.
  const char* last = library.has(Feature::last_error) ? ncclGetLastError(nullptr) : "";
  const std::string warning(last, strnlen(last, 1024));
  const bool is_ours = std::strncmp(last, "ncclSimInfo_t", 13) == 0;  // From `is_in_raw_group`.
  if (!warning.empty() && !is_ours) text += concat(" [NCCL's last warning: ", warning, "]");
#endif
  const bool refused = result == ncclInvalidArgument;
  throw Fault{refused ? Fault::Kind::invalid_argument : Fault::Kind::error, text, result};
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
