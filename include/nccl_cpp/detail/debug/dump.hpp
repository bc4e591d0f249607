#pragma once

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>

#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/detail/base/machine.hpp"
#include "nccl_cpp/detail/call/rank.hpp"
#include "nccl_cpp/detail/debug/json.hpp"
#include "nccl_cpp/detail/runtime/process.hpp"

// The file that a failed rank leaves in NCCL_CPP_DUMP_DIR. docs/debugging.md has its format.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Expands a leading `~` or `~user`, which a shell leaves alone in quotes and a launcher's
/// configuration always does. One that names no home stays as it is.
[[gnu::cold]] inline std::string with_home_expanded(const std::string& path) {
  if (path.empty() || path.front() != '~') return path;
  const std::string name = path.substr(1, path.find('/') - 1);
  std::string home = name.empty() ? variable("HOME") : "";
  if (home.empty()) {
    passwd user{};
    passwd* found = nullptr;
    std::array<char, 4096> texts{};
    if (name.empty()) {
      getpwuid_r(getuid(), &user, texts.data(), texts.size(), &found);
    } else {
      getpwnam_r(name.c_str(), &user, texts.data(), texts.size(), &found);
    }
    if (found == nullptr) return path;
    home = found->pw_dir;
  }
  return home + path.substr(1 + name.size());
}

/// Empty if no file is wanted. It is absolute, since the program may change its directory.
[[gnu::cold]] inline std::string dump_folder() {
  std::string folder = with_home_expanded(variable("NCCL_CPP_DUMP_DIR"));
  if (folder.compare(0, 1, "~") == 0) return folder;  // For `prepare_dump_folder` to refuse.
  std::array<char, PATH_MAX> here{};
  if (!folder.empty() && folder.front() != '/' && getcwd(here.data(), here.size()) != nullptr)
    folder = concat(here.data(), "/", folder);
  return folder;
}

/// Makes the folder and those above it. Returns why files cannot be written there, or else nothing.
[[gnu::cold]] inline std::string prepare_dump_folder(const std::string& folder) {
  if (folder.front() == '~') return "there is no such home directory";
  const std::string path = folder + '/';
  int error = 0;
  for (auto end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    error = mkdir(path.substr(0, end).c_str(), 0777) == 0 || errno == EEXIST ? 0 : errno;
  }
  if (access(path.c_str(), W_OK | X_OK) == 0) return {};
  return std::strerror(error != 0 ? error : errno);
}

inline std::string number_or_null(int value) { return value < 0 ? "null" : concat(value); }

[[gnu::cold]] inline std::string hex_id(std::uint64_t name) {
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%016llx", static_cast<unsigned long long>(name));
  return digits.data();
}

/// The size of the rank's world, or -1 if this process has closed it.
inline int world_size_of(const Rank& rank) {
  int size = rank.error_state->name == rank.identity.world ? rank.size : -1;
  const auto is_world = [&](const Rank& other) {
    if (other.error_state->name == rank.identity.world) size = other.size;
    return size >= 0;
  };
  return size >= 0 || process::registry().any(is_world) ? size : -1;
}

/// Microseconds since 1970. The clocks are compared only once, so that the times of one process
/// keep their order when the system's clock is set.
inline long long unix_time_of(Clock::time_point time) {
  static const auto offset =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch() + offset)
      .count();
}

inline const char* kind_name(const Fault& fault) noexcept {
  if (fault.kind == Fault::Kind::timeout) return "timeout";
  return fault.kind == Fault::Kind::mismatch ? "mismatch" : "error";
}

[[gnu::cold]] inline std::string to_json(const RecordedCall& call) {
  const auto text = [](const std::string& value) {
    return value.empty() ? "null" : json_string(value);
  };
  return json_object(" ", {"operation", json_string(call.operation),
                           "number",    call.number,
                           "count",     call.count,
                           "type",      text(call.type),
                           "reduction", text(call.reduction),
                           "root",      number_or_null(call.root),
                           "to",        number_or_null(call.to),
                           "from",      number_or_null(call.from),
                           "file",      json_string(call.file),
                           "line",      call.line});
}

/// What may be long comes last, so that a file that is cut short still says whose it is.
[[gnu::cold]] inline std::string dump_text(const Rank& rank) {
  std::string calls;
  for (const RecordedCall& call : rank.recorder.last()) {
    calls += concat(calls.empty() ? "" : ",", "\n  ", to_json(call));
  }
  std::string transfers;
  rank.recorder.for_each_peer([&](std::size_t peer, std::uint64_t sends, std::uint64_t receives) {
    transfers += concat(transfers.empty() ? "" : ",", "\n  ",
                        json_object(" ", {"peer", peer, "sends", sends, "receives", receives}));
  });
  const Fault cause = rank.failure();
  const bool is_unfinished = process::streams().may_be_running(rank);
  return json_object("\n ", {"format",       json_string("nccl_cpp.calls"),
                             "version",      1,
                             "communicator", json_string(hex_id(rank.error_state->name)),
                             "rank",         rank.rank,
                             "size",         rank.size,
                             "world",        json_string(hex_id(rank.identity.world)),
                             "world_rank",   rank.identity.world_rank,
                             "world_size",   number_or_null(world_size_of(rank)),
                             "host",         json_string(host_name()),
                             "pid",          getpid(),
                             "device",       rank.device,
                             "name",         json_string(rank.identity.name),
                             "label",        json_string(rank.identity.label),
                             "time",         unix_time_of(rank.error_state->time()),
                             "origin",       number_or_null(rank.error_state->origin()),
                             "kind",         json_string(kind_name(cause)),
                             "nccl_result",  static_cast<int>(cause.nccl),
                             "unfinished",   is_unfinished ? "true" : "false",
                             "collectives",  rank.recorder.collectives(),
                             "error",        json_string(cause.text),
                             "transfers",    "[" + transfers + "]",
                             "calls",        "[" + calls + "]"});
}

[[gnu::cold]] inline void write_dump(const Rank& rank) {
  const std::string json = dump_text(rank);
  const std::string path = concat(rank.dump.folder, "/nccl_cpp-", hex_id(rank.error_state->name),
                                  "-rank", rank.rank, ".json");
  const std::string draft = path + ".part";  // The process may be killed at any moment.
  prepare_dump_folder(rank.dump.folder);
  std::FILE* file = std::fopen(draft.c_str(), "we");
  const bool is_written = file != nullptr && std::fprintf(file, "%s\n", json.c_str()) > 0;
  if (file == nullptr || std::fclose(file) != 0 || !is_written ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    std::fprintf(stderr, "nccl_cpp: cannot write %s: %s\n", path.c_str(), std::strerror(errno));
  }
}

/// Returns once a failed rank has its file, if one is wanted.
inline void dump_if_failed(Rank& rank) noexcept {
  if (!rank.has_failed() || rank.dump.folder.empty()) return;
  ignore_errors([&] { std::call_once(rank.dump.is_written, [&] { write_dump(rank); }); });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
