// The test program stands in for a profiler, through NVTX's static injection.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <string>
#include <thread>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

/// Where this thread's ranges are noted, as "(name" and ")".
thread_local std::string* noted_ranges = nullptr;

int note_push(const char* name) {
  if (noted_ranges != nullptr) noted_ranges->append("(").append(name);
  return 0;
}

int note_pop() {
  if (noted_ranges != nullptr) noted_ranges->append(")");
  return 0;
}

int inject_profiler(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(note_push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(note_pop);
  return 1;
}

TEST(profiler, sees_a_range_around_each_public_transfer) {
  const scratch_folder folder;
  const std::filesystem::path path = folder.path() / "saved";
  std::vector<int> values(2);
  const array_ref host(values.data(), {2});
  const device_array device = to_device(host);
  const std::vector<std::pair<std::string, std::function<void()>>> calls{
      {"copy", [&] { copy(device, host); }},
      {"copy", [&] { copy(device.data(), host.data(), 4); }},
      {"copy_async", [&] { copy_async(device, host).wait(); }},
      {"copy_rows", [&] { copy_rows(device, host); }},
      {"copy_rows_async", [&] { copy_rows_async(device, host).wait(); }},
      {"gather", [&] { std::ignore = gather(device, host); }},
      {"to_device", [&] { std::ignore = to_device(host); }},
      {"to_host", [&] { std::ignore = to_host(device); }},
      {"save", [&] { save(path, {{"a", device}}); }},
      {"load", [&] { std::ignore = load(path); }},
      {"load", [&] { load({{"a", device}}, path); }},
      {"save_array", [&] { save_array(path, device); }},
      {"load", [&] { std::ignore = load_array(path); }},
      {"read_bytes", [&] { read_bytes(device, path); }},
      {"write_bytes", [&] { write_bytes(path, device); }},
      {"prefetch_to", [&] { prefetch_to(location::host(), host); }},
      {"pipeline", [&] { pipeline().run([](chunk, const array_ref&) {}, in(host)); }}};
  for (const auto& [name, call] : calls) {
    std::string noted;
    noted_ranges = &noted;
    call();
    noted_ranges = nullptr;
    EXPECT_EQ(noted.substr(0, noted.find_first_of("()", 1)), "(hostlink " + name);
    EXPECT_EQ(std::ranges::count(noted, '('), std::ranges::count(noted, ')')) << noted;
  }
}

// Under ThreadSanitizer, this also finds a race on the table that NVTX fills at its first call.
TEST(profiler, sees_the_first_call_of_every_thread) {
  std::array<std::string, 4> noted;
  std::vector<std::jthread> threads;
  threads.reserve(noted.size());
  for (std::string& each : noted) {
    threads.emplace_back([&each] {
      int value = 0;
      noted_ranges = &each;
      std::ignore = to_device(array_ref(&value, {1}));
    });
  }
  threads.clear();
  for (const std::string& each : noted)
    EXPECT_TRUE(each.starts_with("(hostlink to_device")) << each;
}

}  // namespace
}  // namespace hostlink::test

// NOLINTNEXTLINE(misc-use-internal-linkage): NVTX looks for this name.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = hostlink::test::inject_profiler;
