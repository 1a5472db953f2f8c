#include "support/rig.hpp"

#include <dlfcn.h>

#include "support/emulated_rig.hpp"
#include "support/support.hpp"

namespace hostlink::test {

void* driver_symbol(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

bool on_gpu() { return !emulated() && driver_symbol("stand_in_rig") == nullptr; }

rig& rig::get() {
  static rig* const instance = []() -> rig* {
    if (emulated()) return new emulated_rig(emulator());
    return on_gpu() ? make_cuda_rig()
                    : reinterpret_cast<rig* (*)()>(driver_symbol("stand_in_rig"))();
  }();
  return *instance;
}

}  // namespace hostlink::test
