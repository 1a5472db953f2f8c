// Reaches fake_cuda.cpp, whose path is its argument, in each way that programs reach the driver.
// A second argument is the version of the reset to ask for.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <string>

namespace {

using upload_function = int (*)(std::uintptr_t, std::uintptr_t, std::size_t, std::uintptr_t);
using find_function = int (*)(const char*, void*, int, std::uint64_t, int*);

}  // namespace

int main(int argc, char** argv) {
  constexpr std::size_t large = 100'000'000;
  void* driver = dlopen(argv[1], RTLD_NOW);
  auto find = reinterpret_cast<find_function>(dlsym(driver, "cuGetProcAddress_v2"));
  find("cuGetProcAddress", static_cast<void*>(&find), 13'000, 0, nullptr);
  const auto found = [&](int version, std::uint64_t flags) {
    upload_function function = nullptr;
    find("cuMemcpyHtoDAsync", static_cast<void*>(&function), version, flags, nullptr);
    return function;
  };
  const upload_function upload = found(3020, 0);
  upload(3, 1, large, 0);
  upload(3, 1, large, 77);
  upload(3, 1, 1000, 0);
  upload(3, 2, large, 0);
  upload(3, 1, large + 1, 0);
  found(7000, 2)(3, 1, large, 0);
  found(7000, 2)(3, 1, 1000, 0);
  found(99'000, 0)(3, 1, large, 0);
  reinterpret_cast<upload_function>(dlsym(driver, "cuMemcpyHtoDAsync_v2"))(3, 1, large, 0);
  // The next after this program is the preloaded library, unless dlsym mistakes its caller.
  reinterpret_cast<upload_function>(dlsym(RTLD_NEXT, "cuMemcpyHtoDAsync_v2"))(3, 1, large, 0);
  void* reset = dlsym(driver, "cuDevicePrimaryCtxReset_v2");
  if (argc > 2) {
    find("cuDevicePrimaryCtxReset", static_cast<void*>(&reset), std::stoi(argv[2]), 0, nullptr);
  }
  reinterpret_cast<int (*)(int)>(reset)(0);
  upload(3, 1, large, 0);
  std::printf("%s\n", dlsym(driver, "cuMemcpy") == nullptr ? "absent" : "invented");
}
