#include <hostlink/device_view.hpp>
#include <hostlink/pin_guard.hpp>

#include "base/mappings.hpp"
#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {
namespace {

struct live_view : host_view {
  live_view() = default;
  live_view(const live_view&) = delete;
  live_view& operator=(const live_view&) = delete;
  // Unpinning would wait too, but a program should not need pinning to be right.
  ~live_view() {
    if (on_device == nullptr) return;
    process::clean_up([&] { driver::get().wait_for_device(device); });
  }

  int device = 0;
  pin_guard guard;
};

void require_trait(bool present, std::string_view trait, int device, std::string_view remedy) {
  if (present) return;
  throw error(errc::unsupported,
              text("Device {} cannot use this memory in place: it lacks the trait {}, and its "
                   "unified memory is {}. {}",
                   device, trait, to_string(driver::get().traits(device).paradigm), remedy));
}

mapping_facts checked_mapping(address_range range, bool writable) {
  const mapping_facts facts = describe_mapping(range);
  if (!facts.readable) {
    refuse(
        text("Some of the {} to view is not mapped, or cannot be read.", size_text(range.size())));
  }
  if (writable && !facts.writable) refuse("The memory is read-only, so view it as const.");
  return facts;
}

}  // namespace

std::shared_ptr<const host_view> view_host(const void* pointer, std::size_t bytes, bool writable,
                                           const view_options& options) {
  driver& gpu = driver::get();
  const int device = gpu.choose_device(options.device);
  if (bytes == 0) return nullptr;
  const address_range range = checked_range(pointer, bytes, "memory to view");
  const memory_kind kind = classify(pointer, bytes, "memory to view").kind;
  if (kind == memory_kind::device) refuse("This is device memory, which needs no view.");

  const device_traits& traits = gpu.traits(device);
  auto view = std::make_shared<live_view>();
  view->device = device;
  view->bytes = bytes;
  void* on_device = const_cast<void*>(pointer);
  if (kind == memory_kind::managed) {
    view->atomics = traits.paradigm != unified_memory::limited;
  } else if (const mapping_facts facts = checked_mapping(range, writable);
             kind == memory_kind::pageable && uses_all_memory(traits)) {
    view->atomics = traits.paradigm == unified_memory::hardware_coherent || !facts.file_backed;
  } else {
    require_trait(traits.host_mapping, "host_mapping", device, "Copy it to the device.");
    if (kind == memory_kind::pageable) {
      require_trait(traits.host_registration, "host_registration", device,
                    "Keep the data in a pinned buffer, or copy it to the device.");
      require_trait(facts.writable || traits.read_only_registration, "read_only_registration",
                    device, "Map it writable and private, or copy it to the device.");
    }
    gpu.with_device(device, [&] { view->guard = pin_guard(pointer, bytes); });
    on_device = gpu.mapped_address(device, pointer);
    view->atomics = traits.host_atomics;
  }
  view->on_device = on_device;
  return view;
}

}  // namespace hostlink::detail
