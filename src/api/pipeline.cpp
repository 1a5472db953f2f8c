#include <hostlink/error.hpp>
#include <hostlink/pipeline.hpp>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "pipeline/runner.hpp"

namespace hostlink {

pipeline::pipeline(pipeline_options options)
    : runner_(std::make_unique<detail::pipeline_runner>(std::move(options))) {}

pipeline::pipeline(pipeline&&) noexcept = default;
pipeline& pipeline::operator=(pipeline&&) noexcept = default;
pipeline::~pipeline() = default;

detail::pipeline_runner& pipeline::runner() {
  if (!runner_) detail::refuse("The pipeline was moved from.");
  return *runner_;
}

pipeline_report pipeline::run_any(const any_body& body, std::span<const operand> operands) {
  const detail::profiler_range range("hostlink pipeline");
  return runner().run(body, operands);
}

transfer pipeline::submit_any(const any_body& body, std::span<const operand> operands) {
  const detail::profiler_range range("hostlink pipeline submit");
  return runner().submit(body, operands);
}

}  // namespace hostlink
