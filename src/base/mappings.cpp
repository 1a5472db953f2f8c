#include "base/mappings.hpp"

#include <fstream>
#include <locale>
#include <sstream>
#include <string>

namespace hostlink::detail {

mapping_facts describe_mapping(address_range range) {
  std::ifstream maps("/proc/self/maps");
  if (!maps) return {.file_backed = true};
  mapping_facts facts;
  std::istringstream fields;
  fields.imbue(std::locale::classic());
  for (std::string line; range.begin < range.end && std::getline(maps, line);) {
    address_range area;
    char dash = 0;
    std::string permissions;
    std::string skipped;
    std::uint64_t inode = 0;
    fields.clear();
    fields.str(line);
    fields >> std::hex >> area.begin >> dash >> area.end >> permissions >> skipped >> skipped >>
        std::dec >> inode;
    if (!fields || area.end <= range.begin) continue;
    if (area.begin > range.begin) break;
    facts.readable = facts.readable && permissions.at(0) == 'r';
    facts.writable = facts.writable && permissions.at(1) == 'w';
    facts.file_backed = facts.file_backed || inode != 0;
    range.begin = area.end;
  }
  return range.begin < range.end ? mapping_facts{false, false} : facts;
}

}  // namespace hostlink::detail
