#include "soak/features.hpp"

#include <algorithm>

#include "io/file_system.hpp"
#include "soak/chance.hpp"
#include "soak/jobs.hpp"
#include "support/support.hpp"
#include "transfer/random_copy.hpp"
#include "transfer/reroute.hpp"

namespace hostlink::test {
namespace {

/// Through several memories and streams, with a kernel on the way, and no wait until the end.
void chain(source_of_chance& random) {
  const bytes values = pattern(any_size(random, random() % 50 == 0 ? 26 : 21), random());
  const int device = any_device(random);
  const memory first(memory_kind::device, bytes(values.size()), any_device(random));
  const memory second(memory_kind::device, bytes(values.size()), device);
  const memory between(values.size() > 4 * MiB ? memory_kind::pageable : any_memory(random),
                       bytes(values.size()));
  bytes result(values.size());
  const own_stream a(random, any_device(random));
  const own_stream b(random, device);
  copy_async(first, values, a);
  copy_async(second, first, a).wait_on(b);
  rig::get().scale_add(b, second.data(), second.size(), 3, 1);
  copy_async(between, second, b);
  a.wait(b);
  random() % 2 == 0 ? hostlink::copy(result, between, a) : copy_async(result, between, a).wait();
  EXPECT_TRUE(same(result, scaled(values, 3, 1)));
}

void arrays(source_of_chance& random) {
  const bool peers = device_count() > 1 && random() % 3 == 0;
  const random_copy one(random, static_cast<std::int64_t>(any_size(random, 15)),
                        peers ? std::optional(std::pair(0, 1)) : std::nullopt);
  one.run(own_stream(random), random() % 2 == 0);
  EXPECT_TRUE(one.arrived());
}

void segments(source_of_chance& random) {
  const std::size_t block = any_size(random, 13);
  std::vector<segment> list(1 + (random() % 100));
  const bytes values = pattern(block * list.size(), random());
  const memory src(any_memory(random), values);
  const memory dst(any_memory(random), bytes(values.size()));
  bytes expected(values.size());
  for (std::size_t at = 0; at < list.size(); ++at) {
    const std::size_t mirrored = (list.size() - 1 - at) * block;
    list[at] = {dst.data() + mirrored, src.data() + (at * block), block};
    std::copy_n(&values[at * block], block, &expected[mirrored]);
  }
  copy_async(list, own_stream(random)).wait();
  EXPECT_TRUE(same(dst.read(), expected));
}

void chunks(source_of_chance& random) {
  const bytes values = pattern(any_size(random), random());
  const memory data(any_memory(random), values);
  pipeline line({.device_budget = (4 * KiB) + (values.size() / (1 + (random() % 4)))});
  const auto body = [](const chunk& rows, std::span<std::uint8_t> part) {
    rig::get().scale_add(rows.stream, part.data(), part.size(), 3, 1);
  };
  random() % 2 == 0 ? static_cast<void>(line.run(body, inout(data)))
                    : line.submit(body, inout(data)).wait();
  EXPECT_TRUE(same(data.read(), scaled(values, 3, 1)));
}

void files(source_of_chance& random) {
  const scratch_folder folder;
  const bytes values = pattern(any_size(random), random());
  const memory data(any_memory(random), values);
  const memory part(any_memory(random), bytes((values.size() + 1) / 2));
  const own_stream s(random);
  const auto path = folder.path() / "file";
  save(path, {{"x", as_array(data)}}, {.stream = s});
  const auto loaded = load(path, {.direct = random() % 2 == 0, .stream = s});
  EXPECT_TRUE(same(read(loaded.at("x").data(), values.size()), values));
  read_bytes(as_array(part), path, {.offset = file_size(path) - part.size(), .stream = s});
  EXPECT_TRUE(same(part.read(), std::span(values).last(part.size())));
}

/// The buffer is dropped while its copy is still in flight.
template <class Buffer>
void dropped(source_of_chance& random) {
  const bytes values = pattern(any_size(random), random());
  const memory device(memory_kind::device, bytes(values.size()));
  const own_stream s(random);
  {
    Buffer buffer(values.size());
    std::ranges::copy(values, buffer.begin());
    prefetch_to_async(location::device(0), buffer, s);
    copy_async(device, buffer, s);
  }
  std::ranges::fill(Buffer(values.size()).span(), 0);
  s.sync();
  EXPECT_TRUE(same(device.read(), values));
}

void in_place(source_of_chance& random) {
  const bytes values = pattern(any_size(random), random());
  shared_buffer<std::uint8_t> host(values.size(), {.pin = false});
  std::ranges::copy(values, host.begin());
  const pin_guard guard(host.data(), random() % 2 == 0 ? host.size() : 0);
  {
    const device_view view(host);
    const own_stream s(random);
    rig::get().scale_add(s, view.data(), view.size(), 3, 1);
  }
  EXPECT_TRUE(same(shared_buffer<std::uint8_t>::open(share(host.data()), {.pin = false}),
                   scaled(values, 3, 1)));
}

void rerouted(source_of_chance& random) {
  const bytes values = pattern(any_size(random, 23), random());
  const memory device(memory_kind::device, values);
  bytes result(values.size());
  rig::get().set_device(0);
  EXPECT_TRUE(detail::reroute(result.data(), device.data(), result.size(), own_stream(random)));
  EXPECT_TRUE(same(result, values));
}

void failing(source_of_chance& random) {
  std::vector<int> values(any_size(random, 18));
  values[random() % values.size()] = 300;
  device_buffer<std::int8_t> narrow(values.size());
  try {
    hostlink::copy({narrow.data(), {std::ssize(values)}}, {values.data(), {std::ssize(values)}},
                   own_stream(random), {.convert = true});
    ADD_FAILURE() << "300 was narrowed";
  } catch (const error& failure) {
    if (failure.code() != errc::overflow) throw;
  }
}

void upkeep(source_of_chance& random) {
  if (random() % 4 == 0) configure({.threads = static_cast<int>(1 + (random() % 8))});
  if (random() % 4 == 0) trim();
}

}  // namespace

std::span<const feature> all_features() {
  static constexpr auto features =
      std::to_array<feature>({{"chain", chain},
                              {"arrays", arrays},
                              {"segments", segments},
                              {"pipeline", chunks},
                              {"files", files},
                              {"pinned", dropped<pinned_buffer<std::uint8_t>>},
                              {"managed", dropped<managed_buffer<std::uint8_t>>},
                              {"shared", dropped<shared_buffer<std::uint8_t>>},
                              {"view", in_place},
                              {"reroute", rerouted},
                              {"overflow", failing},
                              {"stash", stashed},
                              {"streamer", streamed},
                              {"row cache", routed},
                              {"spiller", spilled},
                              {"background save", saved_in_background},
                              {"upkeep", upkeep}});
  return features;
}

}  // namespace hostlink::test
