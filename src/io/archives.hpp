// What NumPy and PyTorch keep in zip archives. Each parser throws `malformed`.
#pragma once

#include "io/parsing.hpp"

namespace hostlink::detail {

/// The .npy files of an archive, named as numpy.load names them. Refuses a file of torch.save.
file_contents parse_npz(const file_bytes& file);

[[noreturn]] file_contents refuse_pickle(const file_bytes& file);

/// The records of a file of torch.save, each as an array of bytes, by their paths from the folder
/// that holds its pickle.
file_contents parse_torch_records(const file_bytes& file);

}  // namespace hostlink::detail
