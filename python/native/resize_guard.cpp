#include "resize_guard.hpp"

#include "bindings.hpp"

namespace hostlink::python {
namespace {

/// Set once PyTorch's arrays are met, and never released.
struct storage_guard {
  nb::handle storage_type;
  nb::handle bind;
  nb::handle methods;
};

storage_guard& the_guard() {
  static storage_guard instance;
  return instance;
}

void guard_storage(nb::handle storage) {
  const nb::weakref weak(storage);  // A strong reference would keep the storage in a cycle.
  for (const auto [name, method] : nb::borrow<nb::dict>(the_guard().methods)) {
    nb::setattr(storage, name, the_guard().bind(method, weak));
  }
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): a call's arguments nest two deep.
void guard_storages_in(nb::handle kept) {
  if (!the_guard().storage_type.is_valid()) return;
  if (kept.type().is(the_guard().storage_type)) {
    guard_storage(kept);
  } else if (nb::isinstance<view>(kept)) {
    guard_storages_in(nb::cast<const view&>(kept).owner);
  } else if (nb::isinstance<nb::dict>(kept)) {
    for (const auto [name, each] : nb::borrow<nb::dict>(kept)) guard_storages_in(each);
  } else if (nb::isinstance<nb::list>(kept) || nb::isinstance<nb::tuple>(kept)) {
    for (const nb::handle each : kept) guard_storages_in(each);
  }
}

void bind_resize_guard(nb::module_& module) {
  module.def("guard_storages", [](nb::object storage_type, nb::dict methods) {
    nb::object bind = nb::module_::import_("functools").attr("partial");
    the_guard() = {storage_type.release(), bind.release(), methods.release()};
  });
  module.def("wait_for_copies", [](std::uintptr_t address, std::size_t bytes) {
    without_gil([&] { detail::wait_for_copies({address, address + bytes}); });
  });
}

}  // namespace hostlink::python
