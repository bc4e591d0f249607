#pragma once

#include <stdexcept>
#include <string>

inline void check(bool holds, const char* text, const char* file, int line) {
  if (!holds) throw std::logic_error(file + (':' + std::to_string(line)) + ": false: " + text);
}

/// Throws if the condition is false, so it works on the thread of a rank too.
#define CHECK(...) check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

#define CHECK_THROWS(Exception, ...)                                       \
  do {                                                                     \
    bool thrown = false;                                                   \
    try {                                                                  \
      static_cast<void>(__VA_ARGS__);                                      \
    } catch (const Exception&) {                                           \
      thrown = true;                                                       \
    }                                                                      \
    check(thrown, #__VA_ARGS__ " throws " #Exception, __FILE__, __LINE__); \
  } while (false)
