#include "output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/text.hpp"

namespace hostlink::cli {

json new_document(std::string_view command) {
  // Raise it when a field is removed or changes its meaning, but not when one is added.
  constexpr int schema_version = 1;
  return {{"schema_version", schema_version},
          {"command", command},
          {"hostlink_version", HOSTLINK_VERSION}};
}

std::string json_text(const json& value, int indent) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace) + (indent < 0 ? "" : "\n");
}

std::string printable(std::string_view text) {
  std::string valid = json::parse(json_text(text, -1));
  for (std::size_t at = 0; at < valid.size(); ++at) {
    const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(valid[index]); };
    if (byte(at) < 0x20 || byte(at) == 0x7F) valid[at] = ' ';
    if (byte(at) == 0xC2 && byte(at + 1) < 0xA0) valid.replace(at, 2, " ");
  }
  return valid;
}

std::string wrapped(std::string_view lead, std::string_view text) {
  constexpr std::size_t width = 100;
  std::string lines(lead);
  std::size_t column = lead.size();
  for (const std::string_view word : detail::split(text, ' ')) {
    if (column > lead.size()) {
      const bool fits = column + 1 + word.size() <= width;
      lines += fits ? " " : "\n" + std::string(lead.size(), ' ');
      column = fits ? column + 1 : lead.size();
    }
    lines += word;
    column += word.size();
  }
  return lines + "\n";
}

result_file::result_file(const std::optional<std::string>& path) : path_(path.value_or("stderr")) {
  if (!path) return;
  file_ = detail::descriptor(path_, O_WRONLY | O_CREAT | O_EXCL);
  created_ = static_cast<bool>(file_);
  if (!file_ && errno == EEXIST) file_ = detail::descriptor(path_, O_WRONLY | O_CREAT | O_APPEND);
  if (!file_) throw detail::io_error(path_, "Opening it for the result");
}

result_file::~result_file() {
  if (created_ && !begun_) unlink(path_.c_str());
}

void result_file::write(std::string_view text) {
  // What a name such as /dev/stdout leads to may hold the command's own output.
  if (!std::exchange(begun_, true) && file_ && !path_.starts_with("/dev/std") &&
      !path_.starts_with("/dev/fd/") && S_ISREG(file_.status(path_).st_mode) &&
      ftruncate(file_.get(), 0) != 0) {
    throw detail::io_error(path_, "Writing the result");
  }
  while (!text.empty()) {
    const ssize_t count = detail::uninterrupted(
        [&] { return ::write(file_ ? file_.get() : STDERR_FILENO, text.data(), text.size()); });
    if (count < 0) throw detail::io_error(path_, "Writing the result");
    text.remove_prefix(count);
  }
}

}  // namespace hostlink::cli
