#pragma once

#include <list>
#include <string>

#include "base/descriptor.hpp"
#include "trace/recording.hpp"

namespace hostlink::cli {

/// The socket that traced processes of this user send to.
class trace_listener {
 public:
  explicit trace_listener(recording& into);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Returns once `stop` has been called, and all that was sent by then has been read.
  void serve();
  /// For another thread.
  void stop() const;

 private:
  struct connection {
    detail::descriptor socket;
    process_reader reader;
  };
  void accept_all();
  /// False, and finishes it, at the end.
  static bool read_some(connection& from);

  recording& into_;
  std::string name_;
  detail::descriptor socket_;
  detail::descriptor stopping_;
  std::list<connection> connections_;
};

}  // namespace hostlink::cli
