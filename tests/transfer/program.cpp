#include "transfer/program.hpp"

#include <bit>
#include <future>
#include <thread>

namespace hostlink::test {
namespace {

constexpr std::array buffer_kinds{
    memory_kind::pageable, memory_kind::pageable, memory_kind::pageable, memory_kind::pinned,
    memory_kind::device,   memory_kind::device,   memory_kind::managed};
constexpr std::size_t first_kernel_buffer = 3;
constexpr std::size_t thread_count = 4;

enum class action { copy_async, copy, kernel, pause };

struct extent {
  std::size_t buffer = 0;
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] bool overlaps(const extent& other) const {
    return buffer == other.buffer && offset < other.offset + other.size &&
           other.offset < offset + size;
  }
};

}  // namespace

struct program_runner::step {
  action what = action::pause;
  std::size_t stream = 0;
  std::size_t thread = 0;
  extent dst{};
  extent src{};
  std::uint32_t variety = 0;

  event end{};
  transfer copied{};
  std::promise<void> issuing{};
  std::shared_future<void> issued = issuing.get_future().share();

  [[nodiscard]] bool conflicts_with(const step& other) const {
    return dst.overlaps(other.dst) || dst.overlaps(other.src) || src.overlaps(other.dst);
  }
};

program_runner::program_runner(std::size_t buffer_bytes)
    : buffer_bytes_(buffer_bytes), owned_streams_(detail::tuning::lanes_per_device + 2) {
  for (const memory_kind kind : buffer_kinds) {
    buffers_.emplace_back(kind, initial_.emplace_back(pattern(buffer_bytes, initial_.size())));
  }
  streams_.assign(owned_streams_.begin(), owned_streams_.end());
  streams_.emplace_back();
  streams_.emplace_back(rig::get().blocking_stream());
}

program_runner::step program_runner::decode(const step_numbers& numbers) const {
  const auto [kind, stream, thread, dst, src, scale, size, place, variety] = numbers;
  constexpr std::array actions{action::copy_async, action::copy_async, action::copy_async,
                               action::copy_async, action::copy,       action::kernel,
                               action::kernel,     action::pause};
  step result{.what = actions.at(kind % actions.size()),
              .stream = stream % streams_.size(),
              .thread = thread % thread_count,
              .variety = variety};
  if (result.what == action::pause) return result;

  // Half are large and the rest spread over every magnitude, at few places so that they collide.
  const std::size_t shift = scale % 2 == 0 ? 0 : scale / 2 % (std::bit_width(buffer_bytes_) - 1);
  const std::size_t length = 1 + (size % (buffer_bytes_ >> shift));
  const auto offset = [&](std::size_t choice) {
    const std::size_t room = buffer_bytes_ - length;
    return std::array{std::size_t{0}, std::min<std::size_t>(room, 3), room, choice % (room + 1)}.at(
        choice % 4);
  };
  const std::size_t count = buffers_.size();
  if (result.what == action::kernel) {
    result.dst = {first_kernel_buffer + (dst % (count - first_kernel_buffer)), offset(place),
                  length};
  } else {
    result.dst = {dst % count, offset(place), length};
    result.src = {(result.dst.buffer + 1 + (src % (count - 1))) % count, offset(place / 4), length};
  }
  return result;
}

void program_runner::retrying(const std::function<void()>& action) {
  refusals_ += despite_refusals(action);
}

void program_runner::issue(step& current, std::deque<step>& all) {
  const stream_ref s = streams_[current.stream];
  for (auto earlier = all.begin(); &*earlier != &current; ++earlier) {
    if (!earlier->conflicts_with(current)) continue;
    earlier->issued.get();
    if (earlier->stream == current.stream) continue;
    if (earlier->what == action::copy_async && current.variety % 2 == 0) {
      earlier->copied.wait_on(s);
    } else {
      s.wait(earlier->end);
    }
  }
  std::uint8_t* dst = buffers_[current.dst.buffer].data() + current.dst.offset;
  const std::uint8_t* src = buffers_[current.src.buffer].data() + current.src.offset;
  const std::size_t size = current.dst.size;
  retrying([&] {
    if (current.what == action::copy_async) current.copied = copy_async(dst, src, size, s);
    if (current.what == action::copy) copy(dst, src, size, s);
    if (current.what == action::kernel) rig::get().scale_add(s, dst, size, 3, current.variety);
    if (current.what == action::pause) rig::get().spin(s, nullptr, 1us * (current.variety % 2000));
  });
  retrying([&] { current.end.record(s); });
  if (current.variety % 7 == 0) current.copied.wait();
}

testing::AssertionResult program_runner::matches_serial_run(const program& steps) {
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    retrying([&] { buffers_[index].write(initial_[index]); });
  }
  std::deque<step> all;
  std::vector<bytes> expected = initial_;
  for (const step_numbers& numbers : steps) {
    const step& each = all.emplace_back(decode(numbers));
    const auto dst = std::span(expected[each.dst.buffer]).subspan(each.dst.offset, each.dst.size);
    std::copy_n(&expected[each.src.buffer][each.src.offset], each.src.size, dst.data());
    if (each.what != action::kernel) continue;
    for (auto& value : dst) value = (value * 3) + each.variety;
  }

  {
    std::vector<std::jthread> threads(thread_count);
    for (std::size_t id = 0; id < thread_count; ++id) {
      threads[id] = std::jthread([&, id] {
        for (step& each : all) {
          if (each.thread != id) continue;
          issue(each, all);
          each.issuing.set_value();
        }
      });
    }
  }
  for (const stream_ref& each : streams_) each.sync();

  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    bytes actual;
    retrying([&] { actual = buffers_[index].read(); });
    if (auto result = same(actual, expected[index]); !result) {
      return result << " in buffer " << index << ", " << to_string(buffers_[index].kind());
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace hostlink::test
