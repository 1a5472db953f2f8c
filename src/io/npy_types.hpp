// The types of the .npy format, which are whatever numpy.dtype takes.
#pragma once

#include <hostlink/dtype.hpp>

#include <bit>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace hostlink::detail {

/// What a header's `descr` names. A void type is `void_type`, if NumPy lacks that and it has the
/// right size. Throws `unreadable_type`.
std::pair<dtype, std::endian> npy_type_of(std::string_view descr, std::optional<dtype> void_type);

/// Such as "f4". Empty for a type that NumPy lacks.
std::optional<std::string> npy_code_of(dtype type);

}  // namespace hostlink::detail
