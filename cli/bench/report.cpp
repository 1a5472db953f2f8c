#include "bench/report.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "output.hpp"

namespace hostlink::cli {
namespace {

using detail::size_text;
using detail::text;
using detail::time_text;

std::string_view key_of(flow which) {
  constexpr std::array keys{"upload", "download", "both", "device_to_device", "through_kernel"};
  return keys.at(static_cast<std::size_t>(which));
}

std::string_view key_of(method which) {
  constexpr std::array keys{"cuda_pageable", "cuda_pinned", "cuda",
                            "hostlink",      "pipeline",    "zero_copy"};
  return keys.at(static_cast<std::size_t>(which));
}

std::string table_of(const bench_results& results, flow what) {
  const measurement& link = results.link.at(link_of(what));
  const std::vector<method> methods = methods_of(what);
  std::string table = text("\n{}{}: 100% is {:.1f} GB/s, {} at {}\n{:>10}", label_of(what),
                           results.emulated ? " (emulated)" : "", link.gb_per_s(),
                           label_of(link.how), size_text(link.bytes), "");
  for (const method how : methods) table += text("{:>28}", label_of(how));
  table += text("\n{:>10}", "size");
  for (std::size_t column = 0; column < methods.size(); ++column) {
    table += text("{:>13}{:>9}{:>6}", "time", "GB/s", "link");
  }
  for (const measurement& each : results.measurements) {
    if (each.what != what) continue;
    if (each.how == methods.front()) table += text("\n{:>10}", size_text(each.bytes));
    table += text("{:>13}{:>9.2f}{:>5.0f}%", time_text(each.seconds), each.gb_per_s(),
                  100 * results.share_of_link(each));
  }
  return table + "\n";
}

std::string memory_table(const bench_results& results) {
  std::string table;
  std::string_view group;
  for (const memory_row& row : results.memory) {
    if (std::exchange(group, row.group) != row.group) {
      table += text("\n{}: {}\n{:>39}{:>9}{}\n", title_of(group), size_text(row.bytes), "time",
                    "GB/s", row.host_seconds ? "   host writes, GB/s" : "");
    }
    const std::string name = way_text(row);
    if (row.refusal) {
      table += text("{:>26}   {}\n", name, *row.refusal);
      continue;
    }
    table += text(
        "{:>26}{:>13}{:>9.2f}{}\n", name, time_text(row.seconds), gb_per_s(row.bytes, row.seconds),
        row.host_seconds ? text("{:>20.2f}", gb_per_s(row.bytes, *row.host_seconds)) : "");
  }
  return table;
}

std::string peer_table(const std::vector<peer_row>& peers) {
  std::string table = text("\nBetween devices: {}, in GB/s; * is through the host\n{:>10}",
                           size_text(peers.front().bytes), "from \\ to");
  for (const peer_row& each : peers) {
    if (each.from == peers.front().from) table += text("{:>9} ", each.to);
  }
  for (const peer_row& each : peers) {
    if (each.to == peers.front().to) table += text("\n{:>10}", each.from);
    table += text("{:>9.1f}{}", gb_per_s(each.bytes, each.seconds),
                  each.p2p || each.from == each.to ? ' ' : '*');
  }
  return table + "\n";
}

json json_of(const memory_row& row) {
  const auto unless_refused = [&](double value) { return row.refusal ? json() : json(value); };
  return {{"group", row.group},
          {"method", row.method},
          {"bytes", row.bytes},
          {"seconds", unless_refused(row.seconds)},
          {"gb_per_s", unless_refused(gb_per_s(row.bytes, row.seconds))},
          {"host_write_seconds", or_null(row.host_seconds)},
          {"refusal", or_null(row.refusal)}};
}

}  // namespace

std::string bench_heading(const bench_results& results) {
  std::string data = text("{} of random bytes", size_text(results.data_bytes));
  if (results.file) {
    data = text("{} {} of {}", results.file_cut_short ? "the first" : "all",
                size_text(results.data_bytes), printable(*results.file));
  }
  const host_description& host = results.host;
  return text("Device {}: {}\nHost: {}; CPUs {}, workers {}, huge pages {}\nData: {}\n",
              results.device, results.device_name, host.cpu, host.cpu_budget, host.workers,
              host.huge_pages, data);
}

std::string_view title_of(std::string_view group) {
  if (group == "managed") return "The first kernel over managed memory that the host wrote";
  if (group == "pinned") return "Pinned memory, copied or read in place by a kernel";
  if (group == "random_access") return "A kernel reads rows of 128 B at random from host memory";
  return "A kernel's result, until the host has read it";
}

std::string way_text(const memory_row& row) {
  std::string name(row.method);
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string as_table(const bench_results& results) {
  std::string table =
      results.emulated ? "EMULATED DEVICE: these times say nothing about any GPU.\n" : "";
  table += bench_heading(results);
  for (const flow what : all_flows) table += table_of(results, what);
  table += memory_table(results) + peer_table(results.peers);
  return text("{}\n{}\n", table, bench_footnote);
}

std::string as_json(const bench_results& results) {
  const host_description& host = results.host;
  json document = new_document("bench");
  document.update(
      {{"device",
        {{"index", results.device}, {"name", results.device_name}, {"emulated", results.emulated}}},
       {"host",
        {{"cpu", host.cpu},
         {"cpus", host.cpu_budget},
         {"workers", host.workers},
         {"huge_pages", host.huge_pages}}},
       {"data",
        {{"file", or_null(results.file)},
         {"bytes", results.data_bytes},
         {"cut_short", results.file_cut_short}}}});
  for (const auto& [what, link] : results.link) {
    document["link"][std::string(key_of(what))] = {{"bytes", link.bytes},
                                                   {"gb_per_s", link.gb_per_s()}};
  }
  for (const measurement& each : results.measurements) {
    document["results"].push_back({{"direction", key_of(each.what)},
                                   {"method", key_of(each.how)},
                                   {"bytes", each.bytes},
                                   {"repeats", each.repeats},
                                   {"first_seconds", each.first_seconds},
                                   {"seconds", each.seconds},
                                   {"gb_per_s", each.gb_per_s()},
                                   {"share_of_link", results.share_of_link(each)}});
  }
  for (const memory_row& each : results.memory) document["memory"].push_back(json_of(each));
  for (const peer_row& each : results.peers) {
    document["peers"].push_back({{"from", each.from},
                                 {"to", each.to},
                                 {"p2p", each.p2p},
                                 {"bytes", each.bytes},
                                 {"seconds", each.seconds},
                                 {"gb_per_s", gb_per_s(each.bytes, each.seconds)}});
  }
  return json_text(document);
}

}  // namespace hostlink::cli
