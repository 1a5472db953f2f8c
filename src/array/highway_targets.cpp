// For a portable wheel alone: the two functions that hostlink needs of Highway's library, whose
// build on conda-forge asks for a newer libgcc than manylinux_2_28 allows.
#include <hwy/targets.h>

#include <cstdint>

namespace hwy {

// NOLINTNEXTLINE(readability-identifier-naming)
std::int64_t SupportedTargets() {
  std::int64_t targets = HWY_STATIC_TARGET;
  if (__builtin_cpu_supports("x86-64-v3")) targets |= HWY_AVX2;
  if (__builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
  GetChosenTarget().Update(targets);
  return targets;
}

// NOLINTNEXTLINE(readability-identifier-naming)
ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
