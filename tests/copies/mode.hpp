#pragma once

/// One rank's communicator, stream and buffer.
struct Rank;

/// What a file offers that is compiled header-only, or for separate compilation.
struct Mode {
  const char* name;
  /// Runs `body` on two ranks that each start with 1, and returns what rank 0 then has.
  int (*run)(void (*body)(Rank&));
  /// Runs `body` inside a `Group`, which it then cancels or launches.
  void (*in_group)(bool cancel, void (*body)(Rank&), Rank& rank);
  void (*sum)(Rank& rank);
};

extern "C" const Mode header_only;
extern "C" const Mode separate;
