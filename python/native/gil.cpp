#include "gil.hpp"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "resize_guard.hpp"

namespace hostlink::python {
namespace {

struct released_references {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  std::atomic<bool> any{false};
};

/// Never destroyed, so that the interpreter's shutdown frees no array under a worker.
released_references& released() {
  static auto* const instance = new released_references;
  return *instance;
}

/// Calls a function of Python's C interface that may take the GIL. An interpreter that is shutting
/// down ends a daemon thread there by unwinding it, which would drop references without the GIL.
/// The thread stays here instead, as from Python 3.14 on it does anyway.
template <class Call>
auto staying_at_exit(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

void check_signals() {
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace

detail::memory_owner owner_of(nb::object kept) {
  return detail::on_release([object = kept.release().ptr()] {
    const std::lock_guard lock(released().mutex);
    released().objects.push_back(object);
    released().any = true;
  });
}

// Dropping one runs any Python code, which may come here again.
void drop_released() {
  while (released().any.load()) {
    std::unique_lock lock(released().mutex);
    PyObject* object = released().objects.back();
    released().objects.pop_back();
    released().any = !released().objects.empty();
    lock.unlock();
    staying_at_exit([&] { Py_DecRef(object); });
  }
}

released_gil::released_gil(nb::handle kept, bool* begun)
    : kept_(kept),
      begun_(begun),
      call_(std::in_place, kept.is_valid() ? owner_of(nb::borrow(kept)) : nullptr),
      checks_(check_signals),
      thread_(PyEval_SaveThread()) {}

released_gil::~released_gil() {
  if (begun_ != nullptr && call_) *begun_ = call_->begun();
  const bool left_in_flight = call_ && call_->kept().use_count() > 1;
  call_.reset();
  staying_at_exit([&] { PyEval_RestoreThread(thread_); });
  const detail::check_scope none;
  try {
    if (left_in_flight) guard_storages_in(kept_);
  } catch (nb::python_error& failure) {
    failure.discard_as_unraisable(kept_);
  }
  drop_released();
}

void with_gil(const std::function<void()>& action) {
  const PyGILState_STATE state = staying_at_exit(PyGILState_Ensure);
  std::exception_ptr failure;
  try {
    const detail::check_scope none;
    action();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  PyGILState_Release(state);
  if (failure) throw detail::interrupted{failure};
}

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  PyObject* result =
      staying_at_exit([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

progress_function reporting_to(nb::handle progress) {
  if (progress.is_none()) return nullptr;
  return [progress](std::size_t done, std::size_t total) {
    with_gil([&] { call_python(progress, nb::make_tuple(done, total)); });
  };
}

}  // namespace hostlink::python
