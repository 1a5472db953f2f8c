#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "output.hpp"

namespace hostlink::cli {

/// Something that slows copies down.
struct finding {
  std::string_view id;  ///< For scripts.
  std::string summary;
  std::string evidence;
  std::string remedy;
};

inline json json_of(const finding& each) {
  return {{"id", each.id},
          {"summary", each.summary},
          {"evidence", each.evidence},
          {"remedy", each.remedy}};
}

inline std::string findings_text(const std::vector<finding>& findings) {
  std::string lines;
  for (const finding& each : findings) {
    lines += "\n" + wrapped(detail::text("{}. ", &each - findings.data() + 1), each.summary) +
             wrapped("   Evidence: ", each.evidence) + wrapped("   Remedy:   ", each.remedy);
  }
  return lines;
}

}  // namespace hostlink::cli
