#pragma once

#include <dlfcn.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "nccl_cpp/detail/backend/dynamic.hpp"
#include "nccl_cpp/detail/backend/nccl1_backend.hpp"
#include "nccl_cpp/detail/backend/nccl2_backend.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Binds the `Dynamic` backend to one NCCL, for the rest of the process. A failure binds nothing.
class Loader {
 public:
  explicit Loader(const CudaApi& cuda) noexcept : cuda_(cuda) {}

  NcclBackend& backend() {
    if (backend_ == nullptr) load("");
    return *backend_;
  }

  /// An empty `path` means the default.
  void load(const std::string& path) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::string wanted = trimmed(path);
    std::string origin;
    if (wanted.empty()) {
      if (backend_ != nullptr) return;
      wanted = variable("NCCL_CPP_LIBRARY");
      origin = " from NCCL_CPP_LIBRARY";
    }
    Handle found = handle_ ? nullptr : already_loaded();
    void* present = handle_ ? handle_.get() : found.get();
    if (present == nullptr) return load_anew(wanted, origin);
    // Handles made by one copy crash another, and the first may capture the second's own calls.
    if (!wanted.empty() && open(wanted, RTLD_NOLOAD).get() != present) {
      throw Fault{Fault::Kind::invalid_argument,
                  concat("cannot load ", wanted, origin, ": this process already has the NCCL in ",
                         file_of(present), ", and can use only one")};
    }
    if (found) bind(std::move(found), file_of(present));
  }

 private:
  struct Close {
    void operator()(void* handle) const noexcept { dlclose(handle); }
  };
  using Handle = std::unique_ptr<void, Close>;

  static std::string soname() { return concat("libnccl.so.", header_version.major); }

  static Handle open(const std::string& file, int flags = 0) {
    return Handle(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags));
  }

  /// The file that has the NCCL found from `scope`; empty if there is none.
  static std::string file_of(void* scope) {
    Dl_info file{};
    void* function = dlsym(scope, "ncclGetErrorString");
    return function != nullptr && dladdr(function, &file) != 0 ? file.dli_fname : "";
  }

  /// Finds an NCCL that is loaded already: by its usual name, which finds a private copy too, or
  /// else as part of a global library or of the program.
  static Handle already_loaded() {
    if (Handle named = open(soname(), RTLD_NOLOAD)) return named;
    const std::string file = file_of(RTLD_DEFAULT);
    if (file.empty()) return nullptr;
    Handle library = open(file, RTLD_NOLOAD);
    return library ? std::move(library) : Handle(dlopen(nullptr, RTLD_NOW));
  }

  void load_anew(const std::string& wanted, const std::string& origin) {
    const std::string file = wanted.empty() ? soname() : wanted;
    if (Handle handle = open(file)) return bind(std::move(handle), file);
    const std::string reason = dlerror();
    if (!wanted.empty()) {
      throw Fault{Fault::Kind::error, concat("cannot load ", wanted, origin, ": ", reason)};
    }
    throw Fault{
        Fault::Kind::error,
        concat("cannot load NCCL. Tried:\n  a copy already in this process: there is none\n  ",
               soname(), " on the loader's search path: ", reason,
               "\nSet NCCL_CPP_LIBRARY to the library's path, or call Dynamic::load(path)")};
  }

  void bind(Handle handle, const std::string& file) {
    NcclApi api;
    const char* missing = nullptr;
#define NCCL_CPP_DETAIL_BIND(name, ...) \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(handle.get(), #name));
#define NCCL_CPP_DETAIL_CHECK(name, ...) \
  if (api.name == nullptr) missing = #name;
    NCCL_CPP_DETAIL_CORE(NCCL_CPP_DETAIL_BIND)
    NCCL_CPP_DETAIL_OPTIONAL(NCCL_CPP_DETAIL_BIND)
    NCCL_CPP_DETAIL_CORE(NCCL_CPP_DETAIL_CHECK)
#undef NCCL_CPP_DETAIL_BIND
#undef NCCL_CPP_DETAIL_CHECK
    // Another major release lacks functions too, and deserves its own message.
    if (api.ncclGetErrorString != nullptr) static_cast<void>(identify(api));
    if (missing != nullptr) {
      throw Fault{Fault::Kind::error, concat(file, " is not NCCL: it has no ", missing)};
    }
    backend_ = new NcclBackend(api, cuda_);
    handle_ = std::move(handle);
  }

  const CudaApi cuda_;
  std::mutex mutex_;
  Handle handle_;
  std::atomic<NcclBackend*> backend_{nullptr};
};

namespace process {
inline Loader& loader(CudaApi (*cuda)()) {
  return loader_singleton.get<Loader>([&] { return new Loader(cuda()); });
}

}  // namespace process

NCCL_CPP_DETAIL_API Backend& dynamic_backend(CudaApi (*cuda)()) {
  return process::loader(cuda).backend();
}

NCCL_CPP_DETAIL_API void load_nccl(const std::string& path, CudaApi (*cuda)()) {
  process::loader(cuda).load(path);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
