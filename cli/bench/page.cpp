#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "bench/report.hpp"
#include "html.hpp"

namespace hostlink::cli {
namespace {

using detail::size_text;
using detail::text;

const measurement& largest_of(const bench_results& results, flow what, method how) {
  const auto& all = results.measurements;
  return *std::ranges::find_if(all.rbegin(), all.rend(), [&](const measurement& each) {
    return each.what == what && each.how == how;
  });
}

std::string bench_verdict(const bench_results& results) {
  if (results.emulated) return "This is the emulated device: its times say nothing about any GPU.";
  const measurement& ours = largest_of(results, flow::upload, method::hostlink);
  const measurement& plain = largest_of(results, flow::upload, method::cuda_pageable);
  return text(
      "From ordinary memory, hostlink uploads {} at {:.3g} GB/s: {:.0f}% of the link, and {:.1f} "
      "times the "
      "speed of plain CUDA.",
      size_text(ours.bytes), ours.gb_per_s(), 100 * results.share_of_link(ours),
      plain.seconds / ours.seconds);
}

/// The least of 1, 2 and 5 times a power of ten that is no less than `value`.
double round_step(double value) {
  const double power = std::pow(10, std::floor(std::log10(value)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= value) return factor * power;
  }
  return 10 * power;
}

/// Speed against size, with a logarithmic size axis.
std::string chart_of(const bench_results& results, flow what) {
  constexpr std::array colours{0, 1, 1, 2, 2, 3};  // By method.
  constexpr double left = 60;
  constexpr double right = 930;
  constexpr double top = 35;
  constexpr double bottom = 245;
  std::vector<measurement> points;
  std::ranges::copy_if(results.measurements, std::back_inserter(points),
                       [&](const measurement& each) { return each.what == what; });
  const double fastest = std::ranges::max(points, {}, &measurement::gb_per_s).gb_per_s();
  const double step = round_step(fastest / 6);
  const int steps = static_cast<int>(std::ceil(fastest / step));
  const auto y_of = [&](double speed) {
    return bottom - ((bottom - top) * speed / (steps * step));
  };
  const auto x_of = [&](std::size_t bytes) {
    return left +
           ((right - left) * std::log2(bytes) / std::max(1.0, std::log2(results.data_bytes)));
  };

  std::string svg =
      text(R"(<svg viewBox="0 0 970 275" role="img" aria-label="{}: speed against size">)"
           R"(<text x="52" y="14" text-anchor="end">GB/s</text>)",
           label_of(what));
  for (int line = 0; line <= steps; ++line) {
    svg += text(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="52" y="{1:.1f}" dy="4" text-anchor="end">{3:g}</text>)",
        left, y_of(line * step), right, line * step);
  }
  for (std::size_t bytes = 1; bytes <= results.data_bytes; bytes *= 32) {
    svg += text(R"(<text x="{:.1f}" y="265" text-anchor="middle">{}</text>)", x_of(bytes),
                size_text(bytes));
  }
  const std::vector<method> methods = methods_of(what);
  for (std::size_t index = 0; index < methods.size(); ++index) {
    std::string curve;
    svg += text(R"(<g class="c{}"><text x="{}" y="14">&#9679; {}</text>)",
                colours.at(static_cast<std::size_t>(methods[index])), left + 20 + (170 * index),
                label_of(methods[index]));
    for (const measurement& each : points) {
      if (each.how != methods[index]) continue;
      curve += text("{:.1f},{:.1f} ", x_of(each.bytes), y_of(each.gb_per_s()));
      svg += text(
          R"(<circle class="mark" cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}, {}: {:.3g} GB/s, {}</title></circle>)",
          x_of(each.bytes), y_of(each.gb_per_s()), label_of(each.how), size_text(each.bytes),
          each.gb_per_s(), detail::time_text(each.seconds));
    }
    svg += text(R"(<polyline class="curve" points="{}"/></g>)", curve);
  }
  return svg + "</svg>\n";
}

}  // namespace

std::string as_page(const bench_results& results) {
  std::string body;
  const std::string setting = bench_heading(results);
  for (const std::string_view line : detail::split(setting, '\n')) {
    if (!line.empty()) body += html::paragraph(line);
  }
  for (const flow what : all_flows) body += html::heading(label_of(what)) + chart_of(results, what);

  html::rows memory{{"Work", "Way", "Size", "Time", "GB/s"}};
  for (const memory_row& row : results.memory) {
    memory.push_back({std::string(title_of(row.group)), way_text(row), size_text(row.bytes),
                      row.refusal ? "cannot run here" : detail::time_text(row.seconds),
                      row.refusal ? "" : text("{:.2f}", gb_per_s(row.bytes, row.seconds))});
  }
  html::rows peers{{"From", "To", "By", "GB/s"}};
  for (const peer_row& row : results.peers) {
    const char* between = row.p2p ? "P2P" : "the host";
    peers.push_back({text("Device {}", row.from), text("Device {}", row.to),
                     row.from == row.to ? "its own memory" : between,
                     text("{:.1f}", gb_per_s(row.bytes, row.seconds))});
  }
  body += html::heading("Kinds of memory") + html::table(memory, 2) +
          html::heading("Between devices") + html::table(peers, 3) +
          html::paragraph(bench_footnote);
  return html::page("hostlink bench", bench_verdict(results), body);
}

}  // namespace hostlink::cli
