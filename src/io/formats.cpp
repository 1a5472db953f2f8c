#include "io/formats.hpp"

#include <algorithm>
#include <array>

#include "io/archives.hpp"
#include "io/manifest.hpp"
#include "io/npy.hpp"
#include "io/safetensors.hpp"

namespace hostlink::detail {
namespace {

using namespace std::string_view_literals;

struct impostor {
  std::string_view magic;
  std::string_view cause;
};

constexpr std::string_view web_page = "It is a web page, perhaps from a failed download.";

constexpr auto impostors = std::to_array<impostor>({
    {"version https://git-lfs",
     "It is a Git LFS pointer, not the weights. Run git lfs pull to fetch them."},
    {"GGUF", "It is a GGUF file, which hostlink does not read."},
    {"\x89HDF", "It is an HDF5 file, which hostlink does not read."},
    {"\x1F\x8B\x08", "It is compressed with gzip. Decompress it first."},
    {"<!DOCTYPE", web_page},
    {"<!doctype", web_page},
    {"<html", web_page},
});

bool starts_object(std::string_view json) {
  const std::size_t first = json.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && json[first] == '{';
}

// No text has four nulls in a row.
bool is_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == "\0\0\0\0"sv && starts_object(start.substr(8));
}

bool is_npy(std::string_view start) { return start.starts_with(npy_magic); }

bool is_zip(std::string_view start) {
  return start.starts_with("PK\3\4") || start.starts_with("PK\5\6");
}

bool is_pickle(std::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

bool is_shard_index(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    return start.find('{') != std::string_view::npos;
  }
  return starts_object(start.substr(start.starts_with("\xEF\xBB\xBF") ? 3 : 0)) &&
         start.substr(0, 8).find('\0') == std::string_view::npos;
}

/// Safetensors comes first, because its header's length can begin with any magic.
constexpr auto formats = std::to_array<file_format>({
    {.recognises = is_safetensors, .parse = parse_safetensors, .may_be_shard = true},
    {.recognises = is_npy, .parse = parse_npy, .has_names = false},
    {.recognises = is_zip, .parse = parse_npz},
    {.recognises = is_shard_index, .parse = parse_index_or_manifest},
    {.recognises = is_pickle, .parse = refuse_pickle},
});

}  // namespace

const file_format& format_of(const file_bytes& file) {
  constexpr std::size_t enough = 1024;
  const std::string bytes = file.read(0, std::min<std::uint64_t>(file.size, enough));
  const std::string_view start = bytes;
  for (const file_format& each : formats) {
    if (each.recognises(start)) return each;
  }
  for (const impostor& each : impostors) {
    if (start.starts_with(each.magic)) throw malformed("{}", each.cause);
  }
  const auto printable = [](char each) {
    return (each >= ' ' && each <= '~') || each == '\n' || each == '\r';
  };
  if (start.size() >= 8 && std::ranges::all_of(start.substr(0, 8), printable)) {
    throw malformed("It is text that begins with {}, and not a JSON index.",
                    excerpt(start.substr(0, 20)));
  }
  return formats.front();
}

}  // namespace hostlink::detail
