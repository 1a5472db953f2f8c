// Plays the stream and two workers against a real lane, in every order that small jobs allow.
#include "staging/lane.hpp"

#include <cstring>
#include <deque>
#include <set>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::direction;
using detail::lane;

class byte_work final : public detail::host_work {
 public:
  byte_work(direction way, bytes& host) : way_(way), host_(host) {}
  void run(std::size_t offset, std::byte* slot, std::size_t size) const override {
    way_ == direction::upload ? std::memcpy(slot, &host_[offset], size)
                              : std::memcpy(&host_[offset], slot, size);
  }

 private:
  direction way_;
  bytes& host_;
};

enum class lane_move { stream, claim, finish_first, finish_second, fail };

/// An upload and a download of the same bytes, in either order, queued in one lane.
class lane_game {
 public:
  lane_game(direction first, const detail::slot_plan& plan) {
    // The first source gets its bytes from earlier work in the stream.
    bytes& source = first == direction::upload ? near_[0] : far_[0];
    near_.fill(bytes(plan.bytes));
    far_ = near_;
    stream_.emplace_back([&source, this] { return source = values_, true; });
    values_ = pattern(plan.bytes, 1);
    const bool upload_first = first == direction::upload;
    queue({first, plan}, near_[0], far_[0]);
    // The second job moves what the first one delivered.
    queue({upload_first ? direction::download : direction::upload, plan},
          near_[upload_first ? 1 : 0], far_[upload_first ? 0 : 1]);
    result_ = upload_first ? &near_[1] : &far_[1];
  }

  /// False if the move is not possible now.
  bool play(lane_move next) {
    if (next == lane_move::stream) {
      if (stream_.empty() || !stream_.front()()) return false;
      stream_.pop_front();
    } else if (next == lane_move::claim) {
      const auto piece = held_.size() < 2 ? lane_.claim(detail::work_kind::memory) : std::nullopt;
      if (!piece) return false;
      held_.emplace_back(claims_++, *piece);
    } else if (next == lane_move::fail) {
      if (failed_ || jobs_[0]->finished()) return false;
      failed_ = true;
      lane_.fail(*jobs_[0], std::make_exception_ptr(std::runtime_error("planted")));
    } else {
      const std::ptrdiff_t which = next == lane_move::finish_first ? 0 : 1;
      if (which >= std::ssize(held_)) return false;
      lane_.run(held_[which].second);
      held_.erase(held_.begin() + which);
    }
    return true;
  }

  /// All that later moves depend on.
  [[nodiscard]] bytes state() const {
    bytes all{static_cast<std::uint8_t>(stream_.size()), claims_,
              static_cast<std::uint8_t>(failed_)};
    for (const auto& each : held_) all.push_back(each.first);
    // After a failure, the bytes are unspecified.
    if (failed_) return all;
    for (const bytes& each : {near_[0], near_[1], far_[0], far_[1]}) {
      all.insert(all.end(), each.begin(), each.end());
    }
    all.insert(all.end(), memory_.begin(), memory_.begin() + ring_bytes);
    return all;
  }

  [[nodiscard]] bool ended_well() const {
    return stream_.empty() && !lane_.busy() && (failed_ || *result_ == values_);
  }

 private:
  static constexpr std::size_t ring_bytes = 8;

  void queue(const detail::protocol& terms, bytes& host, bytes& device) {
    const auto job =
        std::make_shared<detail::job>(terms, std::make_shared<byte_work>(terms.way, host));
    lane_.submit(jobs_.emplace_back(job));
    const auto counter = [](detail::counter_value of) { return of.on_host; };
    for (std::size_t step = 0; step <= terms.plan.steps(); ++step) {
      if (const auto write = lane_.device_counter_at(*job, terms.before(step).write_device)) {
        stream_.emplace_back([=] { return *counter(*write) = write->value, true; });
      }
      if (const auto wait = lane_.host_counter_at(*job, terms.before(step).wait_for_host)) {
        stream_.emplace_back(
            [=] { return static_cast<std::int32_t>(*counter(*wait) - wait->value) >= 0; });
      }
      if (step == terms.plan.steps()) break;
      stream_.emplace_back([terms, step, &device, this] {
        const std::size_t offset = step * terms.plan.slot_bytes;
        // The device does to a slot what a worker does for the opposite direction.
        byte_work(terms.way == direction::upload ? direction::download : direction::upload, device)
            .run(offset, &lane_.ring()[terms.plan.ring_offset(offset)],
                 terms.plan.step_bytes(step));
        return true;
      });
    }
  }

  alignas(4) std::array<std::uint8_t, ring_bytes + (4 * KiB)> memory_{};
  lane lane_{std::as_writable_bytes(std::span(memory_)),
             reinterpret_cast<std::byte*>(memory_.data()), -1};
  bytes values_;
  std::array<bytes, 2> near_;  // On the host, and on the device.
  std::array<bytes, 2> far_;
  const bytes* result_;
  std::deque<std::function<bool()>> stream_;
  std::vector<std::shared_ptr<detail::job>> jobs_;
  std::vector<std::pair<std::uint8_t, lane::piece>> held_;
  std::uint8_t claims_ = 0;
  bool failed_ = false;
};

/// Returns how many states there are. A lane cannot be copied, so each is reached by playing again.
std::size_t explore(direction first, const detail::slot_plan& plan) {
  std::set<bytes> seen;
  for (std::vector<std::vector<lane_move>> open(1); !open.empty();) {
    const std::vector<lane_move> moves = std::move(open.back());
    open.pop_back();
    bool stuck = true;
    for (const lane_move next : {lane_move::fail, lane_move::stream, lane_move::claim,
                                 lane_move::finish_first, lane_move::finish_second}) {
      lane_game game(first, plan);
      for (const lane_move each : moves) game.play(each);
      if (game.play(next)) {
        stuck = stuck && next == lane_move::fail;
        if (seen.insert(game.state()).second) open.emplace_back(moves).push_back(next);
      } else if (stuck && next == lane_move::finish_second && !game.ended_well()) {
        ADD_FAILURE() << "stalled, or wrong bytes, after " << moves.size() << " moves";
        return seen.size();
      }
    }
  }
  return seen.size();
}

TEST(lane, delivers_every_byte_and_releases_its_stream_in_every_order) {
  std::size_t states = 0;
  for (const direction first : {direction::upload, direction::download}) {
    for (const std::size_t slots : {1, 2, 3}) {
      for (std::size_t size = 1; size <= 7; ++size) {
        SCOPED_TRACE(testing::Message() << size << " bytes in " << slots << " slots");
        states += explore(first, {size, 2, slots, 1, size % slots});
      }
    }
  }
  EXPECT_GT(states, 10'000U);
}

}  // namespace
}  // namespace hostlink::test
