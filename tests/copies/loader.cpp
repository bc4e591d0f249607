// usage: loader local|global|unload PLUGIN...
// A program that knows nothing of nccl_cpp, and has each plugin work in turn. With `local` and
// `global`, which are the scopes of dlopen, the earlier plugins stay open meanwhile.

#include <chrono>
#include <cstdio>
#include <cstring>
#include <list>
#include <thread>

#include "plugin.hpp"

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const int scope = std::strcmp(argv[1], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;
  std::list<Plugin> plugins;
  for (int i = 2; i < argc; ++i) {
    const Plugin& plugin = plugins.emplace_back(argv[i], scope);
    bool right = false;
    // A thread-local object keeps its library loaded until its thread ends, so this thread ends.
    std::thread([&] { right = plugin.find<bool()>("work")(); }).join();
    std::fprintf(stderr, "%s: %s\n", argv[i], right ? "right" : "wrong");
    if (!right) return 1;
    if (std::strcmp(argv[1], "unload") == 0) {
      plugins.clear();
      // A thread that the plugin has left behind needs time to wake up in code that is gone.
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
    }
  }
}
