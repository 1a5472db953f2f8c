#include "fuzz/fuzz_input.hpp"
#include "io/archives.hpp"
#include "io/zip.hpp"

namespace hostlink::test {
namespace {

/// A deflated array must lie within its member, which must inflate to its size or be refused.
void check_deflated(const detail::file_bytes& file, const detail::listed_array& array) {
  const detail::zip_member& member = *array.inflated_from;
  check_bounds({{array}, {}}, member.size);
  std::uint64_t size = 0;
  try {
    detail::inflate_whole(file, member, [&](const std::string& piece) { size += piece.size(); });
    require(size == member.size);
  } catch (const detail::malformed&) {
    require(size <= member.size);
  }
}

void check_archive(const detail::file_bytes& file, decltype(&detail::parse_npz) parse) {
  detail::file_contents contents;
  try {
    contents = parse(file);
  } catch (const detail::malformed&) {
    return;
  }
  std::erase_if(contents.arrays, [&](const detail::listed_array& each) {
    if (each.inflated_from) check_deflated(file, each);
    return each.inflated_from != nullptr;
  });
  check_bounds(contents, file.size);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  detail::file_bytes file = file_of({data, size});
  file.void_type = dtype::bfloat16;
  check_archive(file, detail::parse_npz);
  check_archive(file, detail::parse_torch_records);
  return 0;
}

}  // namespace hostlink::test
