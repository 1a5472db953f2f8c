#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host_description.hpp"

namespace hostlink::cli {

enum class flow { upload, download, both, device_to_device, through_kernel };
inline constexpr std::array all_flows{flow::upload, flow::download, flow::both,
                                      flow::device_to_device, flow::through_kernel};

enum class method { cuda_pageable, cuda_pinned, cuda, hostlink, pipeline, zero_copy };

/// The methods that are compared.
inline std::vector<method> methods_of(flow which) {
  if (which == flow::device_to_device) return {method::cuda, method::hostlink};
  if (which == flow::through_kernel) {
    return {method::cuda_pinned, method::pipeline, method::zero_copy};
  }
  return {method::cuda_pageable, method::cuda_pinned, method::hostlink};
}

/// The flow's share of the link is measured against this one's plain CUDA at its best.
inline flow link_of(flow which) { return which == flow::through_kernel ? flow::both : which; }

inline std::string_view label_of(flow which) {
  constexpr std::array labels{"Upload", "Download", "Both at once", "Device to device",
                              "Up, through a kernel and down, all pinned"};
  return labels.at(static_cast<std::size_t>(which));
}

inline std::string_view label_of(method which) {
  constexpr std::array labels{"CUDA pageable", "CUDA pinned", "CUDA",
                              "hostlink",      "pipeline",    "zero-copy pipeline"};
  return labels.at(static_cast<std::size_t>(which));
}

struct measurement {
  flow what = flow::upload;
  method how = method::hostlink;
  std::size_t bytes = 0;  ///< Each way.
  std::size_t repeats = 0;
  double first_seconds = 0;
  double seconds = 0;  ///< The median of the repeats after the first call.

  [[nodiscard]] double gb_per_s() const {
    return static_cast<double>(bytes) * (link_of(what) == flow::both ? 2 : 1) / seconds / 1e9;
  }
};

/// One way to use memory that both sides reach. The names are those in the JSON.
struct memory_row {
  std::string_view group;
  std::string_view method;
  std::size_t bytes = 0;
  double seconds = 0;
  std::optional<double> host_seconds = std::nullopt;  ///< For the host to write it again.
  std::optional<std::string> refusal = std::nullopt;  ///< Why it could not run.
};

struct peer_row {
  int from = 0;
  int to = 0;
  bool p2p = false;
  std::size_t bytes = 0;
  double seconds = 0;
};

inline double gb_per_s(std::size_t bytes, double seconds) {
  return static_cast<double>(bytes) / seconds / 1e9;
}

struct bench_results {
  bool emulated = false;
  int device = 0;
  std::string device_name;
  host_description host;
  std::optional<std::string> file;
  std::size_t data_bytes = 0;
  bool file_cut_short = false;
  /// Plain CUDA at its best, on the whole workspace.
  std::map<flow, measurement> link;
  /// By flow, then size, then method.
  std::vector<measurement> measurements;
  std::vector<memory_row> memory;
  /// By source, then destination.
  std::vector<peer_row> peers;

  [[nodiscard]] double share_of_link(const measurement& each) const {
    return each.gb_per_s() / link.at(link_of(each.what)).gb_per_s();
  }
};

}  // namespace hostlink::cli
