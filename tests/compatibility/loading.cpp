// A program that is not linked with NCCL, and loads the one that its argument names.

#include <cstdio>
#include <exception>
#include <nccl_cpp/dynamic.hpp>

#include "check.hpp"

namespace nc = nccl_cpp;

int main(int argc, char** argv) try {
  CHECK(argc == 2);
  CHECK_THROWS(nc::Error, nc::Dynamic::load("/no/such/libnccl.so.2"));
  nc::Dynamic::load(argv[1]);
  nc::Dynamic::load();
  CHECK(nc::Dynamic::available());
  CHECK(nc::library_version<nc::Dynamic>() == nc::header_version);
  CHECK(nc::library_path<nc::Dynamic>().find("libnccl") != std::string::npos);
  CHECK(nc::supports<nc::Dynamic>(nc::Feature::groups));
  std::puts("loaded NCCL");
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
