#include "store/staging_speed.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/settings.hpp"
#include "base/waiting.hpp"
#include "memory/workspace.hpp"
#include "staging/stream_enqueuer.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

static_assert(tuning::lane_bytes / tuning::min_slots <= tuning::window_bytes);

/// Uploads every slot to one window, where nothing reads it.
class discarding final : public device_work {
 public:
  explicit discarding(std::byte* window) : window_(window) {}

  void enqueue(stream_enqueuer& stream, std::size_t /*offset*/, std::span<std::byte> slot,
               endpoint /*memory*/) const override {
    driver::get().copy(stream.stream(), window_, slot.data(), slot.size());
  }
  [[nodiscard]] bool only_copies() const override { return true; }

 private:
  std::byte* window_;
};

/// Leaves a slot as it is, so that the link alone sets the pace.
class no_filling final : public host_work {
 public:
  void run(std::size_t /*offset*/, std::byte* /*slot*/, std::size_t /*bytes*/) const override {}
};

double upload_speed(std::span<const std::byte> source, bool fills, const workspace& space,
                    bound_stream stream) {
  const segment whole{.src = source.data(), .bytes = source.size(), .to = space.end()};
  transfer_plan plan{.context = survey({&whole, 1}, stream, caller::waits)};
  staged_work& work = plan.legs.emplace_back(leg_for_device_work({whole}, plan.context)).work;
  work.device = std::make_shared<discarding>(space.window(0));
  if (!fills) work.host = std::make_shared<no_filling>();
  const clock::time_point begun = clock::now();
  submit(plan, stream, {caller::waits});
  return static_cast<double>(source.size()) /
         std::chrono::duration<double>(clock::now() - begun).count();
}

struct known_speeds {
  std::mutex mutex;
  std::map<std::pair<int, int>, bool> falls_short;  // By device and number of workers.
};

}  // namespace

bool staging_falls_short(std::span<const std::byte> sample, bound_stream stream) {
  static auto* const known = new known_speeds;
  const std::pair key(stream.device, settings::get().threads());
  {
    const std::lock_guard lock(known->mutex);
    if (known->falls_short.contains(key)) return known->falls_short.at(key);
  }
  if (sample.size() < tuning::staging_trial_bytes) return false;
  const workspace_lease lease(stream, workspace_use::once);
  if (!lease.get()) return false;

  const check_scope none;
  const double enough =
      tuning::pinning_share_of_link *
      upload_speed(sample.first(tuning::link_trial_bytes), false, *lease.get(), stream);
  const auto too_slow = [&] {
    return upload_speed(sample.first(tuning::staging_trial_bytes), true, *lease.get(), stream) <
           enough;
  };
  // One slow trial may be another process's doing.
  const bool answer = std::ranges::all_of(std::array{1, 2}, [&](int) { return too_slow(); });
  const std::lock_guard lock(known->mutex);
  return known->falls_short[key] = answer;
}

}  // namespace hostlink::detail
