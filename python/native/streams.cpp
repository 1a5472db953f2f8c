#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <hostlink/device.hpp>
#include <hostlink/error.hpp>

#include <chrono>
#include <thread>

#include "bindings.hpp"
#include "driver/emulated/emulated_driver.hpp"

namespace hostlink::python {
namespace {

using detail::driver;

/// The driver follows a handle as a pointer, so a number that points nowhere would crash it.
void check_handle(std::uintptr_t handle) {
  const std::uintptr_t page = handle - (handle % getpagesize());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (emulated() || msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) == 0) return;
  throw error(errc::invalid_argument, fmt::format("{} is not the handle of a stream.", handle));
}

int stream_device(std::uintptr_t handle) {
  check_handle(handle);
  try {
    return driver::get().stream_device(stream_of(0, handle).get());
  } catch (const error& failure) {
    if (failure.code() != errc::cuda) throw;
    throw error(errc::invalid_argument,
                fmt::format("{} is not the handle of a stream. {}", handle, failure.what()));
  }
}

std::uintptr_t create_stream(int device) {
  return detail::address_of(without_gil([&] { return driver::get().create_stream(device, 0); }));
}

void wait_stream(int device, std::uintptr_t handle, int first_device, std::uintptr_t first) {
  without_gil([&] { stream_of(device, handle).wait(stream_of(first_device, first)); });
}

void synchronize(int device) {
  without_gil([&] { driver::get().wait_for_device(device); });
}

void occupy_emulated(int device, std::uintptr_t handle, double seconds) {
  auto& gpu = dynamic_cast<detail::emulated_driver&>(driver::get());
  gpu.launch(gpu.bind(stream_of(device, handle)),
             [=] { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); });
}

void copy_emulated(int device, std::uintptr_t handle, std::uintptr_t dst, std::uintptr_t src,
                   std::size_t bytes) {
  auto& gpu = dynamic_cast<detail::emulated_driver&>(driver::get());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto pointer = [](std::uintptr_t address) { return reinterpret_cast<void*>(address); };
  gpu.copy(gpu.bind(stream_of(device, handle)), pointer(dst), pointer(src), bytes);
}

void disturb_emulated(double rate, double repeat_rate, int max_delay_us, unsigned seed) {
  dynamic_cast<detail::emulated_driver&>(driver::get())
      .emulate({.max_delay = std::chrono::microseconds(max_delay_us),
                .refusal_rate = rate,
                .repeat_rate = repeat_rate,
                .seed = seed});
}

}  // namespace

void bind_streams(nb::module_& module) {
  module.def(
      "choose_device",
      [](std::optional<int> device) { return driver::get().choose_device(device); },
      nb::arg("device").none());
  module.def("stream_device", stream_device);
  module.def("create_stream", create_stream);
  module.def("wait_stream", wait_stream);
  module.def("synchronize", synchronize);
  module.def("occupy_emulated", occupy_emulated);
  module.def("copy_emulated", copy_emulated);
  module.def("disturb_emulated", disturb_emulated);
}

}  // namespace hostlink::python
