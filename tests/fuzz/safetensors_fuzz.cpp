#include "fuzz/fuzz_input.hpp"
#include "io/formats.hpp"
#include "io/safetensors.hpp"
#include "io/shard_index.hpp"

namespace hostlink::test {
namespace {

void check_round_trip(const detail::file_contents& contents) {
  named_arrays arrays;
  std::size_t bytes = 0;
  for (const detail::listed_array& each : contents.arrays) {
    require(arrays.emplace(each.name, each.form).second);
    bytes += each.form.size_bytes();
  }
  const detail::file_layout layout = detail::lay_out_safetensors(arrays, contents.metadata);
  const std::string written = layout.header + std::string(bytes, '\0');
  try {
    const detail::file_contents again = detail::parse_safetensors(file_of(written));
    require(again.metadata == contents.metadata && again.arrays.size() == arrays.size());
    for (const detail::listed_array& each : again.arrays) {
      check_same(each, *std::ranges::find(layout.arrays, each.name, &detail::listed_array::name));
    }
  } catch (const detail::malformed&) {
    require(false);
  }
}

template <class Parse>
void try_parsing(std::string_view input, const Parse& parse) {
  try {
    parse(file_of(input));
  } catch (const detail::malformed&) {  // NOLINT(bugprone-empty-catch): the one way to refuse.
  }
}

void check_safetensors(const detail::file_bytes& file) {
  const detail::file_contents contents = detail::parse_safetensors(file);
  check_bounds(contents, file.size);
  check_round_trip(contents);
}

void check_index(const detail::file_bytes& file) {
  for (const auto& [shard, tensors] : detail::parse_shard_index(file).shards) {
    require(!shard.starts_with('/') && !shard.starts_with("../") && shard != "..");
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view input(data, size);
  try_parsing(input, detail::format_of);
  try_parsing(input, check_safetensors);
  try_parsing(input, check_index);
  // Again with the length right, which mutations seldom leave it. The data follow the last brace.
  const std::size_t length = input.rfind('}') + 1;
  try_parsing(detail::to_little_endian(length, 8).append(input), check_safetensors);
  return 0;
}

}  // namespace hostlink::test
