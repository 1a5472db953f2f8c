// Where results go, and text that is safe there.
#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace hostlink::cli {

using json = nlohmann::ordered_json;

/// The fields that every document begins with.
json new_document(std::string_view command);
/// Bytes that are not UTF-8 are replaced. With an `indent` of -1 it is one line, with no end.
std::string json_text(const json& value, int indent = 2);

template <class T>
json or_null(const std::optional<T>& value) {
  return value ? json(*value) : json();
}

/// Another program's text as valid UTF-8, with nothing that a terminal would act on.
std::string printable(std::string_view text);

/// `text` in lines of at most 100 columns, each indented, and the first after `lead`.
std::string wrapped(std::string_view lead, std::string_view text);

/// A file for a result. It is opened at once, so that a bad path costs no run, but keeps what it
/// has until the first write.
class result_file {
 public:
  /// With no path it is stderr.
  explicit result_file(const std::optional<std::string>& path);
  result_file(const result_file&) = delete;
  result_file& operator=(const result_file&) = delete;
  /// Removes a file that it created and never wrote.
  ~result_file();

  void write(std::string_view text);

 private:
  std::string path_;
  detail::descriptor file_;
  bool created_ = false;
  bool begun_ = false;
};

}  // namespace hostlink::cli
