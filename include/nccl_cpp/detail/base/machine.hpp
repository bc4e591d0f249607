#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>

#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/detail/base/hash.hpp"

// Which process this is, and on which machine.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

[[gnu::cold]] inline std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// For example "pid 4711 on node2".
[[gnu::cold]] inline std::string process_name() {
  return concat("pid ", getpid(), " on ", host_name());
}

inline rlim_t open_files_limit() noexcept {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

/// `need` says what the limit is too low for.
inline Fault open_files_fault(const std::string& need) {
  return {Fault::Kind::invalid_argument,
          concat("the limit of ", open_files_limit(), " open files in ", process_name(),
                 " is too low for ", need, "; raise it with ulimit -n, or in the launcher")};
}

/// Differs between any two running kernels, even if their machines have one name.
inline std::string boot_id() {
  std::array<char, 64> id{};
  if (std::FILE* file = std::fopen("/proc/sys/kernel/random/boot_id", "re")) {
    if (std::fgets(id.data(), id.size(), file) == nullptr) id = {};
    std::fclose(file);
  }
  return id.data();
}

/// Is equal for the processes that NCCL takes to be on one node.
inline std::uint64_t node_id() {
  const std::string host_id = variable("NCCL_HOSTID");
  return mix(0U, host_id.empty() ? host_name() + boot_id() : host_id);
}

/// Is equal for the processes that share their network interfaces and ports.
inline std::uint64_t network_stack_id() {
  std::array<char, 64> link{};
  const bool is_known = readlink("/proc/self/ns/net", link.data(), link.size() - 1) > 0;
  // Virtual machines that start from one snapshot share their boot id.
  return mix(0U, concat(host_name(), boot_id(), is_known ? link.data() : ""));
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
