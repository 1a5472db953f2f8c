#include "staging/method.hpp"

#include <limits>

#include "base/tuning.hpp"

namespace hostlink::detail {

method_policy method_policy::between(endpoint to, endpoint from, int device) const {
  const auto reachable = [&](endpoint end) {
    return end.kind != memory_kind::device || end.device == device;
  };
  method_policy policy = *this;
  policy.kernels = kernels && reachable(to) && reachable(from);
  const endpoint host = to.on_host() ? to : from;
  policy.coherent = coherent && policy.kernels && host_side(to, from) &&
                    host.kind == memory_kind::pageable && host.file == nullptr;
  return policy;
}

bool has_pitched_rows(const strided_layout& layout) {
  const int inner = layout.dims - 1;
  const auto pitched = [&](const strided_layout::end& end) {
    return end.strides[inner] >= layout.run && end.strides[inner] < std::numeric_limits<int>::max();
  };
  return inner >= 0 && inner != layout.indexed_dim && pitched(layout.dst) && pitched(layout.src);
}

method choose_method(const strided_layout& layout, bool over_link, const method_policy& policy) {
  if (layout.convert.changes_bytes() || policy.coherent) return method::kernel;
  const bool pitched = has_pitched_rows(layout);
  const method engine = pitched ? method::rows : method::copies;
  if (layout.dims == 0 || policy.forced_method == method::copies) return method::copies;
  if (!policy.kernels || policy.forced_method == method::rows) return engine;
  if (!over_link || policy.forced_method == method::kernel) return method::kernel;
  const auto run = static_cast<std::size_t>(layout.run);
  const std::size_t call_bytes = run * (pitched ? layout.extents[layout.dims - 1] : 1);
  const bool engine_keeps_up =
      call_bytes >= tuning::engine_run_bytes && run >= tuning::pitched_run_bytes;
  return engine_keeps_up ? engine : method::kernel;
}

method choose_block_method(std::size_t bytes, const method_policy& policy) {
  if (policy.coherent) return method::kernel;
  if (!policy.kernels) return method::copies;
  if (policy.forced_method)
    return policy.forced_method == method::kernel ? method::kernel : method::copies;
  return bytes < tuning::engine_run_bytes ? method::kernel : method::copies;
}

}  // namespace hostlink::detail
