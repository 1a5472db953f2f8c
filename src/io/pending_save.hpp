// Lets a load wait for this process's own background save of what it is about to read.
#pragma once

#include <filesystem>

namespace hostlink::detail {

using save_waiter = void (*)(const std::filesystem::path& read);

/// The layer that saves gives its way of waiting, before its first background save.
void set_save_waiter(save_waiter wait);

/// Waits for a background save to `path`, to a folder that holds it or to a file within it. Throws
/// that save's failure, unless someone has been told of it.
void wait_for_save_to(const std::filesystem::path& path);

}  // namespace hostlink::detail
