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

/// Keeps an element's sign and mantissa. A narrower type gets the exponent's low bits.
void set_exponent(dtype type, std::uint8_t* element, unsigned exponent) {
  std::uint8_t& last = element[size_of(type) - 1];
  if (size_of(type) == 1) {
    last = (last & 0x87) | ((exponent & 0xF) << 3);
  } else if (type == dtype::float16) {
    last = (last & 0x83) | ((exponent & 0x1F) << 2);
  } else {
    std::uint8_t& before = element[size_of(type) - 2];
    before = (before & 0x7F) | (exponent << 7);
    last = (last & 0x80) | (exponent >> 1);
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
    set_exponent(type, &values[at], exponent_for(now, dice));
    // Half of the seeds give float16 that could have been made from bfloat16.
    if (type == dtype::float16 && seed % 2 == 0 && dice % 251 != 0) values[at] &= 0xF8;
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
