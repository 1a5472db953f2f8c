#include <hostlink/error.hpp>

#include <climits>

#include "base/text.hpp"

namespace hostlink {

error::error(errc code, const std::string& message, int cuda_status, place where)
    : std::runtime_error(message), code_(code), cuda_status_(cuda_status), where_(where) {}

file_error::file_error(const std::string& path, const std::string& cause, int os_error, place where)
    : error(os_error == 0 ? errc::bad_file : errc::io,
            detail::text("{}: {}", detail::escaped(path, PATH_MAX), cause), 0, where),
      details_(std::make_shared<const details>(details{path, cause, os_error})) {}

}  // namespace hostlink
