// JSON as a stream of values, in time and memory that follow the text's length.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace hostlink::detail {

struct json_value {
  /// Stored checksums of checkpoints depend on these numbers.
  enum class kind { object, array, string, whole_number, null, other };

  kind is = kind::other;
  /// A string, or how a value of the kind `other` is written.
  std::string_view text = {};
  std::uint64_t number = 0;
};

/// The keys that lead to a value. An array's element has an empty one.
using json_path = std::span<const std::string>;
using json_visitor = std::function<void(json_path, const json_value&)>;

/// Visits every value in order, a container before what it holds. Throws `malformed`, calling the
/// text `what`, for bad syntax or UTF-8, a key that an object has twice, or deep nesting.
void walk_json(std::string_view json, std::string_view what, const json_visitor& visit);

/// As a JSON string. Throws `errc::invalid_argument` unless it is UTF-8.
std::string json_string(const std::string& value);

}  // namespace hostlink::detail
