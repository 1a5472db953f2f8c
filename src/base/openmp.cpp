#include "base/openmp.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

namespace hostlink::detail {
namespace {

/// Asking some runtimes for their places starts them, so none is asked without cause.
bool binding_is_asked_for() {
  return std::ranges::any_of(
      std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
      // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here sets any.
      [](const char* name) { return std::getenv(name) != nullptr; });
}

/// Wheels bring their own runtimes, under names such as libgomp-a34b3233.so.1.
std::vector<std::string> loaded_runtimes() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, std::size_t, void* found) {
    const std::string name = std::filesystem::path(library->dlpi_name).filename();
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

std::vector<cpu_set_t> places_of(const std::string& runtime) {
  void* library = dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return {};
  auto* count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  auto* size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  auto* list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  std::vector<cpu_set_t> places(count != nullptr && size != nullptr && list != nullptr ? count()
                                                                                       : 0);
  for (int index = 0; index < std::ssize(places); ++index) {
    std::vector<int> cpus(size(index));
    list(index, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &places[index]);
  }
  dlclose(library);
  return places;
}

}  // namespace

cpu_set_t before_openmp_binding(const cpu_set_t& main_thread) {
  if (!binding_is_asked_for()) return main_thread;
  // Each new thread asks, and should not have to wait for the dynamic loader's lock.
  static std::mutex mutex;
  static cpu_set_t known_for{};
  static cpu_set_t all{};
  const std::lock_guard lock(mutex);
  if (CPU_EQUAL(&known_for, &main_thread)) return all;
  all = known_for = main_thread;
  for (const std::string& runtime : loaded_runtimes()) {
    const std::vector<cpu_set_t> places = places_of(runtime);
    if (places.empty() || !CPU_EQUAL(places.data(), &main_thread)) continue;
    for (const cpu_set_t& each : places) CPU_OR(&all, &all, &each);
  }
  return all;
}

}  // namespace hostlink::detail
