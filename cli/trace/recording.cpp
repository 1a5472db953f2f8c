#include "trace/recording.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace hostlink::cli {

/// The words of a line. Once one is not what was asked for, it is no longer `good`.
class process_reader::fields {
 public:
  explicit fields(std::string_view line) : rest_(line) {}

  std::string_view word() {
    const std::string_view next = rest_.substr(0, rest_.find(' '));
    rest_.remove_prefix(std::min(rest_.size(), next.size() + 1));
    return next;
  }

  template <class Number>
  Number number() {
    const std::string_view digits = word();
    Number value{};
    good_ = std::from_chars(digits.begin(), digits.end(), value).ec == std::errc() &&
            std::cmp_greater_equal(value, 0) && good_;
    return good_ ? value : 0;
  }

  template <class Choice, class Names>
  Choice choice(const Names& names) {
    const auto* found = std::ranges::find(names, word());
    good_ = good_ && found != names.end();
    return static_cast<Choice>(good_ ? found - names.begin() : 0);
  }

  [[nodiscard]] std::string rest() const { return std::string(rest_); }
  [[nodiscard]] bool good() const { return good_; }

 private:
  std::string_view rest_;
  bool good_ = true;
};

void process_reader::feed(std::string_view bytes) {
  unfinished_line_ += bytes;
  std::string_view rest = unfinished_line_;
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;
       rest.remove_prefix(end + 1)) {
    fields line(rest.substr(0, end));
    if (!read_line(line) || !line.good()) ++into_.totals.dropped;
  }
  unfinished_line_ = std::string(rest.substr(0, 64 * detail::KiB));
}

bool process_reader::read_line(fields& line) {
  constexpr std::size_t most_problems = 20;
  trace_totals& totals = into_.totals;
  const std::string_view word = line.word();
  if (word == "problem") {
    if (totals.problems.size() < most_problems &&
        std::ranges::count(totals.problems, line.rest()) == 0) {
      totals.problems.push_back(line.rest());
    }
  } else if (word == "process") {
    begin(line);
  } else if (!process_) {
    return false;
  } else if (word == "end") {
    process_->complete = true;
  } else if (word == "dropped") {
    totals.dropped += line.number<std::uint64_t>();
  } else if (word == "stream") {
    const auto stream = line.number<std::uint32_t>();
    analysis_.note_stream(stream, line.word() == "default");
  } else if (word == "name") {
    const auto id = line.number<std::uint32_t>();
    names_[id] = line.rest();
  } else {
    return read_event(word, line);
  }
  return true;
}

void process_reader::begin(fields& line) {
  constexpr std::size_t most_listed = 1000;
  const auto now = line.number<std::int64_t>();
  if (!into_.origin) into_.origin = now;
  process_ = {pid_, line.rest()};
  if (auto& listed = into_.totals.processes; !place_in_list_ && listed.size() < most_listed) {
    place_in_list_ = listed.size();
    listed.push_back(*process_);
  }
  if (into_.timeline) into_.timeline->add_process(pid_, line.rest());
}

bool process_reader::read_event(std::string_view word, fields& line) {
  using enum trace_event::kind;
  using inject::name_in;
  const auto small = [&] { return line.number<std::uint32_t>(); };
  trace_event event{{line.number<std::int64_t>(), line.number<std::int64_t>()}};
  std::string label;
  if (word == "kernel") {
    event = {event, kernel, small(), small()};
    const auto name = names_.find(small());
    if (name == names_.end()) return false;
    label = name->second;
  } else if (word == "copy") {
    event = {event, copy, small(), small()};
    event.way = line.choice<copy_way>(inject::way_names);
    event.memory = line.choice<copy_memory>(inject::memory_names);
    event.bytes = line.number<std::uint64_t>();
    event.correlation = small();
    if (!line.rest().empty())
      event.copies = std::max<std::uint64_t>(line.number<std::uint64_t>(), 1);
    label =
        detail::text("{}, {}, {}", name_in(inject::way_names, event.way),
                     name_in(inject::memory_names, event.memory), detail::size_text(event.bytes));
  } else if (word == "call") {
    event = {event, call, 0, small()};
    event.call = line.choice<call_kind>(inject::call_names);
    event.correlation = small();
    label = name_in(inject::call_names, event.call);
  } else if (word == "fault") {
    event = {event, fault, small()};
    event.bytes = line.number<std::uint64_t>();
    label = event.bytes > 0 ? "migration" : "page fault";
  } else {
    return false;
  }
  // Work that was still running at exit has no times.
  if (!line.good() || event.start == 0 || event.end < event.start) return false;
  event.start -= into_.origin.value_or(0);
  event.end -= into_.origin.value_or(0);
  keep(event, label);
  return true;
}

void process_reader::keep(const trace_event& event, std::string_view label) {
  constexpr std::size_t most_kernels = 10'000;
  analysis_.add(event);
  if (event.what == trace_event::kind::kernel) {
    auto& kernels = into_.totals.kernels;
    const std::string name(label);
    kernels[kernels.size() < most_kernels || kernels.contains(name) ? name : "(others)"].add(
        0, event.seconds());
  }
  if (into_.picture) into_.picture->add(pid_, event, label);
  if (into_.timeline) into_.timeline->add(pid_, event, label);
}

void process_reader::finish() {
  if (!process_) return;
  analysis_.finish();
  trace_totals& totals = into_.totals;
  ++totals.process_count;
  if (!process_->complete) ++totals.incomplete_count;
  if (place_in_list_) totals.processes[*place_in_list_] = *process_;
}

}  // namespace hostlink::cli
