#include "fuzz/fuzz_input.hpp"
#include "io/npy.hpp"

namespace hostlink::test {
namespace {

void check_npy(std::string_view input) {
  detail::file_contents contents;
  try {
    contents = detail::parse_npy(file_of(input));
  } catch (const detail::malformed&) {
    return;
  }
  check_bounds(contents, input.size());
  const array_ref& form = contents.arrays.at(0).form;
  const detail::file_layout layout = detail::lay_out_npy(form);
  const std::string written = layout.header + std::string(form.size_bytes(), '\0');
  check_same(detail::parse_npy(file_of(written)).arrays.at(0), layout.arrays.at(0));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view input(data, size);
  check_npy(input);
  // Again with the start right, which mutations seldom leave it. The data follow the last brace.
  check_npy(detail::text("{}{}{}{}", detail::npy_magic, detail::to_little_endian(2, 2),
                         detail::to_little_endian(input.rfind('}') + 1, 4), input));
  return 0;
}

}  // namespace hostlink::test
