#pragma once

#include <memory>
#include <vector>

#include "driver/driver.hpp"
#include "memory/kernel_table.hpp"
#include "plan/batch.hpp"

namespace hostlink::detail {

/// Has the device compute the checksums of the tensors that one transfer reads from files to it,
/// whole and as they are. The workers would be the slower for it wherever they set the pace.
class device_sums {
 public:
  /// From now on the workers pass those tensors over. `reads` must outlive this.
  device_sums(const resources& reads, bound_stream stream);

  [[nodiscard]] bool empty() const { return taken_.empty(); }
  /// Once the tensors have arrived: waits for the checksums, and tells the files. `tables`
  /// gets the memory that the kernel uses.
  void finish(table_list& tables) const;

 private:
  bound_stream stream_;
  std::vector<std::pair<const summed_read*, std::shared_ptr<const void>>> taken_;
};

}  // namespace hostlink::detail
