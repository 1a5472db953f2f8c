#include "codec/host_rows.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "codec/row_fetch.hpp"
#include "codec/row_plan.hpp"

namespace hostlink::detail::codec {
namespace {

/// A team of one thread.
class lone_thread {
 public:
  static unsigned rank() { return 0; }
  static unsigned size() { return 1; }
  static void sync() {}
  static unsigned long long least(unsigned long long value) { return value; }

  template <class Value>
  static Value add(Value* sum, Value more) {
    return std::exchange(*sum, *sum + more);
  }
  static void raise(std::uint32_t* most, std::uint32_t value) { *most = std::max(*most, value); }
  static std::uint32_t exchange(std::uint32_t* place, std::uint32_t value) {
    return std::exchange(*place, value);
  }
  // NOLINTNEXTLINE(readability-non-const-parameter): the atomic_ref writes it.
  static void publish(unsigned long long* place, unsigned long long value) {
    std::atomic_ref(*place).store(value);
  }

  std::byte* stage() { return stage_.data(); }
  static void copy(std::byte* dst, const std::byte* src, unsigned bytes) {
    std::copy_n(src, bytes, dst);
  }
  static tile_move once(const auto& action) { return action(); }
  static void for_groups(const auto& action) {
    std::array<unsigned, tiers> escaped{};
    const auto before = [&](unsigned tier, unsigned more) { return add(&escaped.at(tier), more); };
    for (unsigned group = 0; group < tile_groups; ++group) action(group, before);
  }

 private:
  alignas(alignment) std::array<std::byte, row_part_bytes> stage_{};
};

}  // namespace

void plan_rows_on_host(const row_work& work) {
  lone_thread team;
  row_planner(work, team).run();
}

void fetch_rows_on_host(const row_work& work, row_origin origin) {
  lone_thread team;
  work.most_prefetched > 0 ? prefetch_rows(work, origin, 0, 1, team)
                           : fetch_rows(work, origin, 0, 1, team);
}

}  // namespace hostlink::detail::codec
