#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace hostlink::detail {

std::string vtext(fmt::string_view format, fmt::format_args arguments);

/// `fmt::format`, with the formatter compiled once instead of in every file.
template <class... Args>
std::string text(fmt::format_string<const Args&...> format, const Args&... arguments) {
  return vtext(format, fmt::make_format_args(arguments...));
}

/// A size for people, such as "17 B" or "129.5 MiB".
std::string size_text(std::size_t bytes);

/// A time for people, such as "5.8 us" or "126.95 ms".
std::string time_text(double seconds);

/// A user's or a file's text, with control characters escaped, and cut after `longest` bytes.
std::string escaped(std::string_view untrusted, std::size_t longest);

/// A name in quotes, short and plain enough for a message.
std::string excerpt(std::string_view untrusted);

/// Such as `"a", "b", "c" and 5 more`.
std::string some_of(const std::vector<std::string>& names, std::size_t most = 3);

/// `input` without the white space around it, no-break spaces included, and without the quotes that
/// an environment file leaves on a value.
std::string_view trimmed(std::string_view input);

std::string lower_case(std::string_view input);

/// The parts between separators, empty ones too.
std::vector<std::string_view> split(std::string_view input, char separator);

}  // namespace hostlink::detail
