#include "trace/report.hpp"

#include <algorithm>

#include "html.hpp"
#include "trace/findings.hpp"
#include "wrap/report.hpp"

namespace hostlink::cli {
namespace {

using detail::size_text;
using detail::text;
using detail::time_text;
using inject::name_in;

std::optional<std::uint64_t> next_size_class(std::uint64_t least) {
  const auto* next = std::ranges::upper_bound(size_classes, least);
  return next != size_classes.end() ? std::optional(*next) : std::nullopt;
}

html::rows copy_rows_of(const trace_totals& totals) {
  html::rows rows{{"Direction", "Memory", "Size", "Copies", "Bytes", "Time", "GB/s"}};
  for (const auto& [key, each] : totals.copies) {
    const auto [way, memory, least] = key;
    std::string direction(name_in(inject::way_names, way));
    std::ranges::replace(direction, '_', ' ');
    const std::optional below = next_size_class(least);
    std::string size =
        below ? text("{} to {}", size_text(least), size_text(*below)) : "from " + size_text(least);
    if (least == 0) size = "under " + size_text(below.value_or(0));
    rows.push_back({direction, std::string(name_in(inject::memory_names, memory)), size,
                    std::to_string(each.count), size_text(each.bytes), time_text(each.seconds),
                    each.seconds > 0
                        ? text("{:.2f}", static_cast<double>(each.bytes) / each.seconds / 1e9)
                        : ""});
  }
  return rows;
}

html::rows call_rows_of(const trace_totals& totals) {
  constexpr std::array names{"copying", "waiting", "pinning", "unpinning", "allocating", "freeing"};
  html::rows rows{{"The host was blocked", "Calls", "Time"}};
  for (std::size_t kind = 0; kind < names.size(); ++kind) {
    const tally& each = totals.calls.at(kind);
    if (each.count > 0)
      rows.push_back({names.at(kind), std::to_string(each.count), time_text(each.seconds)});
  }
  return rows;
}

std::vector<std::pair<std::string, tally>> longest_kernels(const trace_totals& totals) {
  std::vector<std::pair<std::string, tally>> kernels(totals.kernels.begin(), totals.kernels.end());
  std::ranges::sort(kernels, std::greater(), [](const auto& each) { return each.second.seconds; });
  kernels.resize(std::min<std::size_t>(kernels.size(), 20));
  return kernels;
}

std::vector<finding> plain_findings(const trace_totals& totals) {
  std::vector<finding> plain;
  for (costed_finding& each : findings_in(totals)) plain.push_back(std::move(each.what));
  return plain;
}

/// What limits the report.
std::vector<std::string> caveats_of(const trace_totals& totals) {
  std::vector<std::string> notes = totals.problems;
  if (totals.incomplete_count > 0) {
    notes.push_back(
        text("{} of the processes crashed, were killed or outlived the command. The last "
             "moments of work may be missing.",
             totals.incomplete_count));
  }
  if (totals.threads_at_once > 1) {
    notes.push_back(
        text("Up to {} threads were in CUDA's calls at once. The times of calls and copies, and "
             "the savings, are sums over threads, so they can exceed the length of the run.",
             totals.threads_at_once));
  }
  if (totals.dropped > 0)
    notes.push_back(
        text("{} records were lost or unfinished, and are not counted.", totals.dropped));
  return notes;
}

std::string overlap_text(const trace_totals& totals) {
  return text(
      "In {} of work by {} process{}, kernels ran for {} and copies crossed the link for {}. "
      "{:.0f}% of that "
      "copying overlapped a kernel. Savings are for {}{}.",
      time_text(totals.active_seconds), totals.process_count, totals.process_count == 1 ? "" : "es",
      time_text(totals.compute_seconds), time_text(totals.link_seconds),
      totals.link_seconds > 0 ? 100 * totals.overlapped_seconds / totals.link_seconds : 0,
      totals.model.link_name, totals.model.assumed ? ", which is assumed" : "");
}

std::string ending_text(const trace_result& result) {
  constexpr std::size_t longest = 200;
  std::string command = command_text(result.command);
  if (command.size() > longest) command = command.substr(0, longest) + "...";
  return text("{} {} after {}.", printable(command), result.end.text(),
              time_text(result.end.seconds));
}

/// As `html::table`, for a terminal. Empty if there is only the header.
std::string aligned(const html::rows& rows, std::size_t text_columns) {
  if (rows.size() == 1) return "";
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    std::ranges::transform(widths, row, widths.begin(),
                           [](auto width, auto& cell) { return std::max(width, cell.size()); });
  }
  std::string lines = "\n";
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      lines += column < text_columns ? row[column] + gap : gap + row[column];
      lines += column + 1 < row.size() ? "   " : "\n";
    }
  }
  return lines;
}

}  // namespace

