#include "io/checksum_footer.hpp"

#include <nlohmann/json.hpp>

#include "base/crc32.hpp"
#include "io/json.hpp"
#include "io/shard_index.hpp"

namespace hostlink::detail {
namespace {

constexpr std::string_view footer_mark = "hostlink-crc32-1";
constexpr std::size_t footer_length_bytes = 8;
constexpr std::size_t footer_crc_bytes = 4;
constexpr std::size_t footer_end_bytes =
    footer_length_bytes + footer_crc_bytes + footer_mark.size();

checksum_footer footer_in(const std::string& json, std::uint64_t contents_bytes) {
  checksum_footer footer;
  walk_json(json, "Its table of checksums", [&](json_path path, const json_value& value) {
    if (path.size() == 1 && path[0] == "name") footer.name = value.text;
    if (path.size() == 2 && path[0] == "companions") {
      footer.companions.push_back(path_within_folder(value.text));
    }
    if (path.size() < 2 || path[0] != "ranges") return;
    if (path.size() == 2) {
      footer.ranges.emplace_back();
      return;
    }
    summed_range& range = footer.ranges.back();
    if (path[2] == "offset") range.offset = value.number;
    if (path[2] == "size") range.size = value.number;
    if (path[2] == "crc32") range.crc = static_cast<std::uint32_t>(value.number);
    if (path[2] == "name") range.name = value.text;
  });
  std::uint64_t reached = 0;
  for (const summed_range& each : footer.ranges) {
    if (each.offset < reached || each.offset > contents_bytes ||
        each.size > contents_bytes - each.offset) {
      throw malformed("Its table of checksums does not fit the file: bytes were added or removed.");
    }
    reached = each.end();
  }
  return footer;
}

}  // namespace

std::string footer_bytes(const checksum_footer& footer) {
  nlohmann::json ranges = nlohmann::json::array();
  for (const summed_range& each : footer.ranges) {
    ranges.push_back(
        {{"offset", each.offset}, {"size", each.size}, {"crc32", each.crc}, {"name", each.name}});
  }
  const std::string json =
      nlohmann::json{{"name", footer.name}, {"ranges", ranges}, {"companions", footer.companions}}
          .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return json + to_little_endian(json.size(), footer_length_bytes) +
         to_little_endian(crc32_of(json), footer_crc_bytes) + std::string(footer_mark);
}

std::optional<checksum_footer> parse_footer(const file_bytes& file) {
  if (file.size < footer_end_bytes) return std::nullopt;
  const std::uint64_t json_end = file.size - footer_end_bytes;
  const std::string end = file.read(json_end, footer_end_bytes);
  if (!end.ends_with(footer_mark)) return std::nullopt;
  const std::uint64_t length = from_little_endian(end.substr(0, footer_length_bytes));
  const std::uint64_t crc = from_little_endian(end.substr(footer_length_bytes, footer_crc_bytes));
  if (length <= std::min<std::uint64_t>(json_end, max_header_bytes)) {
    const std::string json = file.read(json_end - length, length);
    if (crc32_of(json) == crc) return footer_in(json, json_end - length);
  }
  throw malformed("Its table of checksums is damaged.");
}

}  // namespace hostlink::detail
