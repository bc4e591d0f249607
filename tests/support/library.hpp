#pragma once

#include "support/harness.hpp"

/// Calls into nccl_cpp, as compiled into one shared library or program.
struct Library {
  void (*in_group)(bool cancel, const std::function<void()>& body);
  void (*sum)(const Comm& comm, Buffer<int>& data, const Stream& stream);
};

/// Static, so that each file that calls it gets functions of its own.
static Library library_functions() {
  return {[](bool cancel, const std::function<void()>& body) {
            Group group;
            body();
            if (cancel) group.cancel();
          },
          [](const Comm& comm, Buffer<int>& data, const Stream& stream) {
            nc::all_reduce(comm, data, nc::sum, stream);
          }};
}

extern "C" {
[[gnu::visibility("default")]] extern const Library linked_library;
[[gnu::visibility("default")]] extern const Library loaded_library;
}
