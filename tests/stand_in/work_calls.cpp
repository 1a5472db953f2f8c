// The stand-in's copies, kernels and counters.
#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <utility>

#include "array/host_copy.hpp"
#include "codec/checksum.hpp"
#include "codec/host_codec.hpp"
#include "codec/host_rows.hpp"
#include "machine.hpp"

namespace stand_in {
namespace {

/// A bad address has killed the context by the time that it is caught here, as a fault does.
void run_on_device(CUstream stream, std::function<void()> work) {
  device().launch({0, stream}, [work = std::move(work)] {
    try {
      work();
    } catch (const error& failure) {
      if (!failure.sticky()) throw;
    }
  });
}

void move_list(std::span<const block_move> blocks) {
  for (const block_move& each : blocks) std::memcpy(reach(each.dst), reach(each.src), each.bytes);
}

void move_part(strided_part part, misfit* report) {
  strided_layout& layout = part.layout;
  // The kernel moves whole words where the host's loops count bytes.
  if (!layout.convert.changes_bytes()) {
    const std::size_t word = std::exchange(layout.convert, {}).dst_bytes;
    layout.run *= static_cast<std::int64_t>(word);
    part.first *= word;
    part.count *= word;
  }
  layout.dst.index = reach_as(layout.dst.index);
  layout.src.index = reach_as(layout.src.index);
  const auto [dst, src] = part.start();
  const auto rebased = [](std::byte* base, const std::byte* start) {
    return strided_layout::moved(
        base, static_cast<std::int64_t>(address_of(reach(start)) - address_of(start)));
  };
  layout.dst.base = rebased(layout.dst.base, dst);
  layout.src.base = rebased(layout.src.base, src);
  try {
    copy_on_host(part);
  } catch (const misfit_error& failure) {
    reach_as(report)->value = failure.widened();
  }
}

void run_pass(codec::pass which, const codec::block_list& list) {
  for (codec::block each : std::span(list.blocks, list.size)) {
    each.elements = reach(each.elements);
    each.packed = reach(each.packed);
    codec::run_on_host(which, each, reach_as(list.counters));
  }
}

codec::row_work reached(codec::row_work work) {
  const auto reach_each = [](auto*&... each) { ((each = reach_as(each)), ...); };
  codec::row_pool& pool = work.pool;
  reach_each(pool.slots, pool.tally, pool.counts, pool.slot_of, pool.wanted, pool.row_in,
             pool.filled, work.origin, work.indices, work.into, work.tasks, work.stray);
  return work;
}

void fetch_rows(const codec::row_work& given) {
  const codec::row_work work = reached(given);
  codec::fetch_rows_on_host(work, {reach_as(work.origin->values), reach_as(work.origin->blocks)});
}

template <class Value>
Value argument(void** all, int index) {
  return *static_cast<Value*>(all[index]);
}

std::function<void()> bind_fetch(void** all) {
  return std::bind_front(fetch_rows, argument<codec::row_work>(all, 0));
}

/// Takes a launch's arguments, and returns its work.
struct kernel {
  std::string_view name;
  std::function<void()> (*bind)(void** arguments);
};

template <codec::pass Which>
std::function<void()> bind_pass(void** all) {
  return std::bind_front(run_pass, Which, argument<codec::block_list>(all, 0));
}

constexpr std::array kernels{
    kernel{"hostlink_move_words",
           [](void** all) -> std::function<void()> {
             return std::bind_front(move_part, argument<strided_part>(all, 0), nullptr);
           }},
    kernel{"hostlink_move_elements",
           [](void** all) -> std::function<void()> {
             return std::bind_front(move_part, argument<strided_part>(all, 0),
                                    argument<misfit*>(all, 3));
           }},
    kernel{"hostlink_move_blocks",
           [](void** all) -> std::function<void()> {
             return [list = argument<const block_move*>(all, 0),
                     count = argument<std::size_t>(all, 1)] { move_list({reach_as(list), count}); };
           }},
    kernel{"hostlink_crcs",
           [](void** all) -> std::function<void()> {
             return [list = argument<codec::crc_piece*>(all, 0),
                     count = argument<std::size_t>(all, 1)] {
               for (codec::crc_piece& each : std::span(reach_as(list), count)) {
                 each.crc = codec::crc_on_host({reach(each.bytes), each.size});
               }
             };
           }},
    kernel{"hostlink_plan_rows",
           [](void** all) -> std::function<void()> {
             return [work = argument<codec::row_work>(all, 0)] {
               codec::plan_rows_on_host(reached(work));
             };
           }},
    kernel{"hostlink_fetch_rows", bind_fetch},
    kernel{"hostlink_prefetch_rows", bind_fetch},
    kernel{"hostlink_measure", bind_pass<codec::pass::measure>},
    kernel{"hostlink_pack", bind_pass<codec::pass::pack>},
    kernel{"hostlink_unpack", bind_pass<codec::pass::unpack>},
    kernel{"hostlink_checksum", [](void** all) -> std::function<void()> {
             return [bytes = argument<const std::byte*>(all, 0),
                     size = argument<std::size_t>(all, 1), sum = argument<std::uint64_t*>(all, 2)] {
               *reach_as(sum) += codec::checksum_on_host(reach(bytes), size);
             };
           }}};

void add_kernel_calls(cuda_library& calls) {
  calls.cuLibraryLoadData_ = [](CUlibrary*, const void*, CUjit_option*, void**, unsigned,
                                CUlibraryOption*, void**,
                                unsigned) { return chosen().loading_library; };
  calls.cuLibraryGetKernel_ = [](CUkernel* out, CUlibrary, const char* name) {
    const auto* found = std::ranges::find(kernels, name, &kernel::name);
    *out = reinterpret_cast<CUkernel>(const_cast<kernel*>(found));
    return found != kernels.end() ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
  };
  calls.cuKernelGetFunction_ = [](CUfunction* out, CUkernel which) {
    *out = reinterpret_cast<CUfunction>(which);
    return in_context([] { check_status(chosen().loading_function, "Loading"); });
  };
  calls.cuLaunchKernel_ = [](CUfunction which, unsigned columns, unsigned rows, unsigned, unsigned,
                             unsigned, unsigned, unsigned, CUstream stream, void** arguments,
                             void**) {
    return in_context([&] {
      check_status(chosen().loading_function, "Launching");
      check_status(columns > 0 && rows > 0 ? 0 : status::invalid_value, "Launching");
      run_on_device(stream, reinterpret_cast<const kernel*>(which)->bind(arguments));
    });
  };
}

void add_counter_calls(cuda_library& calls) {
  calls.cuStreamBatchMemOp_ = [](CUstream stream, unsigned count,
                                 CUstreamBatchMemOpParams* operations, unsigned) {
    const auto counter = [](const auto& operation) {
      auto* given = reinterpret_cast<std::uint32_t*>(
          strided_layout::moved(nullptr, static_cast<std::int64_t>(operation.address)));
      return counter_value{given, reach_as(given), operation.value};
    };
    return in_context([&] {
      check_status(chosen().memory_operations ? 0 : status::not_supported, "Enqueueing");
      std::optional<counter_value> write;
      std::optional<counter_value> wait;
      for (const CUstreamBatchMemOpParams& each : std::span(operations, count)) {
        if (each.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32) write = counter(each.writeValue);
        if (each.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32) wait = counter(each.waitValue);
      }
      device().write_then_wait({0, stream}, write, wait);
    });
  };
  calls.cuLaunchHostFunc_ = [](CUstream stream, CUhostFn function, void* data) {
    static auto* const one_at_a_time = new std::mutex;
    return in_context([&] {
      run_on_device(stream, [=] {
        const std::lock_guard lock(*one_at_a_time);
        function(data);
      });
    });
  };
}

}  // namespace

void add_work_calls(cuda_library& calls) {
  add_kernel_calls(calls);
  add_counter_calls(calls);
  calls.cuMemcpyAsync_ = [](CUdeviceptr dst, CUdeviceptr src, std::size_t bytes, CUstream stream) {
    return in_context([&] { device().copy({0, stream}, on_host(dst), on_host(src), bytes); });
  };
  calls.cuMemcpy2DAsync_ = [](const CUDA_MEMCPY2D* rows, CUstream stream) {
    const auto number = [](std::size_t value) { return static_cast<std::int64_t>(value); };
    return in_context([&] {
      device().copy_2d({0, stream}, {on_host(rows->dstDevice), on_host(rows->srcDevice),
                                     number(rows->dstPitch), number(rows->srcPitch), nullptr,
                                     nullptr, number(rows->Height), rows->WidthInBytes});
    });
  };
#if CUDA_VERSION >= 12080
  // Unlike the other copies, this one hands its addresses to the device as they are.
  calls.cuMemcpyBatchAsync_ = [](CUdeviceptr* dsts, CUdeviceptr* srcs, std::size_t* sizes,
                                 std::size_t count, CUmemcpyAttributes*, std::size_t*, std::size_t,
                                 std::size_t*, CUstream stream) {
    if (stream == CU_STREAM_LEGACY) return CUDA_ERROR_INVALID_VALUE;
    const auto pointer = [](CUdeviceptr address) {
      return strided_layout::moved(nullptr, static_cast<std::int64_t>(address));
    };
    std::vector<block_move> blocks(count);
    for (std::size_t at = 0; at < count; ++at)
      blocks[at] = {pointer(dsts[at]), pointer(srcs[at]), sizes[at]};
    return in_context([&] { run_on_device(stream, [blocks] { move_list(blocks); }); });
  };
#endif
}

}  // namespace stand_in
