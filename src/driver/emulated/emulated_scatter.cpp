// The emulated device's copies of many runs, and its kernels.
#include <algorithm>
#include <cstring>
#include <limits>

#include "array/host_copy.hpp"
#include "codec/checksum.hpp"
#include "codec/host_codec.hpp"
#include "codec/host_rows.hpp"
#include "driver/emulated/emulated_driver.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

void move_all(std::span<const block_move> blocks) {
  for (const block_move& each : blocks) std::memcpy(each.dst, each.src, each.bytes);
}

}  // namespace

bool emulated_driver::reachable(int device, std::initializer_list<const void*> addresses) {
  return std::ranges::all_of(addresses, [&](const void* address) {
    const pointer_info end = inspect(address);
    return end.kind == memory_kind::device
               ? end.device == device
               : end.kind != memory_kind::pageable || address == nullptr ||
                     uses_all_memory(traits(device));
  });
}

bool emulated_driver::copy_batch(bound_stream stream, std::span<const block_move> blocks) {
  if (!offers(stream.device, capability::batch_copy)) return false;
  for (const block_move& each : blocks) {
    if (memory_.kind_of_end(address_range::of(each.dst, each.bytes)) == memory_kind::pageable ||
        memory_.kind_of_end(address_range::of(each.src, each.bytes)) == memory_kind::pageable) {
      throw status_error(status::invalid_value, "Copying a batch");
    }
  }
  if (capturing(stream)) throw status_error(status::capture_unsupported, "Copying a batch");
  maybe_refuse();
  for (const block_move& each : blocks) count_crossing(each.dst, each.src, each.bytes);
  enqueue(stream, [this, list = std::vector(blocks.begin(), blocks.end())] {
    touch_memory([&] { move_all(list); });
  });
  return true;
}

void emulated_driver::copy_2d(bound_stream stream, const run_list& runs) {
  for (const auto& [start, pitch] :
       {std::pair<const void*, std::int64_t>(runs.dst, runs.dst_step), {runs.src, runs.src_step}}) {
    if (std::cmp_less(pitch, runs.units) || pitch > std::numeric_limits<int>::max()) {
      throw status_error(status::invalid_value, "Copying rows");
    }
    memory_.kind_of_end(address_range::of(start, (pitch * (runs.count - 1)) + runs.units));
  }
  maybe_refuse();
  count_crossing(runs.dst, runs.src, runs.units * runs.count);
  enqueue(stream, [=, this] { touch_memory([&] { copy_runs(runs, store::cached); }); });
}

void emulated_driver::move_strided(bound_stream stream, const strided_part& part,
                                   const mover_options& options) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      if (!reachable(stream.device,
                     {part.layout.dst.index, part.layout.src.index, options.report}) ||
          !reachable(stream.device, {part.start().dst, part.start().src})) {
        kill(status::illegal_address);
        return;
      }
      try {
        copy_on_host(part);
      } catch (const misfit_error& failure) {
        options.report->value = failure.widened();
      }
    });
  });
}

void emulated_driver::move_blocks(bound_stream stream, std::span<const block_move> blocks,
                                  std::size_t /*total_bytes*/, const mover_options& /*options*/) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      const auto usable = [&](const block_move& each) {
        return reachable(stream.device, {each.dst, each.src});
      };
      reachable(stream.device, {blocks.data()}) && std::ranges::all_of(blocks, usable)
          ? move_all(blocks)
          : kill(status::illegal_address);
    });
  });
}

void emulated_driver::run_codec(bound_stream stream, codec::pass which,
                                const codec::block_list& list) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      for (const codec::block& each : std::span(list.blocks, list.size)) {
        if (!reachable(stream.device, {each.elements, each.packed, list.counters})) {
          kill(status::illegal_address);
          return;
        }
        codec::run_on_host(which, each, list.counters);
      }
    });
  });
}

void emulated_driver::plan_rows(bound_stream stream, const codec::row_work& work) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      if (!reachable(stream.device, {work.indices, work.tasks, work.pool.tally, work.stray})) {
        kill(status::illegal_address);
        return;
      }
      codec::plan_rows_on_host(work);
    });
  });
}

void emulated_driver::fetch_rows(bound_stream stream, const codec::row_work& work,
                                 std::size_t /*blocks*/) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      if (!reachable(stream.device, {work.origin, work.into, work.pool.slots}) ||
          !reachable(stream.device, {work.origin->values})) {
        kill(status::illegal_address);
        return;
      }
      codec::fetch_rows_on_host(work, *work.origin);
    });
  });
}

void emulated_driver::add_checksum(bound_stream stream, std::span<const std::byte> bytes,
                                   std::uint64_t* sum) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      if (!reachable(stream.device, {bytes.data(), sum})) {
        kill(status::illegal_address);
        return;
      }
      *sum += codec::checksum_on_host(bytes.data(), bytes.size());
    });
  });
}

void emulated_driver::compute_crcs(bound_stream stream, std::span<codec::crc_piece> pieces) {
  maybe_refuse();
  ++launches_;
  enqueue(stream, [=, this] {
    touch_memory([&] {
      for (codec::crc_piece& each : pieces) {
        if (!reachable(stream.device, {&each, each.bytes})) {
          kill(status::illegal_address);
          return;
        }
        each.crc = codec::crc_on_host(each);
      }
    });
  });
}

}  // namespace hostlink::detail
