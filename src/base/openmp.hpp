#pragma once

#include <sched.h>

namespace hostlink::detail {

/// With OMP_PROC_BIND, an OpenMP runtime binds the main thread to the first of its places, which it
/// has cut from the CPUs that the process was given. For such a mask this returns all of the
/// places, and otherwise the mask itself.
cpu_set_t before_openmp_binding(const cpu_set_t& main_thread);

}  // namespace hostlink::detail
