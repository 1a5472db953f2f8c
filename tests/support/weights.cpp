#include "support/weights.hpp"

#include <hostlink/copy.hpp>

#include <bit>
#include <random>
#include <utility>

namespace hostlink::test {
namespace {

unsigned exponent_for(spread how, unsigned dice) {
  const unsigned usual = 122 - std::countr_zero(dice | (1U << 14));
  const unsigned any = (dice >> 16) & 0xFF;
  const unsigned chance = dice >> 24;
  switch (how) {
    case spread::not_numbers:
      return chance < 80 ? 0xFF : usual;
    case spread::outliers:
      return chance < 3 ? any : usual;
    case spread::wide:  // Such tiles are on either side of staying raw.
      return chance < 112 ? any : usual;
    case spread::random_bits:
      return any;
    default:
      return usual;
  }
}

}  // namespace

bytes weights(dtype type, std::size_t count, spread how, std::uint64_t seed) {
  const std::size_t size = size_of(type);
  bytes values = pattern(count * size, seed);
  std::mt19937 random(seed);
  spread now = how;
  for (std::size_t at = 0, run = 0; at < values.size(); at += size, --run) {
    if (run == 0) {
      run = 1 + (random() % 9000);
      if (how == spread::in_runs) now = all_spreads.at(random() % all_spreads.size());
    }
    const auto dice = static_cast<unsigned>(random());
    if (now == spread::zeros || (now == spread::masked && dice >> 31 != 0)) {
      std::fill_n(&values[at], size, 0);
      continue;
    }
    const unsigned exponent = exponent_for(now, dice);
    std::uint8_t* high = &values[at + size - 2];
    high[0] = (high[0] & 0x7F) | (exponent << 7);
    high[1] = (high[1] & 0x80) | (exponent >> 1);
  }
  return values;
}

on_device::on_device(dtype type, bytes contents, int device)
    : values(std::move(contents)),
      where(memory_kind::device, values, device),
      array(static_cast<void*>(where.data()), type,
            {static_cast<std::int64_t>(values.size() / size_of(type))}) {}

bytes elements_of(const array_ref& array) {
  bytes values(array.size_bytes());
  copy({static_cast<void*>(values.data()),
        array.type(),
        {array.shape().begin(), array.shape().end()}},
       array);
  return values;
}

}  // namespace hostlink::test
