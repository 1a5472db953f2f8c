#include "memory/advice.hpp"

#include "array/overlap.hpp"
#include "base/mappings.hpp"
#include "base/refuse.hpp"
#include "driver/driver.hpp"

namespace hostlink {
namespace detail {
namespace {

bool set_advice(memory_range memory, advice what, std::optional<location> where, bool wanted) {
  driver& gpu = driver::get();
  const std::optional<int> named = where ? where->index() : std::nullopt;
  int device = gpu.choose_device(named);
  if (memory.bytes == 0) return false;
  const endpoint end = classify_hinted(memory);
  if (!named && !gpu.current_device() && end.kind == memory_kind::managed) device = end.device;
  if (!takes_hints(device, end.kind)) return false;
  gpu.advise(device, memory, what, where.value_or(location::device(device)), wanted);
  return true;
}

}  // namespace

endpoint classify_hinted(memory_range memory) {
  constexpr std::string_view name = "memory of the hint";
  const address_range range = checked_range(memory.data, memory.bytes, name);
  const endpoint end = classify(memory.data, memory.bytes, name);
  if (end.kind == memory_kind::device) {
    refuse("This is device memory, which never migrates. Hints are for managed memory.");
  }
  if (end.kind == memory_kind::pageable && !describe_mapping(range).readable) {
    refuse("Some of the memory of the hint is not mapped.");
  }
  return end;
}

bool takes_hints(int device, memory_kind kind) {
  const device_traits& traits = driver::get().traits(device);
  if (kind == memory_kind::managed) return traits.paradigm != unified_memory::limited;
  return kind == memory_kind::pageable && uses_all_memory(traits);
}

}  // namespace detail

memory_range::memory_range(const array_ref& array) : data(nullptr), bytes(0) {
  if (array.size() > 0) *this = detail::hull_of(array);
}

bool advise(memory_range memory, advice what, std::optional<location> where) {
  return detail::set_advice(memory, what, where, true);
}

bool remove_advice(memory_range memory, advice what, std::optional<location> where) {
  return detail::set_advice(memory, what, where, false);
}

bool advise(memory_range memory, recipe pattern, std::optional<int> device) {
  detail::driver& gpu = detail::driver::get();
  const int user = gpu.choose_device(device);
  if (memory.bytes == 0) return false;
  const memory_kind kind = detail::classify_hinted(memory).kind;
  if (!detail::takes_hints(user, kind)) return false;

  const bool on_host =
      pattern == recipe::device_writes_host_polls || pattern == recipe::keep_on_host;
  // Read-mostly suits none of them: a write to such a page costs far more than a migration.
  gpu.advise(user, memory, advice::read_mostly, location::host(), false);
  gpu.advise(user, memory, advice::preferred_location, location::host(), on_host);
  gpu.advise(user, memory, advice::accessed_by, location::host(), on_host);
  for (int each = 0; each < gpu.device_count(); ++each) {
    if (!detail::takes_hints(each, kind)) continue;
    gpu.advise(user, memory, advice::accessed_by, location::device(each),
               pattern == recipe::keep_on_host || (pattern != recipe::none && each == user));
  }
  return true;
}

}  // namespace hostlink
