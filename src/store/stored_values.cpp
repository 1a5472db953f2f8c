#include "store/stored_values.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "codec/host_unpack.hpp"

namespace hostlink::detail {

stored_values::stored_values(held_array held, std::shared_ptr<const held_memory> memory,
                             std::shared_ptr<const array_file> file)
    : held_(std::move(held)),
      memory_(std::move(memory)),
      file_(std::move(file)),
      block_offsets_(held_.block_bytes.size()) {
  std::exclusive_scan(held_.block_bytes.begin(), held_.block_bytes.end(), block_offsets_.begin(),
                      held_.offset);
}

array_ref stored_values::in_memory(held_array held, std::shared_ptr<const held_memory> memory) {
  const std::shared_ptr<const stored_values> made(
      new stored_values(std::move(held), std::move(memory), nullptr));
  return place(made->held_.form, made, 0);
}

array_ref stored_values::of_entry(const array_ref& entry) {
  if (under(entry) != nullptr) return entry;
  const std::shared_ptr<const stored_values> made(
      new stored_values({.form = laid_at(nullptr, entry)}, nullptr, of(entry)));
  return place(entry, made, offset_of(entry.data()));
}

const stored_values* stored_values::under(const array_ref& array) {
  return dynamic_cast<const stored_values*>(of(array).get());
}

std::byte* stored_values::block(std::size_t index) const {
  return memory_->data() + block_offsets_[index];
}

std::optional<array_ref> stored_values::unpacked(const array_ref& part) const {
  const std::uint64_t offset = offset_of(part.data());
  if (file_) return place(part, file_, offset);
  if (held_.packed()) return std::nullopt;
  return laid_at(part.size() > 0 ? memory_->data() + held_.offset + offset : nullptr, part);
}

const std::filesystem::path& stored_values::path() const {
  static const auto* const no_file = new std::filesystem::path("(a stored array)");
  return file_ ? file_->path() : *no_file;
}

const descriptor& stored_values::opened() const { return file_ ? file_->opened() : none_; }

bool stored_values::reads_directly(std::uint64_t offset) const {
  return file_ && file_->reads_directly(offset);
}

void stored_values::check_unchanged() const {
  if (file_) file_->check_unchanged();
}

void stored_values::check_intact(std::uint64_t offset, std::uint64_t size) const {
  if (file_) file_->check_intact(offset, size);
}

void stored_values::read(std::uint64_t offset, std::span<std::byte> dst) const {
  if (file_) {
    file_->read(offset, dst);
    return;
  }
  const std::size_t size = held_.form.size_bytes();
  if (offset >= size) return;
  dst = dst.first(std::min<std::size_t>(dst.size(), size - offset));
  if (held_.packed()) {
    unpack(offset, dst);
  } else {
    std::copy_n(memory_->data() + held_.offset + offset, dst.size(), dst.data());
  }
}

void stored_values::unpack(std::uint64_t offset, std::span<std::byte> dst) const {
  const std::size_t tile_bytes = std::size_t{codec::tile_elements} * size_of(held_.form.type());
  std::array<std::byte, codec::tile_elements * sizeof(float)> whole_tile;
  while (!dst.empty()) {
    const std::size_t index = offset / tile_bytes / codec::block_tiles;
    const std::size_t elements_left = held_.form.size() - (index * codec::block_elements);
    const codec::block from{.packed = block(index),
                            .count = static_cast<std::uint32_t>(
                                std::min<std::size_t>(codec::block_elements, elements_left)),
                            .type = held_.number,
                            .packed_bytes = held_.block_bytes[index]};
    const auto tile = static_cast<unsigned>(offset / tile_bytes % codec::block_tiles);
    const std::size_t skipped = offset % tile_bytes;
    const std::size_t count = std::min(dst.size(), tile_bytes - skipped);
    const bool in_place = count == tile_bytes;
    codec::unpack_tile_on_host(from, tile, in_place ? dst.data() : whole_tile.data());
    if (!in_place) std::copy_n(whole_tile.data() + skipped, count, dst.data());
    offset += count;
    dst = dst.subspan(count);
  }
}

array_ref unwrapped(const array_ref& array) {
  const stored_values* values = stored_values::under(array);
  return values != nullptr ? values->unpacked(array).value_or(array) : array;
}

bool any_stored(std::span<const array_ref> arrays) {
  return std::ranges::any_of(arrays, [](const array_ref& each) {
    return each.in_file() && stored_values::under(each) != nullptr;
  });
}

}  // namespace hostlink::detail
