#include "transfer/device_sums.hpp"

#include <algorithm>

#include "array/array_file.hpp"
#include "base/crc32.hpp"
#include "base/tuning.hpp"
#include "driver/device_wait.hpp"

namespace hostlink::detail {

device_sums::device_sums(const resources& reads, bound_stream stream) : stream_(stream) {
  std::size_t bytes = 0;
  for (const summed_read& each : reads.summed) {
    if (each.copy == nullptr || each.device != stream.device ||
        address_of(each.copy) % codec::crc_column_bytes != 0) {
      continue;
    }
    if (auto turn = each.file->leave_unsummed(each.offset, each.size)) {
      taken_.emplace_back(&each, std::move(turn));
      bytes += each.size;
    }
  }
  if (bytes < tuning::min_device_summed_bytes || !driver::get().may_launch(stream.device)) {
    taken_.clear();
  }
}

void device_sums::finish(table_list& tables) const {
  std::vector<codec::crc_piece> listed;
  for (const auto& [read, turn] : taken_) {
    for (std::size_t at = 0; at < read->size; at += tuning::device_summed_piece_bytes) {
      const std::size_t size = std::min(read->size - at, tuning::device_summed_piece_bytes);
      listed.push_back({read->copy + at, static_cast<std::uint32_t>(size)});
    }
  }
  kernel_table& table =
      *tables.emplace_back(std::make_shared<kernel_table>(std::span(listed).size_bytes()));
  std::ranges::copy(listed, table.as<codec::crc_piece>().begin());
  driver::get().compute_crcs(
      stream_, {static_cast<codec::crc_piece*>(table.on_device(stream_)), listed.size()});
  wait_for_stream(stream_);
  table.fetch(stream_);
  auto piece = table.as<codec::crc_piece>().begin();
  for (const auto& [read, turn] : taken_) {
    std::uint32_t crc = 0;
    for (std::size_t at = 0; at < read->size; at += piece++->size) {
      crc = crc32_past(crc, piece->size) ^ piece->crc;
    }
    read->file->note_sum(read->offset, crc);
  }
}

}  // namespace hostlink::detail
