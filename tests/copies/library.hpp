#pragma once

/// What a library that is built on one `nccl.h` offers to a program.
struct Library {
  int (*header_minor)();
  int (*loaded_minor)();
  void (*encrypt)(const char* key);  ///< Null if its header has no encryption.
  void (*make_mistake)();
  bool (*catches)(void (*action)());
};

[[gnu::visibility("default")]] extern const Library older;
[[gnu::visibility("default")]] extern const Library newer;
