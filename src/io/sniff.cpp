#include "io/sniff.hpp"

#include <algorithm>
#include <array>

#include "io/npy.hpp"

namespace hostlink::detail {
namespace {

using namespace std::string_view_literals;

struct impostor {
  std::string_view magic;
  std::string_view cause;
};

constexpr std::string_view pickle =
    "It is a pickle, which hostlink never runs. Convert it to safetensors.";
constexpr std::string_view web_page = "It is a web page, perhaps from a failed download.";

constexpr auto impostors = std::to_array<impostor>({
    {"version https://git-lfs",
     "It is a Git LFS pointer, not the weights. Run git lfs pull to fetch them."},
    {"PK\x03\x04",
     "It is a zip archive: a PyTorch pickle, which hostlink never runs, or an .npz file. Convert "
     "it to safetensors, or unzip its .npy files."},
    {"\x80\x02", pickle},
    {"\x80\x03", pickle},
    {"\x80\x04", pickle},
    {"\x80\x05", pickle},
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

}  // namespace

file_format sniff(const file_bytes& file) {
  constexpr std::size_t enough = 1024;
  const std::string bytes = file.read(0, std::min<std::uint64_t>(file.size, enough));
  const std::string_view start = bytes;
  // First, because a header's length can begin with any magic. No text has four nulls in a row.
  if (start.size() > 8 && start.substr(4, 4) == "\0\0\0\0"sv && starts_object(start.substr(8))) {
    return file_format::safetensors;
  }
  if (start.starts_with(npy_magic)) return file_format::npy;
  for (const impostor& each : impostors) {
    if (start.starts_with(each.magic)) throw malformed("{}", each.cause);
  }
  const bool utf16 = (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) &&
                     start.find('{') != std::string_view::npos;
  const bool utf8 = starts_object(start.substr(start.starts_with("\xEF\xBB\xBF") ? 3 : 0)) &&
                    start.substr(0, 8).find('\0') == std::string_view::npos;
  if (utf8 || utf16) return file_format::shard_index;
  const auto printable = [](char each) {
    return (each >= ' ' && each <= '~') || each == '\n' || each == '\r';
  };
  if (start.size() >= 8 && std::ranges::all_of(start.substr(0, 8), printable)) {
    throw malformed("It is text that begins with {}, and not a JSON index.",
                    excerpt(start.substr(0, 20)));
  }
  return file_format::safetensors;
}

}  // namespace hostlink::detail
