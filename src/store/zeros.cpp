#include "store/zeros.hpp"

#include <algorithm>
#include <memory>

#include "array/array_file.hpp"
#include "array/geometry.hpp"

namespace hostlink::detail {
namespace {

class file_of_zeros final : public array_file {
 public:
  [[nodiscard]] const std::filesystem::path& path() const override { return name_; }
  [[nodiscard]] const descriptor& opened() const override { return none_; }
  void read(std::uint64_t /*offset*/, std::span<std::byte> dst) const override {
    std::ranges::fill(dst, std::byte{0});
  }
  [[nodiscard]] bool reads_directly(std::uint64_t /*offset*/) const override { return false; }
  void check_unchanged() const override {}

 private:
  std::filesystem::path name_ = "(zeros)";
  descriptor none_;
};

}  // namespace

array_ref zeros_like(const array_ref& like) {
  return array_file::place(converted_form(like, std::nullopt), std::make_shared<file_of_zeros>(),
                           0);
}

}  // namespace hostlink::detail
