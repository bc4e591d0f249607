#pragma once

#include <dlfcn.h>

#include <stdexcept>

/// A library that is loaded with `dlopen` for as long as this object lives.
class Plugin {
 public:
  explicit Plugin(const char* path, int scope = RTLD_LOCAL)
      : handle_(dlopen(path, RTLD_NOW | scope)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() { dlclose(handle_); }

  template <class Function>
  Function* find(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
};
