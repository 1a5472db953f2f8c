// A row cache's kernels on the host, as the emulated device runs them.
#pragma once

#include "codec/row_work.hpp"

namespace hostlink::detail::codec {

void plan_rows_on_host(const row_work& work);
void fetch_rows_on_host(const row_work& work, row_origin origin);

}  // namespace hostlink::detail::codec
