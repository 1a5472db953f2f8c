// An allocator of the emulated device's memory for PyTorch, whose storages can then be resized and
// freed as those of a GPU are. `torch.UntypedStorage` takes the address of a `c10::Allocator`, and
// the types here have that interface's layout, so that the module needs no PyTorch to build.
#include <atomic>
#include <cstring>
#include <map>
#include <memory>

#include "bindings.hpp"
#include "memory/array_memory.hpp"
#include "memory/stable_range.hpp"

namespace hostlink::python {
namespace {

using context_deleter = void (*)(void*);

/// `c10::DataPtr`, on the device "cpu".
struct data_pointer {
  void* data;
  std::unique_ptr<void, context_deleter> context;
  std::int8_t device_type = 0;
  std::int8_t device_index = -1;
};

/// The order of the virtual functions is that of `c10::Allocator`.
class emulated_allocator {
 public:
  explicit emulated_allocator(int device) : device_(device) {}
  emulated_allocator(const emulated_allocator&) = delete;
  emulated_allocator& operator=(const emulated_allocator&) = delete;
  virtual ~emulated_allocator() = default;

  virtual data_pointer allocate(std::size_t bytes) {
    using owner = std::shared_ptr<std::byte>;
    auto* memory = bytes > 0 ? new owner(new_memory(bytes)) : nullptr;
    return {memory != nullptr ? memory->get() : nullptr,
            {memory, [](void* held) { delete static_cast<owner*>(held); }}};
  }
  [[nodiscard]] virtual bool is_simple_data_ptr(const data_pointer& /*pointer*/) const {
    return false;
  }
  [[nodiscard]] virtual context_deleter raw_deleter() const { return nullptr; }
  virtual void copy_data(void* dst, const void* src, std::size_t bytes) const {
    std::memcpy(dst, src, bytes);
  }

  void make_stable(bool stable) { stable_ = stable; }

 private:
  [[nodiscard]] std::shared_ptr<std::byte> new_memory(std::size_t bytes) const {
    if (!stable_) return detail::new_device_array(device_, bytes);
    const auto range = detail::stable_range::make(device_, bytes);
    return {range, range->data()};
  }

  int device_;
  std::atomic<bool> stable_{false};
};

emulated_allocator& allocator_of(int device) {
  static auto* const by_device = new std::map<int, emulated_allocator>;  // Storages outlive exit.
  return by_device->try_emplace(device, device).first->second;
}

}  // namespace

void bind_emulated_allocator(nb::module_& module) {
  module.def("emulated_allocator",
             [](int device) { return detail::address_of(&allocator_of(device)); });
  module.def("make_emulated_stable",
             [](int device, bool stable) { allocator_of(device).make_stable(stable); });
}

}  // namespace hostlink::python
