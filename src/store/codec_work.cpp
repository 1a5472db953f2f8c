#include "store/codec_work.hpp"

#include <algorithm>
#include <utility>

namespace hostlink::detail {
namespace {

/// Work that passes a slot's bytes through the windows of the rounds that they belong to.
class windowed_work : public device_work {
 public:
  windowed_work(std::shared_ptr<const block_schedule> schedule,
                std::shared_ptr<const workspace> space)
      : schedule_(std::move(schedule)), space_(std::move(space)) {}

  void enqueue(stream_enqueuer& stream, std::size_t offset, std::span<std::byte> slot,
               endpoint memory) const final {
    const std::span rounds = schedule_->rounds();
    const std::size_t slot_end = offset + slot.size();
    auto each = std::ranges::upper_bound(rounds, offset, {}, &block_schedule::round::end);
    for (; each != rounds.end() && each->begin < slot_end; ++each) {
      const std::size_t begin = std::max(offset, each->begin);
      const std::size_t end = std::min(slot_end, each->end);
      enqueue_share(stream, {.round = static_cast<std::size_t>(each - rounds.begin()),
                             .offset = begin,
                             .bytes = slot.subspan(begin - offset, end - begin),
                             .memory = memory,
                             .opens = begin == each->begin,
                             .closes = end == each->end});
    }
  }

  void rejoin(bound_stream stream) const final {
    driver::get().wait_stream_or_sync(stream, space_->side());
  }

  [[nodiscard]] bool only_copies() const final { return true; }

 protected:
  /// What one slot has of one round.
  struct share {
    std::size_t round;
    std::size_t offset;
    std::span<std::byte> bytes;
    endpoint memory;
    bool opens;
    bool closes;
  };

  virtual void enqueue_share(stream_enqueuer& stream, const share& part) const = 0;

  std::shared_ptr<const block_schedule> schedule_;
  std::shared_ptr<const workspace> space_;
};

class packing final : public windowed_work {
 public:
  using windowed_work::windowed_work;

 protected:
  void enqueue_share(stream_enqueuer& stream, const share& part) const override {
    driver& gpu = driver::get();
    if (part.opens) {
      gpu.wait_stream(space_->side(), stream.stream());  // The other window has been sent by then.
      if (part.round == 0) pack(stream, 0);
      if (part.round + 1 < schedule_->rounds().size()) pack(stream, part.round + 1);
      gpu.wait_event(stream.stream(), space_->passed(part.round));
    }
    gpu.copy(stream.stream(), part.bytes.data(),
             schedule_->place(window_of(part.round), part.round, part.offset), part.bytes.size());
  }

 private:
  [[nodiscard]] std::byte* window_of(std::size_t round) const { return space_->window(round % 2); }

  void pack(stream_enqueuer& stream, std::size_t round) const {
    stream_enqueuer beside = stream.in(space_->side());
    schedule_->launch(codec::pass::pack, round, window_of(round), counters_in(*space_).data(),
                      *space_, beside);
    driver::get().record(space_->side(), space_->passed(round));
  }
};

class unpacking final : public windowed_work {
 public:
  using windowed_work::windowed_work;

 protected:
  void enqueue_share(stream_enqueuer& stream, const share& part) const override {
    driver& gpu = driver::get();
    std::byte* window = space_->window(part.round);
    CUevent_st* emptied = space_->passed(part.round);
    if (part.opens && part.round >= space_->windows()) gpu.wait_event(stream.stream(), emptied);
    gpu.copy(stream.stream(), schedule_->place(window, part.round, part.offset), part.bytes.data(),
             part.bytes.size());
    if (!part.closes) return;
    gpu.wait_stream(space_->side(), stream.stream());
    stream_enqueuer beside = stream.in(space_->side());
    schedule_->launch(codec::pass::unpack, part.round, window, nullptr, *space_, beside);
    gpu.record(space_->side(), emptied);
    if (part.round + 1 == schedule_->rounds().size()) gpu.wait_event(stream.stream(), emptied);
  }
};

}  // namespace

std::span<std::uint32_t> counters_in(const workspace& space) {
  static_assert(tuning::few_windows > 2);
  return {reinterpret_cast<std::uint32_t*>(space.window(2)),
          tuning::window_bytes / sizeof(std::uint32_t)};
}

std::shared_ptr<const device_work> packing_work(std::shared_ptr<const block_schedule> schedule,
                                                std::shared_ptr<const workspace> space) {
  return std::make_shared<packing>(std::move(schedule), std::move(space));
}

std::shared_ptr<const device_work> unpacking_work(std::shared_ptr<const block_schedule> schedule,
                                                  std::shared_ptr<const workspace> space) {
  return std::make_shared<unpacking>(std::move(schedule), std::move(space));
}

}  // namespace hostlink::detail
