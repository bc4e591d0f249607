// usage: probe [PATH...]     Loads each path in turn, then prints what the backend says about its
// NCCL. With "preload:PATH" it opens that library itself first, as a framework would.

#include <dlfcn.h>

#include <cstdio>
#include <nccl_cpp/dynamic.hpp>
#include <string>

namespace nc = nccl_cpp;
using Backend = nc::PROBE_BACKEND;

namespace {

template <class Action>
void report(const char* name, const Action& action) {
  try {
    action();
  } catch (const nc::Unsupported& error) {
    std::printf("%s: Unsupported: %s\n", name, error.what());
  } catch (const nc::Error& error) {
    std::printf("%s: Error: %s\n", name, error.what());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) {
    const std::string path = argv[i];
    if (path.rfind("preload:", 0) == 0) {
      if (dlopen(path.c_str() + 8, RTLD_NOW | RTLD_LOCAL) == nullptr) return 1;
    } else {
      report("load", [&] { nc::Dynamic::load(path); });
    }
  }
  std::printf("available: %d\n", static_cast<int>(nc::Dynamic::available()));
  report("library", [] {
    const auto has = [](nc::Feature f) { return static_cast<int>(nc::supports<Backend>(f)); };
    std::printf("library: %s %s\n", to_string(nc::library_version<Backend>()).c_str(),
                nc::library_path<Backend>().c_str());
    std::printf("send_recv %d, avg %d, fp8 %d, native_gather %d\n", has(nc::Feature::send_recv),
                has(nc::Feature::avg), has(nc::Feature::fp8), has(nc::Feature::native_gather));
    nc::Group<Backend>().end();
  });
  report("option", [] {
    nc::Options options;
    options.comm_name = "mine";
    nc::Communicator<Backend>::for_devices({0}, options);
  });
} catch (...) {
  return 1;
}
