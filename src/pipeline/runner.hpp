#pragma once

#include <hostlink/event.hpp>
#include <hostlink/pipeline.hpp>

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "pipeline/stage_streams.hpp"
#include "pipeline/tuner.hpp"
#include "pipeline/workload.hpp"

namespace hostlink::detail {

/// What a `pipeline` is: three streams, a ring of device memory, and the chunks in flight in it.
class pipeline_runner {
 public:
  explicit pipeline_runner(pipeline_options options);
  pipeline_runner(const pipeline_runner&) = delete;
  pipeline_runner& operator=(const pipeline_runner&) = delete;
  ~pipeline_runner() { drain(); }

  pipeline_report run(const pipeline::any_body& body, std::span<const operand> operands);
  transfer submit(const pipeline::any_body& body, std::span<const operand> operands);

 private:
  /// The events at the start and the end of one stage of a chunk.
  struct stage_marks {
    explicit stage_marks(int device);
    event start;
    event end;
    bool used = false;
  };

  struct started_chunk {
    explicit started_chunk(int device);
    stage_marks& operator[](stage which) { return marks.at(static_cast<std::size_t>(which)); }

    std::array<stage_marks, 3> marks;
    std::vector<transfer> copies;
    address_range memory;       ///< As offsets in the ring.
    std::size_t footprint = 0;  ///< On the device, with managed memory.
    std::vector<address_range> written;
    std::size_t rows = 0;
    double host_seconds = 0;
  };

  /// What hears of each chunk of a `run` as it finishes.
  struct listener {
    tuner& sizes;
    pipeline_report& report;
    std::size_t finished_rows = 0;
  };

  void guarded(const std::function<void()>& call);
  void begin(const workload& work, std::size_t most_rows, std::size_t chunks);
  void enqueue_all(const workload& work, const pipeline::any_body& body, tuner& sizes);
  address_range make_room(const workload& work, std::size_t rows);
  void enqueue(const workload& work, const pipeline::any_body& body, chunk rows,
               started_chunk& into);
  /// Runs `action` between the stage's marks, after the end of `previous` if that is not null.
  const event* enqueue_stage(stage which, started_chunk& into, const event* previous,
                             const std::function<void(CUstream_st*)>& action);
  void retire_oldest();
  void tell(listener& to, started_chunk& finished);
  /// Waits until nothing is in flight, whatever has failed.
  void drain() noexcept;

  pipeline_options options_;
  int device_;
  stage_streams streams_;
  event origin_;
  struct {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes = 0;
  } ring_;
  std::deque<std::unique_ptr<started_chunk>> in_flight_;
  std::vector<std::unique_ptr<started_chunk>> spare_;
  std::optional<listener> listener_;
  bool busy_ = false;
};

}  // namespace hostlink::detail
