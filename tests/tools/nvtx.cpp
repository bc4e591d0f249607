// The ranges as a profiler gets them, through NVTX's own hook for a tool in the same program.

#include <nccl_cpp/nvtx.hpp>

#include "support/harness.hpp"

namespace {

std::string seen;

int attach(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  const auto hook = [&](int id, auto* function) {
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  hook(
      NVTX_CBID_CORE_RangePushA,
      +[](const char* text) { return seen += std::string("[") + text, 0; });
  hook(
      NVTX_CBID_CORE_RangePop, +[] { return seen += "]", 0; });
  return 1;
}

}  // namespace

TEST_CASE("NVTX gets a range for each operation, only if asked to") {
  InitializeInjectionNvtx2_fnptr = attach;
  for (const nc::Profiler profiler : {nc::Profiler(), nc::nvtx}) {
    nc::Options options;
    options.profiler = profiler;
    const auto comms = Comm::for_devices({0}, options);
    nc::all_reduce(comms[0], Buffer<double>(3, 0), nc::min, nullptr, {"a.cpp", 1});
  }
  CHECK(seen == "[all_reduce of 3 x double, min (a.cpp:1)]");
}
