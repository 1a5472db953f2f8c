// Loading into arrays that are views of one another.
#pragma once

#include <hostlink/load.hpp>

#include <filesystem>
#include <string>
#include <vector>

namespace hostlink::detail {

struct named_pairs {
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  std::vector<std::string> names;

  void add(const array_ref& to, const array_ref& from, const std::string& name) {
    dst.push_back(to);
    src.push_back(from);
    names.push_back(name);
  }
};

/// Splits a load into one or more in which no two destinations meet. Where some do, it first reads
/// their entries into host memory, and throws unless those give each shared byte the same value.
/// Writes no destination.
std::vector<named_pairs> apart_from_one_another(named_pairs all, const std::filesystem::path& path,
                                                const load_options& options);

}  // namespace hostlink::detail
