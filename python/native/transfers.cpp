// Copies from Python, and the references that keep their arrays alive until they end.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "base/process.hpp"
#include "bindings.hpp"
#include "transfer/dispatch.hpp"
#include "transfer/prefetch.hpp"
#include "transfer/rows.hpp"

namespace hostlink::python {
namespace {

using detail::bound_stream;
using detail::transfer_state;

/// How long a wait goes between looks at Ctrl-C.
constexpr std::chrono::milliseconds signal_period{20};

/// A transfer in flight. Its members are guarded by the GIL.
class flight {
 public:
  flight(std::shared_ptr<transfer_state> state, nb::object kept)
      : state_(std::move(state)), kept_(std::move(kept)) {}

  bool done() {
    return settle([&] { return state_->done(); });
  }

  // An interrupted wait leaves the references in place, since the copy goes on.
  bool wait_for(double seconds) {
    const auto start = detail::clock::now();
    for (std::chrono::duration<double> left(seconds);;) {
      const auto turn =
          std::chrono::ceil<detail::clock::duration>(std::min<decltype(left)>(left, signal_period));
      if (settle([&] { return state_->wait_until(detail::clock::now() + turn); })) return true;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      left = decltype(left)(seconds) - (detail::clock::now() - start);
      if (left.count() <= 0) return false;
    }
  }

  void wait() { wait_for(std::numeric_limits<double>::infinity()); }

  void wait_on(int device, std::uintptr_t handle) {
    without_gil([&] { state_->wait_on(stream_of(device, handle)); });
  }

  /// Whether it is over, well or badly.
  bool ended() {
    return !kept_.is_valid() || settle([&] { return state_->ended(); });
  }

 private:
  template <class Question>
  bool settle(const Question& is_over) {
    bool over = false;
    without_gil([&] { over = is_over(); });
    // Moved out first, since dropping it can run any Python code.
    if (over) const nb::object released = std::move(kept_);
    return over;
  }

  std::shared_ptr<transfer_state> state_;
  nb::object kept_;
};

using flight_queues = std::map<std::pair<int, CUstream_st*>, std::deque<std::shared_ptr<flight>>>;

/// By stream, where transfers end in order. Guarded by the GIL. It is never destroyed, so that the
/// interpreter's shutdown frees no array under a worker.
flight_queues& in_flight() {
  static auto* const queues = new flight_queues;
  return *queues;
}

std::shared_ptr<flight> keep(nb::object kept, std::shared_ptr<transfer_state> state,
                             bound_stream stream) {
  if (!state) return nullptr;
  auto made = std::make_shared<flight>(std::move(state), std::move(kept));
  in_flight()[{stream.device, stream.handle}].push_back(made);
  return made;
}

std::vector<array_ref> arrays_in(const nb::list& views) {
  std::vector<array_ref> arrays;
  arrays.reserve(views.size());
  for (const nb::handle each : views) arrays.push_back(nb::cast<const view&>(each).array);
  return arrays;
}

/// Python has checked that any conversion was asked for.
template <class MakeBatch>
std::shared_ptr<flight> start_batch(const nb::list& dst_views, const nb::list& src_views,
                                    bound_stream stream, bool will_wait, const MakeBatch& make) {
  const std::vector<array_ref> dst = arrays_in(dst_views);
  const std::vector<array_ref> src = arrays_in(src_views);
  nb::object kept = nb::make_tuple(dst_views, src_views);
  std::shared_ptr<transfer_state> state;
  without_gil([&] {
    detail::dispatch copies(make(dst, src), stream.handle, stream.device);
    copies.reporting_to(reporting_to(nb::handle(Py_None)));
    state = will_wait ? copies.run_or_start() : copies.start();
  });
  return keep(std::move(kept), std::move(state), stream);
}

std::shared_ptr<flight> start(const nb::list& dst_views, const nb::list& src_views, int device,
                              std::uintptr_t handle, bool will_wait) {
  return start_batch(dst_views, src_views, stream_of(device, handle), will_wait,
                     [](const auto& dst, const auto& src) {
                       return detail::make_batch(dst, src, {.convert = true});
                     });
}

std::shared_ptr<flight> start_rows(const nb::list& dst_views, const nb::list& src_views,
                                   const view* dst_index, const view* src_index, std::size_t axis,
                                   int device, std::uintptr_t handle, bool will_wait) {
  const bound_stream stream = stream_of(device, handle);
  row_options options{.axis = axis, .convert = true, .stream = stream.handle};
  if (dst_index != nullptr) options.dst_index = dst_index->array;
  if (src_index != nullptr) options.src_index = src_index->array;
  return start_batch(dst_views, src_views, stream, will_wait,
                     [&](const auto& dst, const auto& src) {
                       return detail::make_row_batch(dst, src, options, will_wait, device);
                     });
}

// Reading the files is what takes time, and Ctrl-C gets in there.
void run(const nb::list& dst_views, const nb::list& src_views,
         const std::vector<std::string>& names, int device, std::uintptr_t handle,
         nb::handle progress) {
  const std::vector<array_ref> dst = arrays_in(dst_views);
  const std::vector<array_ref> src = arrays_in(src_views);
  without_gil([&] {
    detail::dispatch(detail::make_batch(dst, src, {true, names}), stream_of(device, handle).handle,
                     device)
        .reporting_to(reporting_to(progress))
        .run();
  });
}

std::shared_ptr<flight> prefetch(int where, const view& of, int device, std::uintptr_t handle,
                                 bool will_wait) {
  const bound_stream stream = stream_of(device, handle);
  std::shared_ptr<transfer_state> state;
  without_gil([&] {
    state =
        detail::start_prefetch(location_of(where), range_of(of), stream.handle, will_wait, device);
  });
  return keep(of.owner, std::move(state), stream);
}

void keep_until(nb::object kept, int device, std::uintptr_t handle) {
  if (!detail::process::usable()) return;
  std::shared_ptr<transfer_state> state;
  without_gil([&] {
    // Work that is being captured runs at times that nothing here can know.
    if (detail::driver::get().capturing(stream_of(device, handle))) return;
    state = std::make_shared<transfer_state>(device, false);
    state->record(stream_of(device, handle));
  });
  keep(std::move(kept), std::move(state), stream_of(device, handle));
}

}  // namespace

// Asking releases the GIL, and dropping runs Python code, so the queues are looked up anew each
// time.
void release_ended_transfers() {
  flight_queues& queues = in_flight();
  for (auto next = queues.begin(); next != queues.end();) {
    const auto key = next->first;
    const std::shared_ptr<flight> oldest = next->second.front();
    if (!oldest->ended()) {
      next = queues.upper_bound(key);
      continue;
    }
    const auto found = queues.find(key);
    if (found != queues.end() && found->second.front() == oldest) {
      found->second.pop_front();
      if (found->second.empty()) queues.erase(found);
    }
    next = queues.lower_bound(key);
  }
}

void bind_transfers(nb::module_& module) {
  nb::class_<flight>(module, "Flight")
      .def("done", &flight::done)
      .def("ended", &flight::ended)
      .def("wait", &flight::wait)
      .def("wait_for", &flight::wait_for)
      .def("wait_on", &flight::wait_on);
  module.def("start", start);
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("start_rows", start_rows, any, any, optional, optional, any, any, any, any);
  module.def("run", run, any, any, any, any, any, optional);
  module.def("prefetch", prefetch);
  module.def("keep_until", keep_until);
}

}  // namespace hostlink::python
