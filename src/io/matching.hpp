// Which of a file's tensors a load reads, and where each goes.
#pragma once

#include <hostlink/file.hpp>
#include <hostlink/load.hpp>

#include <optional>
#include <string>
#include <vector>

namespace hostlink::detail {

using name_list = std::vector<std::string>;

/// Those of `names`, or all, once each and in the file's order. Throws if the file lacks one.
name_list select_names(const tensor_file& file, const std::optional<name_list>& names);

/// The names that must be read to fill `into`; of tied arrays, only one. Throws, naming them, if
/// names or shapes do not match, or if the file has different values for tied arrays.
name_list match_names(const tensor_file& file, const named_arrays& into,
                      const std::optional<name_list>& names);

/// Whether two whole entries have the same form and bytes. It reads both.
bool same_in_files(const array_ref& a, const array_ref& b);

}  // namespace hostlink::detail
