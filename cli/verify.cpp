#include "verify.hpp"

#include <hostlink/verify.hpp>

#include <cstdio>

#include "base/text.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace hostlink::cli {
namespace {

std::string_view verdict_on(const verification& found) {
  if (!found.damaged.empty()) return "damaged";
  return found.unchecked.empty() ? "intact" : "no_checksums";
}

std::string verification_json(const verification& found) {
  const auto texts = [](const std::vector<std::filesystem::path>& paths) {
    return std::vector<std::string>(paths.begin(), paths.end());
  };
  json document = new_document("verify");
  document["verdict"] = verdict_on(found);
  document["checked_bytes"] = found.checked_bytes;
  document["intact"] = texts(found.intact);
  document["no_checksums"] = texts(found.unchecked);
  document["damaged"] = json::array();
  for (const verification::damage& each : found.damaged) {
    document["damaged"].push_back({{"file", each.file.native()},
                                   {"tensor", each.tensor.empty() ? json() : json(each.tensor)},
                                   {"cause", each.cause}});
  }
  return json_text(document);
}

std::string files_text(std::size_t count) {
  return detail::text("{} file{}", count, count == 1 ? "" : "s");
}

std::string verification_text(const verification& found) {
  std::string lines;
  for (const verification::damage& each : found.damaged) {
    lines += printable(detail::text("Damaged: {}: {}", each.file.native(), each.cause)) + "\n";
  }
  if (!found.intact.empty()) {
    lines +=
        detail::text("Intact: {}, with every checksum right.\n", files_text(found.intact.size()));
  }
  if (!found.unchecked.empty()) {
    lines += detail::text("No checksums: {}, with nothing wrong in what can be checked without.\n",
                          files_text(found.unchecked.size()));
  }
  return lines;
}

verification verify_with_progress(const std::string& path) {
  const progress_line line;
  return verify(path, [&](std::size_t done, std::size_t total) {
    line.show(detail::text("Checked {} of {}", detail::size_text(done), detail::size_text(total)));
  });
}

}  // namespace

bool run_verify(const verify_options& options) {
  const verification found = verify_with_progress(options.path);
  std::fputs((options.json ? verification_json(found) : verification_text(found)).c_str(), stdout);
  return found.damaged.empty();
}

}  // namespace hostlink::cli
