#include "array/conversion.hpp"

#include "base/text.hpp"

namespace hostlink::detail {

bool conversion::can_fail() const {
  if (from == to || family_of(to) == family::real) return false;
  if (family_of(from) == family_of(to)) return dst_bytes < src_bytes;
  return family_of(from) == family::signed_integer || dst_bytes <= src_bytes;
}

bool converts(dtype from, dtype to) {
  if (family_of(from) == family::other || family_of(to) == family::other) return false;
  return family_of(from) != family::real || family_of(to) == family::real;
}

conversion conversion_between(dtype from, dtype to) {
  return {from, to, static_cast<std::uint8_t>(size_of(from)),
          static_cast<std::uint8_t>(size_of(to))};
}

misfit_error::misfit_error(const conversion& of, std::uint64_t widened)
    : error(errc::overflow, text("The {} value {} does not fit in {}.", to_string(of.from),
                                 family_of(of.from) == family::signed_integer
                                     ? text("{}", static_cast<std::int64_t>(widened))
                                     : text("{}", widened),
                                 to_string(of.to))),
      widened_(widened) {}

}  // namespace hostlink::detail
