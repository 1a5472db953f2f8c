#include "trace/timeline_file.hpp"

#include "base/text.hpp"
#include "base/tuning.hpp"

namespace hostlink::cli {

using detail::text;

void timeline_file::add_process(int pid, std::string_view command) {
  append(text(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", pid,
              json_text(command, -1)));
}

void timeline_file::add(int pid, const trace_event& event, std::string_view label) {
  using enum trace_event::kind;
  constexpr std::array categories{"kernel", "copy", "call", "fault"};
  // Numbers that no thread has. Faults and the migrations in them would not nest on one track.
  constexpr std::uint64_t streams_from = 1'000'000'000;
  constexpr std::uint64_t faults_from = 2'000'000'000;
  std::uint64_t track = event.track % streams_from;
  if (event.what == kernel || event.what == copy) track += streams_from;
  if (event.what == fault)
    track = faults_from + (2 * std::uint64_t{event.device}) + (event.bytes > 0 ? 1 : 0);

  if (named_tracks_.size() > detail::tuning::trace_window_events) named_tracks_.clear();
  if (named_tracks_.emplace(pid, track).second) {
    std::string name = text("GPU {}, stream {}", event.device, event.track);
    if (event.what == call) name = text("Host thread {}", event.track);
    if (event.what == fault)
      name = text("GPU {}, {}", event.device, event.bytes > 0 ? "migrations" : "page faults");
    append(text(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                pid, track, name));
  }
  append(text(R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}{}}})",
              inject::name_in(categories, event.what), json_text(label, -1), pid, track,
              static_cast<double>(event.start) / 1e3, event.seconds() * 1e6,
              event.bytes > 0 ? text(R"(,"args":{{"bytes":{}}})", event.bytes) : ""));
}

void timeline_file::append(const std::string& entry) {
  pending_ += std::exchange(empty_, false) ? "\n" : ",\n";
  pending_ += entry;
  if (pending_.size() >= detail::MiB) flush();
}

// A full disk must not stop the trace, and so the program.
void timeline_file::flush() {
  try {
    if (!failure_) file_.write(pending_);
  } catch (const error&) {
    failure_ = std::current_exception();
  }
  pending_.clear();
}

void timeline_file::finish() {
  pending_ += "\n]}\n";
  flush();
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace hostlink::cli
