#pragma once

#include <hostlink/api.hpp>
#include <hostlink/operand.hpp>
#include <hostlink/pipeline_report.hpp>
#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace hostlink {

/// The rows that one call of a body works on.
struct chunk {
  std::size_t offset = 0;  ///< The first row, without halos.
  std::size_t size = 0;    ///< The number of rows, without halos.
  /// The rows that each `in` has before and after those: the halo, less at the arrays' ends.
  std::size_t halo_before = 0;
  std::size_t halo_after = 0;
  /// Where the body enqueues its work. It is the same for every chunk.
  CUstream_st* stream = nullptr;
};

struct pipeline_options {
  /// Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  /// The most device memory that the pipeline takes for its chunks.
  std::size_t device_budget = std::size_t{1} << 30;
  /// Rows in every chunk but the last, for results that must repeat bit for bit. Left empty, the
  /// size is tuned as the run goes.
  std::optional<std::size_t> chunk_rows = std::nullopt;
  /// Rows that each `in` gets on either side of a chunk, for stencils.
  std::size_t halo = 0;
  /// Hands the body pinned host memory in place, for kernels that touch each byte once.
  bool zero_copy = false;
  /// Each call begins after the work then in this stream.
  stream_ref stream = {};
  /// Called during `run`, on its thread, with the rows that are finished and the total.
  std::function<void(std::size_t, std::size_t)> progress = nullptr;
};

namespace detail {
class pipeline_runner;
}

/// Passes arrays in any memory through the GPU in chunks, with upload, compute and download at
/// once.
///
/// The body is called on the calling thread, once for each chunk and in order, with the chunk and
/// then each operand's rows in device memory. It enqueues kernels in `chunk::stream` and does not
/// wait for them. If it throws, work in flight drains, the caller gets the exception, and the
/// pipeline can be used again. One thread at a time may use a pipeline.
class HOSTLINK_API pipeline {
 public:
  using any_body = std::function<void(const chunk&, std::span<const array_ref>)>;

  explicit pipeline(pipeline_options options = {});
  pipeline(pipeline&&) noexcept;
  pipeline& operator=(pipeline&&) noexcept;
  /// Waits for submitted work, but not for other streams, and frees the device memory.
  ~pipeline();

  /// Blocks until every output has arrived.
  template <class Body, class... Operands>
  pipeline_report run(Body&& body, const Operands&... operands) {
    return run_any(spread<Operands...>(body), std::array{operands.plain...});
  }

  /// Enqueues one item of a feed, to overlap with those before and after it. It blocks only while
  /// the pipeline is full. Keep the operands alive, and leave them alone, until the transfer is
  /// done; the caller's stream does not wait for it unless told to with `wait_on`.
  template <class Body, class... Operands>
  transfer submit(Body&& body, const Operands&... operands) {
    return submit_any(spread<Operands...>(body), std::array{operands.plain...});
  }

  // `run` and `submit`, for a list of operands that is known only at run time.
  pipeline_report run_any(const any_body& body, std::span<const operand> operands);
  transfer submit_any(const any_body& body, std::span<const operand> operands);

 private:
  template <class... Operands, class Body>
  static any_body spread(Body& body) {
    static_assert(sizeof...(Operands) > 0, "a pipeline needs an in, an out or an inout");
    return [&body](const chunk& rows, std::span<const array_ref> parts) {
      call<Operands...>(body, rows, parts, std::index_sequence_for<Operands...>());
    };
  }

  template <class... Operands, class Body, std::size_t... Index>
  static void call(Body& body, const chunk& rows, std::span<const array_ref> parts,
                   std::index_sequence<Index...>) {
    body(rows, Operands::argument(parts[Index])...);
  }

  detail::pipeline_runner& runner();

  std::unique_ptr<detail::pipeline_runner> runner_;
};

}  // namespace hostlink
