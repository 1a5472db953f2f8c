// Two sets of weights take turns in one device buffer, from stashes that are smaller than they are.
#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <random>
#include <vector>

int main() try {
  constexpr std::int64_t count = 1 << 22;
  hostlink::device_buffer<float> device(count);
  const std::array arrays{hostlink::array_ref(device.data(), {count})};

  std::mt19937 random(std::random_device{}());
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<std::vector<float>> weights(2, std::vector<float>(count));
  std::vector<hostlink::restore_plan> plans;
  for (std::vector<float>& each : weights) {
    std::ranges::generate(each, [&] { return normal(random); });
    hostlink::copy(device, each);
    const hostlink::stash kept(arrays);
    std::cout << kept.nbytes() << " bytes are held in " << kept.held_bytes() << ".\n";
    plans.push_back(kept.plan_restore(arrays));  // A plan keeps its stash.
  }

  const hostlink::stream stream;
  std::vector<float> result(count);
  bool unchanged = true;
  for (const int turn : {0, 1, 0}) {
    plans[turn].run_async(stream);
    hostlink::copy(result, device, stream);  // A kernel would use the weights here.
    unchanged = unchanged && result == weights[turn];
  }
  std::cout << (unchanged ? "The weights came back unchanged.\n" : "The weights differ.\n");
  return unchanged ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
