// A checkpoint's manifest and state, and the footer of a distributed checkpoint's files.
#include "base/crc32.hpp"
#include "fuzz/fuzz_input.hpp"
#include "io/checksum_footer.hpp"
#include "io/manifest.hpp"

namespace hostlink::test {
namespace {

template <class Parse>
void try_parsing(const Parse& parse) {
  try {
    parse();
  } catch (const detail::malformed&) {  // NOLINT(bugprone-empty-catch): the one way to refuse.
  }
}

void check_inside(const std::string& path) {
  require(!path.starts_with('/') && !path.starts_with("../") && path != "..");
}

void check_manifest(const std::string& input) {
  const detail::file_contents contents = detail::parse_index_or_manifest(file_of(input));
  check_inside(contents.state_file);
  for (const auto& [shard, tensors] : contents.shards) check_inside(shard);
}

void check_footer(const std::string& input) {
  const auto footer = detail::parse_footer(file_of(input));
  if (!footer) return;
  std::uint64_t end = 0;
  for (const detail::summed_range& each : footer->ranges) {
    require(each.offset >= end && each.offset <= input.size() &&
            each.size <= input.size() - each.offset);
    end = each.end();
  }
  for (const std::string& each : footer->companions) check_inside(each);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string input(data, size);
  detail::is_manifest(input);
  try_parsing([&] { detail::files_of_manifest(input); });
  try_parsing([&] { detail::check_state(input); });
  try_parsing([&] { check_manifest(input); });
  try_parsing([&] { check_footer(input); });
  // Again as the table of a footer whose length and checksum are right, as mutations seldom are.
  const std::string sealed = std::string(1000, '\0') + input + detail::to_little_endian(size, 8) +
                             detail::to_little_endian(detail::crc32_of(input), 4) +
                             "hostlink-crc32-1";
  try_parsing([&] { check_footer(sealed); });
  return 0;
}

}  // namespace hostlink::test
