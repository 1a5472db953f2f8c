#include "io/archives.hpp"

#include <hostlink/error.hpp>

#include <optional>
#include <span>
#include <unordered_set>

#include "io/json.hpp"
#include "io/npy.hpp"
#include "io/zip.hpp"

namespace hostlink::detail {
namespace {

/// The folder of an archive's "data.pkl", with its slash. Empty if it has none.
std::string_view pickle_folder(std::span<const zip_member> members) {
  for (const zip_member& each : members) {
    const std::string_view folder = std::string_view(each.name).substr(0, each.name.find('/') + 1);
    if (!folder.empty() && each.name.substr(folder.size()) == "data.pkl") return folder;
  }
  return {};
}

std::string checked_name(std::string name) {
  try {
    json_string(name);
  } catch (const error&) {
    throw malformed("The name of its member {} is not UTF-8.", excerpt(name));
  }
  return name;
}

/// Nothing for a member that is no array, such as a README.
std::optional<listed_array> array_in(const file_bytes& member, const std::string& name) {
  const bool has_magic =
      member.size >= npy_magic.size() && member.read(0, npy_magic.size()) == npy_magic;
  if (!has_magic && !name.ends_with(".npy")) return std::nullopt;
  try {
    return std::move(parse_npy(member).arrays.front());
  } catch (const unreadable_type&) {
    throw;
  } catch (const malformed& cause) {
    throw malformed("In its member {}: {}", excerpt(name), cause.what());
  }
}

}  // namespace

file_contents parse_npz(const file_bytes& file) {
  const std::vector<zip_member> members = list_zip(file);
  if (!pickle_folder(members).empty()) {
    throw malformed("It is a file of torch.save: a pickle, {}", pickle_remedy);
  }
  file_contents contents;
  std::unordered_set<std::string> names;
  for (const zip_member& each : members) {
    const std::string name =
        each.name.substr(0, each.name.size() - (each.name.ends_with(".npy") ? 4 : 0));
    try {
      std::optional<listed_array> array = array_in(start_of(file, each), each.name);
      if (!array) continue;
      array->name = name;
      contents.arrays.push_back(placed_in(each, std::move(*array)));
      if (!each.deflated) contents.checked.push_back({each.offset, each.size, each.crc, name});
    } catch (const unreadable_type& cause) {
      contents.unreadable[name] = cause.what();
    }
    if (!names.insert(checked_name(name)).second) {
      throw malformed("It has the array {} twice.", excerpt(name));
    }
  }
  if (names.empty() && !members.empty()) {
    throw malformed("It is a zip archive of other files than .npy, such as {}. Unzip it.",
                    excerpt(members.front().name));
  }
  return contents;
}

file_contents refuse_pickle(const file_bytes& /*file*/) {
  throw malformed("It is a pickle, {}", pickle_remedy);
}

file_contents parse_torch_records(const file_bytes& file) {
  if (file.size == 0) throw malformed("It is empty.");
  if (file.size < 2 || file.read(0, 2) != "PK") {
    throw malformed("It is not a file of torch.save. hostlink.load reads safetensors.");
  }
  const std::vector<zip_member> members = list_zip(file);
  const std::string_view folder = pickle_folder(members);
  if (folder.empty()) {
    throw malformed(
        "It is a zip archive with no data.pkl in a folder, so torch.save did not write it. "
        "hostlink.load reads .npz files.");
  }
  file_contents contents;
  for (const zip_member& each : members) {
    if (!each.name.starts_with(folder)) continue;
    const array_ref form =
        form_of(dtype::uint8, {static_cast<std::int64_t>(each.size)}, "a member");
    contents.arrays.push_back(
        placed_in(each, {checked_name(each.name.substr(folder.size())), form}));
    // PyTorch writes zeros when it is told to compute no checksums.
    if (!each.deflated && each.crc != 0) {
      contents.checked.push_back({each.offset, each.size, each.crc, contents.arrays.back().name});
    }
  }
  return contents;
}

}  // namespace hostlink::detail
