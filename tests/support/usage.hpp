#pragma once

#include <malloc.h>

#include <chrono>
#include <filesystem>
#include <iterator>
#include <thread>

/// What this process has of the things that a leak would use up.
struct Usage {
  long threads;
  long descriptors;
  long heap_kib;

  /// After threads that are on their way out have gone.
  static Usage settled() {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    const auto count = [](const char* folder) {
      return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    return {count("/proc/self/task"), count("/proc/self/fd"),
            static_cast<long>((mallinfo2().uordblks + mallinfo2().hblkhd) / 1024)};
  }
};
