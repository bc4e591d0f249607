// This file is built once on each `nccl.h`. LIBRARY is the name of what it then defines.

#include "library.hpp"

#include <cstring>
#include <nccl_cpp.hpp>

namespace nc = nccl_cpp;

namespace {

int header_minor() {
  // Reading through an address finds the object that the linker has kept, not a folded constant.
  const nc::Version* volatile version = &nc::header_version;
  return version->minor;
}

int loaded_minor() { return nc::library_version().minor; }

#if NCCL_CPP_HAS_ENCRYPTION
void encrypt_sockets(const char* key) { nc::enable_encryption(key); }
#else
constexpr void (*encrypt_sockets)(const char*) = nullptr;
#endif

void make_mistake() { static_cast<void>(nc::Span<int>().subspan(0, 1)); }

bool catches(void (*action)()) {
  try {
    action();
  } catch (const nc::Error& error) {
    return dynamic_cast<const nc::InvalidArgument*>(&error) != nullptr &&
           std::strstr(error.what(), "subspan") != nullptr;
  }
  return false;
}

}  // namespace

const Library LIBRARY{header_minor, loaded_minor, encrypt_sockets, make_mistake, catches};
