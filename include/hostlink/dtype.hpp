#pragma once

#include <hostlink/api.hpp>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace hostlink {

/// An array's element type. The names are NumPy's and PyTorch's, but for `boolean`.
enum class dtype : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  longdouble,  ///< The host's `long double`.
  complex32,
  complex64,
  complex128,
  clongdouble,
  float8_e3m4,
  float8_e4m3,
  float8_e4m3b11fnuz,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e5m3fnu,
  float8_e8m0fnu,
  float4_e2m1fn_x2,  ///< Two values in one byte.
};

/// The bytes in one element.
[[nodiscard]] HOSTLINK_API std::size_t size_of(dtype type);

/// The enumerator's name, or "bool".
[[nodiscard]] HOSTLINK_API std::string_view to_string(dtype type);

namespace detail {

inline constexpr std::size_t dtype_count = static_cast<std::size_t>(dtype::float4_e2m1fn_x2) + 1;

template <class T>
consteval std::optional<dtype> find_dtype() {
  if constexpr (std::is_same_v<T, bool>) return dtype::boolean;
  if constexpr (std::is_same_v<T, std::byte>) return dtype::uint8;
  if constexpr (std::is_same_v<T, float>) return dtype::float32;
  if constexpr (std::is_same_v<T, double>) return dtype::float64;
  if constexpr (std::is_same_v<T, long double>) return dtype::longdouble;
  if constexpr (std::is_same_v<T, std::complex<float>>) return dtype::complex64;
  if constexpr (std::is_same_v<T, std::complex<double>>) return dtype::complex128;
  if constexpr (std::is_same_v<T, std::complex<long double>>) return dtype::clongdouble;
  if constexpr (std::is_integral_v<T> && sizeof(T) <= sizeof(std::int64_t)) {
    const dtype narrowest = std::is_signed_v<T> ? dtype::int8 : dtype::uint8;
    return static_cast<dtype>(static_cast<int>(narrowest) + __builtin_ctz(sizeof(T)));
  }
  return std::nullopt;
}

}  // namespace detail

/// The `dtype` of a built-in arithmetic type or a `std::complex`.
template <class T>
  requires(detail::find_dtype<std::remove_cv_t<T>>().has_value())
inline constexpr dtype dtype_of = detail::find_dtype<std::remove_cv_t<T>>().value_or(dtype{});

}  // namespace hostlink
