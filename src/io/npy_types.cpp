#include "io/npy_types.hpp"

#include <algorithm>
#include <array>

#include "io/parsing.hpp"

namespace hostlink::detail {
namespace {

struct npy_type {
  dtype type;
  /// The spelling that NumPy writes, and then the others that it reads on 64-bit Linux.
  std::string_view spellings;
};

constexpr auto npy_types = std::to_array<npy_type>({
    {dtype::boolean, "b1 ? bool bool_"},
    {dtype::int8, "i1 b int8 byte"},
    {dtype::int16, "i2 h int16 short"},
    {dtype::int32, "i4 i int32 intc"},
    {dtype::int64, "i8 l q p n int64 int int_ intp long longlong"},
    {dtype::uint8, "u1 B uint8 ubyte"},
    {dtype::uint16, "u2 H uint16 ushort"},
    {dtype::uint32, "u4 I uint32 uintc"},
    {dtype::uint64, "u8 L Q P N uint64 uint uintp ulong ulonglong"},
    {dtype::float16, "f2 e float16 half"},
    {dtype::float32, "f4 f float32 single"},
    {dtype::float64, "f8 d float64 float double"},
    {dtype::longdouble, "f16 g float128 longdouble"},
    {dtype::complex64, "c8 F complex64 csingle"},
    {dtype::complex128, "c16 D complex128 complex cdouble"},
    {dtype::clongdouble, "c32 G complex256 clongdouble"},
});

/// NumPy saves the types of ml_dtypes as so many bytes, and float8_e5m2 as a float of one.
dtype type_of_void(std::string_view descr, std::size_t bytes, std::optional<dtype> wanted) {
  if (wanted && !npy_code_of(*wanted) && size_of(*wanted) == bytes) return *wanted;
  throw unreadable_type(
      "Its type {} gives only the size of an element, which is how NumPy saves {}. Give the type "
      "that it holds as dtype.",
      excerpt(descr), bytes == 2 ? "bfloat16" : "a float8");
}

}  // namespace

std::pair<dtype, std::endian> npy_type_of(std::string_view descr, std::optional<dtype> void_type) {
  std::string_view code = descr;
  const std::endian order = code.starts_with('>') ? std::endian::big : std::endian::little;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O') || code == "object") {
    throw unreadable_type("It holds pickled Python objects, which hostlink never runs.");
  }
  if (code == "V1" || code == "f1" || code == "V2") {
    return {type_of_void(descr, code == "V2" ? 2 : 1, void_type), order};
  }
  for (const npy_type& each : npy_types) {
    if (std::ranges::count(split(each.spellings, ' '), code) > 0) return {each.type, order};
  }
  throw unreadable_type("Its type {} is not numeric.", excerpt(descr));
}

std::optional<std::string> npy_code_of(dtype type) {
  const auto* found = std::ranges::find(npy_types, type, &npy_type::type);
  if (found == npy_types.end()) return std::nullopt;
  return std::string(split(found->spellings, ' ').front());
}

}  // namespace hostlink::detail
