#include "io/json.hpp"

#include <hostlink/error.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <vector>

#include "base/refuse.hpp"
#include "io/parsing.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t max_depth = 64;

/// One object's keys. Sorting them at its end misses the cache far less than a hash table would.
class key_list {
 public:
  void add(std::string_view name) {
    keys_.push_back({std::hash<std::string_view>()(name), characters_.size(), name.size()});
    characters_ += name;
  }

  /// Empties the list, and throws if it had a key twice.
  void finish(std::string_view what) {
    std::ranges::sort(keys_, [&](const key& a, const key& b) {
      return a.hash != b.hash ? a.hash < b.hash : name_of(a) < name_of(b);
    });
    const auto twice = std::ranges::adjacent_find(keys_, [&](const key& a, const key& b) {
      return a.hash == b.hash && name_of(a) == name_of(b);
    });
    if (twice != keys_.end()) {
      throw malformed("{} has the name {} twice.", what, excerpt(name_of(*twice)));
    }
    keys_.clear();
    characters_.clear();
  }

 private:
  struct key {
    std::size_t hash;
    std::size_t start;
    std::size_t size;
  };

  [[nodiscard]] std::string_view name_of(const key& each) const {
    return std::string_view(characters_).substr(each.start, each.size);
  }

  std::vector<key> keys_;
  std::string characters_;
};

/// nlohmann/json's event interface. Its tree would hide duplicate keys, and the callback that could
/// show them takes quadratic time.
class walker {
 public:
  using kind = json_value::kind;

  walker(std::string_view what, const json_visitor& visit) : what_(what), visit_(visit) {}

  bool null() { return value({kind::null}); }
  bool boolean(bool is_true) { return value({kind::other, is_true ? "true" : "false"}); }
  bool number_integer(std::int64_t number) { return value({kind::other, std::to_string(number)}); }
  bool number_unsigned(std::uint64_t number) { return value({kind::whole_number, {}, number}); }
  bool number_float(double, const std::string& digits) { return value({kind::other, digits}); }
  bool string(const std::string& text) { return value({kind::string, text}); }
  bool binary(const nlohmann::json::binary_t&) { return value({}); }
  bool start_object(std::size_t) { return start(kind::object); }
  bool start_array(std::size_t) { return start(kind::array); }
  bool end_object() { return end(); }
  bool end_array() { return end(); }

  bool key(const std::string& name) {
    keys_.at(path_.size() - 1).add(name);
    path_.back() = name;
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const std::exception& failure) {
    std::string_view cause = failure.what();
    if (const auto start = cause.find(" - "); start != std::string_view::npos) {
      cause.remove_prefix(start + 3);
    }
    throw malformed("{} is not valid JSON at byte {}: {}.", what_, position, excerpt(cause));
  }

 private:
  bool value(const json_value& next) {
    visit_(path_, next);
    return true;
  }

  bool start(kind container) {
    if (path_.size() == max_depth) {
      throw malformed("{} is nested too deep: more than {} levels.", what_, max_depth);
    }
    value({container});
    path_.emplace_back();
    return true;
  }

  bool end() {
    path_.pop_back();
    keys_.at(path_.size()).finish(what_);
    return true;
  }

  std::string_view what_;
  const json_visitor& visit_;
  std::vector<std::string> path_;
  std::array<key_list, max_depth> keys_;
};

}  // namespace

void walk_json(std::string_view json, std::string_view what, const json_visitor& visit) {
  // The parser would take it for the end of the text.
  if (const auto at = json.find('\0'); at != std::string_view::npos) {
    throw malformed("{} is not valid JSON: byte {} is null.", what, at);
  }
  walker events(what, visit);
  nlohmann::json::sax_parse(json.data(), json.data() + json.size(), &events);
}

std::string json_string(const std::string& value) {
  try {
    return nlohmann::json(value).dump();
  } catch (const nlohmann::json::type_error&) {
    refuse(text("{} is not UTF-8.", excerpt(value)));
  }
}

}  // namespace hostlink::detail
