// Crossing between Python and the library: the GIL, Ctrl-C, exit, and references that C++ holds.
#pragma once

#include <nanobind/nanobind.h>

#include <hostlink/file.hpp>

#include <functional>
#include <optional>
#include <utility>

#include "base/waiting.hpp"
#include "memory/in_flight.hpp"

namespace hostlink::python {

namespace nb = nanobind;

/// Holds a reference that any thread may let go of. It is dropped by `drop_released`.
detail::memory_owner owner_of(nb::object kept);

/// Drops the references that C++ has let go of.
void drop_released();

/// Releases the GIL for its lifetime, during which this thread's waits let Ctrl-C in, and its
/// transfers hold `kept`.
class released_gil {
 public:
  explicit released_gil(nb::handle kept, bool* begun = nullptr);
  released_gil(const released_gil&) = delete;
  released_gil& operator=(const released_gil&) = delete;
  ~released_gil();

 private:
  nb::handle kept_;
  bool* begun_;  // Hears whether any transfer has begun to write.
  std::optional<detail::call_scope> call_;
  detail::check_scope checks_;
  PyThreadState* thread_;
};

/// Runs `action`, which may block and touches no Python object, and returns its result. Ctrl-C may
/// end it, so `kept` must keep the memory of its transfers alive.
template <class Action>
auto without_gil(const Action& action, nb::handle kept = {}, bool* begun = nullptr) {
  const released_gil released(kept, begun);
  return action();
}

/// A value whose destructor may wait for the device, or for another thread.
template <class Value>
class dropped_without_gil {
 public:
  explicit dropped_without_gil(Value value) : value_(std::move(value)) {}
  dropped_without_gil(const dropped_without_gil&) = delete;
  dropped_without_gil& operator=(const dropped_without_gil&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the library's destructors never throw.
  ~dropped_without_gil() {
    without_gil([&] { const Value dropped = std::move(value_); });
  }

  const Value& operator*() const { return value_; }
  const Value* operator->() const { return &value_; }

 private:
  Value value_;
};

/// Calls back into Python from inside `without_gil`. An exception ends the call at once.
void with_gil(const std::function<void()>& action);

/// Calls Python code in a way that is safe when the interpreter shuts down meanwhile.
nb::object call_python(nb::handle function, const nb::tuple& arguments);

/// Null if `progress` is None. The handle must outlive the result.
progress_function reporting_to(nb::handle progress);

}  // namespace hostlink::python
