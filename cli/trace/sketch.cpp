#include "trace/sketch.hpp"

#include <algorithm>
#include <array>

#include "html.hpp"

namespace hostlink::cli {
namespace {

constexpr std::size_t most_rows = 48;
constexpr std::size_t kept_spans = 4000;
constexpr std::size_t drawn_spans = 800;

}  // namespace

sketch::row_kind sketch::row_of(const trace_event& event) {
  using enum trace_event::kind;
  if (event.what == call) return row_kind::host;
  if (event.what == kernel) return row_kind::kernel;
  if (event.what == fault) return row_kind::fault;
  if (!event.crosses_link()) return row_kind::other_copy;
  return event.way == copy_way::upload ? row_kind::upload : row_kind::download;
}

void sketch::add(int pid, const trace_event& event, std::string_view label) {
  const std::tuple key(pid, event.device, row_of(event));
  if (rows_.size() == most_rows && !rows_.contains(key)) {
    cut_short_ = true;
    return;
  }
  for (interval* each : {&whole_, event.what == trace_event::kind::call ? &whole_ : &active_}) {
    *each = {std::min(each->start, event.start), std::max(each->end, event.end)};
  }
  std::vector<span>& spans = rows_[key];
  spans.push_back({event, event.seconds(), 1, std::string(label.substr(0, 200))});
  if (spans.size() >= 3 * kept_spans) merge(spans, kept_spans, whole_);
}

void sketch::merge(std::vector<span>& spans, std::size_t most, interval whole) {
  if (spans.size() <= most) return;
  std::ranges::sort(spans, {}, &span::start);
  const std::int64_t grain = 1 + ((whole.end - whole.start) / static_cast<std::int64_t>(most));
  std::vector<span> merged;
  for (span& each : spans) {
    if (merged.empty() || each.start >= merged.back().start + grain) {
      merged.push_back(std::move(each));
      continue;
    }
    merged.back().end = std::max(merged.back().end, each.end);
    merged.back().busy_seconds += each.busy_seconds;
    merged.back().events += each.events;
  }
  spans = std::move(merged);
}

std::string sketch::draw() {
  using detail::text;
  using detail::time_text;
  if (active_.start >= active_.end) return "";
  constexpr std::array names{"Host blocked", "Upload",  "Download",
                             "Other copies", "Kernels", "Page faults"};
  constexpr std::array colours{1, 2, 4, 1, 3, 0};
  constexpr double left = 110;
  constexpr double width = 820;
  const auto x_of = [&](std::int64_t time) {
    return left + (width * std::clamp(interval{active_.start, time}.seconds() / active_.seconds(),
                                      0.0, 1.0));
  };
  std::string svg;
  int y = 22;
  std::pair<int, std::uint32_t> group{-1, 0};
  for (auto& [key, spans] : rows_) {
    const auto [pid, device, kind] = key;
    if (std::exchange(group, {pid, device}) != std::pair(pid, device)) {
      svg +=
          text(R"(<text y="{}" font-weight="600">Process {}, GPU {}</text>)", y + 16, pid, device);
      y += 24;
    }
    std::erase_if(spans, [&](const span& each) {
      return each.end < active_.start || each.start > active_.end;
    });
    merge(spans, drawn_spans, active_);
    svg += text(R"(<text y="{}">{}</text><g class="c{} mark">)", y + 14,
                inject::name_in(names, kind), colours.at(static_cast<std::size_t>(kind)));
    for (const span& each : spans) {
      const double drawn = std::max(0.6, x_of(each.end) - x_of(each.start));
      svg += text(
          R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="18" opacity="{:.2f}"><title>{}{}: {}</title></rect>)",
          x_of(each.start), y, drawn,
          std::clamp(each.busy_seconds / (each.seconds() + 1e-9), 0.25, 1.0),
          html::escaped(each.label), each.events > 1 ? text(" and {} more", each.events - 1) : "",
          time_text(each.busy_seconds));
    }
    svg += "</g>\n";
    y += 24;
  }
  std::string axis;
  for (int tick = 0; tick <= 4; ++tick) {
    axis += text(
        R"(<path class="grid" d="M{0} 18V{1}"/><text x="{0}" y="12" text-anchor="middle">{2}</text>)",
        left + (width * tick / 4), y, tick == 0 ? "0" : time_text(active_.seconds() * tick / 4));
  }
  return text(R"(<svg viewBox="0 0 970 {}" role="img" aria-label="The timeline">{}{}</svg>)", y,
              axis, svg) +
         html::paragraph(
             text("Point at a bar for its name. A paler bar is several events with gaps between.{}",
                  cut_short_ ? " Further processes are left out." : ""));
}

}  // namespace hostlink::cli
