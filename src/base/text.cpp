#include "base/text.hpp"

#include <array>
#include <utility>

namespace hostlink::detail {

std::string vtext(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

std::string size_text(std::size_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return text("{:.4g} {}", value, units.at(unit));
}

std::string time_text(double seconds) {
  if (seconds < 1e-3) return text("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? text("{:.2f} ms", seconds * 1e3) : text("{:.2f} s", seconds);
}

std::string escaped(std::string_view untrusted, std::size_t longest) {
  const auto code_at = [&](std::size_t at) {
    return at < untrusted.size() ? static_cast<unsigned char>(untrusted[at]) : 0;
  };
  std::string shown;
  std::size_t at = 0;
  // A cut never falls inside a character of UTF-8.
  for (; at < untrusted.size() && at < longest + ((code_at(at) & 0xC0) == 0x80 ? 3 : 0); ++at) {
    // The controls from U+0080 to U+009F steer terminals too.
    const bool wide_control = code_at(at) == 0xC2 && (code_at(at + 1) & 0xE0) == 0x80;
    if (wide_control) ++at;
    const bool control = wide_control || code_at(at) < ' ' || code_at(at) == 0x7F;
    shown += control ? text("\\x{:02x}", code_at(at)) : std::string(1, untrusted[at]);
  }
  return at < untrusted.size() ? shown + "..." : shown;
}

std::string excerpt(std::string_view untrusted) { return text("\"{}\"", escaped(untrusted, 200)); }

std::string_view trimmed(std::string_view input) {
  constexpr std::array<std::string_view, 7> spaces{" ",      "\t",     "\r",    "\n",
                                                   "\u00A0", "\u202F", "\uFEFF"};
  for (std::size_t before = 0; std::exchange(before, input.size()) != input.size();) {
    for (const std::string_view space : spaces) {
      if (input.starts_with(space)) input.remove_prefix(space.size());
      if (input.ends_with(space)) input.remove_suffix(space.size());
    }
    for (const char quote : {'"', '\''}) {
      if (input.size() > 1 && input.front() == quote && input.back() == quote) {
        input = input.substr(1, input.size() - 2);
      }
    }
  }
  return input;
}

std::string some_of(const std::vector<std::string>& names, std::size_t most) {
  std::string list;
  for (std::size_t index = 0; index < std::min(most, names.size()); ++index) {
    list += text("{}{}", index > 0 ? ", " : "", excerpt(names[index]));
  }
  return names.size() > most ? text("{} and {} more", list, names.size() - most) : list;
}

std::string lower_case(std::string_view input) {
  std::string result(input);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::vector<std::string_view> split(std::string_view input, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; (at = input.find(separator)) != std::string_view::npos;) {
    parts.push_back(input.substr(0, at));
    input.remove_prefix(at + 1);
  }
  parts.push_back(input);
  return parts;
}

}  // namespace hostlink::detail
