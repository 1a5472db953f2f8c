// An open file whose format is known, and the files that an index or a manifest leads to.
#pragma once

#include <hostlink/error.hpp>
#include <hostlink/file.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/checksum_footer.hpp"
#include "io/formats.hpp"
#include "io/input_file.hpp"

namespace hostlink::detail {

class source {
 public:
  source(const std::filesystem::path& path, const open_options& options,
         std::optional<dtype> void_type = {})
      : source(std::make_shared<input_file>(path, options.direct), void_type) {}
  explicit source(std::shared_ptr<input_file> file, std::optional<dtype> void_type = {})
      : file_(std::move(file)), void_type_(void_type), format_(&parsed(format_of)) {}

  [[nodiscard]] std::shared_ptr<const input_file> file() const { return file_; }
  [[nodiscard]] const std::filesystem::path& path() const { return file_->path(); }
  [[nodiscard]] const file_format& format() const { return *format_; }
  [[nodiscard]] file_contents contents() const { return parsed(format_->parse); }

  template <class Result>
  Result parsed(Result (*parse)(const file_bytes&)) const {
    file_bytes bytes = file_->bytes();
    bytes.void_type = void_type_;
    try {
      return parse(bytes);
    } catch (const malformed& cause) {
      throw file_error(path(), cause.what());
    }
  }

  /// As `input_file::expect`, before any `entry_of`.
  void expect(std::vector<summed_range> ranges) { file_->expect(std::move(ranges)); }
  [[nodiscard]] tensor_file::entry entry_of(listed_array stored) const;

 private:
  std::shared_ptr<input_file> file_;
  std::optional<dtype> void_type_;
  const file_format* format_;
};

/// Opens one of the shards of `index`, which was read from `index_path`. Throws unless the shard
/// has the tensors that it is said to have, and a header with the right checksum if there is one.
std::pair<source, file_contents> open_shard(const std::filesystem::path& index_path,
                                            const file_contents& index, const std::string& name,
                                            const open_options& options);

/// The checked contents of the state's file that a manifest in `folder` names.
std::string read_state(const std::filesystem::path& folder, const file_contents& manifest);

/// Has a file's reads checked against its footer, and returns that. Nothing if it has none.
std::optional<checksum_footer> use_footer(input_file& file);
/// The same for a file that must have one.
void expect_footer(input_file& file);

}  // namespace hostlink::detail
