// usage: two_headers OLDER_MINOR NEWER_MINOR
// A program that links two libraries, each built on its own `nccl.h`, and the newer NCCL.

#include <nccl.h>

#include <cstdio>
#include <string>

#include "library.hpp"

namespace {

std::string key_in_nccl;
int failures = 0;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "false: %s\n", what);
  ++failures;
}

}  // namespace

// The program's definition comes before NCCL's, and so sees what reaches NCCL.
extern "C" ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config) {
  key_in_nccl = config->psk;
  return ncclSuccess;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const int older_minor = std::stoi(argv[1]);
  const int newer_minor = std::stoi(argv[2]);
  // The older library goes first, so its backend is there to be mistaken for the other's.
  expect(older.loaded_minor() == newer_minor, "the older library finds NCCL");
  expect(newer.loaded_minor() == newer_minor, "the newer library finds NCCL");
  expect(older.header_minor() == older_minor, "the older library has its own header_version");
  expect(newer.header_minor() == newer_minor, "the newer library has its own header_version");

  const std::string key(32, 'k');
  newer.encrypt(key.c_str());
  expect(key_in_nccl == key, "enable_encryption reaches NCCL");

  expect(older.catches(newer.make_mistake), "the older library catches the newer one's Error");
  expect(newer.catches(older.make_mistake), "the newer library catches the older one's Error");
  return failures == 0 ? 0 : 1;
}