std::string as_table(const trace_result& result) {
  const trace_totals& totals = result.totals;
  std::string lines =
      text("hostlink trace: {}\n\n{}", ending_text(result), wrapped("", trace_verdict(totals)));
  for (const std::string& each : caveats_of(totals)) lines += wrapped("Note: ", printable(each));
  if (totals.active_seconds == 0) return lines;
  return lines + findings_text(plain_findings(totals)) + aligned(copy_rows_of(totals), 3) +
         aligned(call_rows_of(totals), 1) + "\n" + wrapped("", overlap_text(totals));
}

std::string as_page(const trace_result& result, const std::string& timeline) {
  const trace_totals& totals = result.totals;
  std::string body = html::paragraph(ending_text(result));
  for (const std::string& each : caveats_of(totals)) body += html::paragraph("Note: " + each);
  if (totals.active_seconds > 0) {
    html::rows kernels{{"Kernel", "Launches", "Time"}};
    for (const auto& [name, each] : longest_kernels(totals)) {
      kernels.push_back({name, std::to_string(each.count), time_text(each.seconds)});
    }
    body += html::list_of(plain_findings(totals)) + html::heading("Timeline") +
            html::paragraph(overlap_text(totals)) + timeline + html::heading("Copies") +
            html::table(copy_rows_of(totals), 3) + html::heading("The host") +
            html::table(call_rows_of(totals)) + html::heading("The longest kernels") +
            html::table(kernels);
  }
  return html::page("hostlink trace", trace_verdict(totals), body);
}

std::string as_json(const trace_result& result) {
  const trace_totals& totals = result.totals;
  json document = new_document("trace");
  document["child"] = json_of(result.command, result.end);
  document["verdict"] = trace_verdict(totals);
  for (const char* list : {"findings", "copies", "kernels", "processes"})
    document[list] = json::array();
  for (const auto& [what, cost] : findings_in(totals)) {
    json& entry = document["findings"].emplace_back(json_of(what));
    entry.update({{"count", cost.count},
                  {"bytes", cost.bytes},
                  {"seconds", cost.seconds},
                  {"saving_seconds", cost.saving}});
  }
  for (const auto& [key, each] : totals.copies) {
    const auto [way, memory, least] = key;
    document["copies"].push_back({{"direction", name_in(inject::way_names, way)},
                                  {"memory", name_in(inject::memory_names, memory)},
                                  {"from_bytes", least},
                                  {"below_bytes", or_null(next_size_class(least))},
                                  {"count", each.count},
                                  {"bytes", each.bytes},
                                  {"seconds", each.seconds}});
  }
  for (const auto& [name, each] : longest_kernels(totals)) {
    document["kernels"].push_back(
        {{"name", name}, {"count", each.count}, {"seconds", each.seconds}});
  }
  for (const traced_process& each : totals.processes) {
    document["processes"].push_back(
        {{"pid", each.pid}, {"command", each.command}, {"complete", each.complete}});
  }
  for (std::size_t kind = 0; kind < totals.calls.size(); ++kind) {
    const tally& each = totals.calls.at(kind);
    document["host_blocked"][std::string(inject::call_names.at(kind))] = {
        {"count", each.count}, {"seconds", each.seconds}};
  }
  document["threads_at_once"] = totals.threads_at_once;
  document["time"] = {{"active_seconds", totals.active_seconds},
                      {"compute_seconds", totals.compute_seconds},
                      {"link_seconds", totals.link_seconds},
                      {"overlapped_seconds", totals.overlapped_seconds}};
  document["model"] = {{"link", totals.model.link_name},
                       {"assumed", totals.model.assumed},
                       {"link_gb_per_s", totals.model.link / 1e9},
                       {"staged_gb_per_s", totals.model.staged / 1e9}};
  document["problems"] = totals.problems;
  document["dropped_records"] = totals.dropped;
  return json_text(document);
}

}  // namespace hostlink::cli
