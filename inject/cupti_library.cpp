#include "cupti_library.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace hostlink::inject {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

/// Each ends in a slash, but for the first, which stands for the system's own search.
std::vector<std::string> likely_folders() {
  std::vector<std::string> folders{""};
  for (const std::string& toolkit :
       {variable("CUDA_HOME"), variable("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (toolkit.empty()) continue;
    for (const char* inner : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"})
      folders.push_back(toolkit + inner);
  }
  // NVIDIA's Python packages, beside this one.
  if (Dl_info own{}; dladdr(reinterpret_cast<void*>(&load_cupti), &own) != 0) {
    const std::string path = own.dli_fname;
    for (const char* package : {"/../../nvidia/cu13/lib/", "/../../nvidia/cuda_cupti/lib/"}) {
      folders.push_back(path.substr(0, path.rfind('/')) + package);
    }
  }
  return folders;
}

void* open_cupti() {
  if (const std::string chosen = variable("HOSTLINK_CUPTI"); !chosen.empty()) {
    if (void* library = dlopen(chosen.c_str(), RTLD_NOW)) return library;
    throw std::runtime_error(std::string("CUPTI cannot be loaded from HOSTLINK_CUPTI: ") +
                             dlerror());  // NOLINT(concurrency-mt-unsafe): it is the thread's own.
  }
  constexpr std::array names{"libcupti.so.13", "libcupti.so.12"};
  // The program's own comes first, since a process can use only one.
  for (const char* name : names) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return library;
  }
  for (const std::string& folder : likely_folders()) {
    for (const char* name : names) {
      if (void* library = dlopen((folder + name).c_str(), RTLD_NOW)) return library;
    }
  }
  throw std::runtime_error(
      "CUPTI was not found. Install the CUDA toolkit or pip's nvidia-cuda-cupti, or set "
      "HOSTLINK_CUPTI to the path of libcupti.so.");
}

}  // namespace

cupti_library load_cupti() {
  void* library = open_cupti();
  const auto find = [&](const char* name) {
    if (void* address = dlsym(library, name)) return address;
    throw std::runtime_error(std::string("This CUPTI lacks ") + name +
                             ". Set HOSTLINK_CUPTI to the path of one from CUDA 12.4 or later.");
  };
  cupti_library cupti;
#define HOSTLINK_LOAD(name) cupti.name = reinterpret_cast<decltype(cupti.name)>(find(#name));
  HOSTLINK_CUPTI_FUNCTIONS(HOSTLINK_LOAD)
#undef HOSTLINK_LOAD
  return cupti;
}

}  // namespace hostlink::inject
