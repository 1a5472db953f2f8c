// What a traced process sends to `hostlink trace`: lines of text, over a local socket of its own.
// Times are in nanoseconds, and records come in no particular order.
//
//   process NOW COMMAND
//   problem TEXT
//   stream STREAM default|blocking            Others do not synchronise with the default stream.
//   name ID TEXT
//   kernel START END DEVICE STREAM ID
//   copy START END DEVICE STREAM WAY MEMORY BYTES CORRELATION [COUNT]
//                                             The device may make several copies of a batch as one.
//   call START END THREAD KIND CORRELATION
//   fault START END DEVICE BYTES              Managed memory: a fault, or a migration for one.
//   dropped COUNT
//   end
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

namespace hostlink::inject {

/// The socket's name, in the abstract namespace.
inline constexpr const char* socket_variable = "HOSTLINK_TRACE_SOCKET";

enum class copy_way { upload, download, within_device, between_devices, host_to_host };
inline constexpr std::array<std::string_view, 5> way_names{"upload", "download", "within_device",
                                                           "between_devices", "host_to_host"};

/// Of the end that decides a copy's speed.
enum class copy_memory { pageable, pinned, managed, device };
inline constexpr std::array<std::string_view, 4> memory_names{"pageable", "pinned", "managed",
                                                              "device"};

enum class call_kind { copy, wait, pin, unpin, allocate, free };
inline constexpr std::array<std::string_view, 6> call_names{"copy",  "wait",     "pin",
                                                            "unpin", "allocate", "free"};

template <class Names, class Value>
constexpr std::string_view name_in(const Names& names, Value value) {
  return names.at(static_cast<std::size_t>(value));
}

struct socket_address {
  explicit socket_address(std::string_view name) {
    name = name.substr(0, sizeof address.sun_path - 1);
    std::ranges::copy(name, address.sun_path + 1);
    size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

}  // namespace hostlink::inject
