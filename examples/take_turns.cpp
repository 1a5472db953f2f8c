// Two models take turns on one GPU, and keep their addresses, as a captured graph needs.
#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <random>
#include <vector>

namespace {

constexpr std::int64_t count = 1 << 22;

struct model {
  explicit model(std::mt19937& random) : expected(count), memory(count * sizeof(float)) {
    std::normal_distribution<float> normal(0, 0.02F);
    std::ranges::generate(expected, [&] { return normal(random); });
    hostlink::copy(memory.data(), expected.data(), memory.size());
    stored = hostlink::store_for_updates(arrays());
    memory.unmap();
  }

  [[nodiscard]] std::array<hostlink::array_ref, 1> arrays() const {
    return {hostlink::array_ref(memory.data(), hostlink::dtype::float32, {count})};
  }

  std::vector<float> expected;
  hostlink::stable_buffer memory;
  std::vector<hostlink::stored_array> stored;
};

}  // namespace

int main() try {
  std::mt19937 random(std::random_device{}());
  std::array models{model(random), model(random)};
  std::vector<float> result(count);
  for (const int turn : {0, 1, 0, 1}) {
    model& active = models.at(turn);
    hostlink::resume(active.arrays(), active.stored);
    hostlink::copy(result.data(), active.memory.data(), active.memory.size());
    if (result != active.expected) {
      std::cerr << "A model came back changed.\n";
      return 1;
    }
    if (turn == 1) {  // This one trains. A graph would be launched here.
      std::ranges::reverse(active.expected);
      hostlink::copy(active.memory.data(), active.expected.data(), active.memory.size());
    }
    const std::size_t moved = hostlink::update(active.stored, active.arrays());
    active.memory.unmap();
    std::cout << "Model " << turn << " ran at " << active.memory.data() << ", and parking it moved "
              << moved << " bytes.\n";
  }
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
