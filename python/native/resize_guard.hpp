// Resizing a PyTorch storage frees its memory, whoever holds the storage. So each storage under a
// copy in flight gets methods of its own that wait for the copy first.
#pragma once

#include <nanobind/nanobind.h>

namespace hostlink::python {

/// Guards the storages under the views in `kept`, which may nest in tuples, lists and dicts.
void guard_storages_in(nanobind::handle kept);

}  // namespace hostlink::python
