#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "base/descriptor.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

/// What a kernel on `device` reads through a view of `host`.
bytes read_by_kernel(std::span<const std::uint8_t> host, int device) {
  const memory result(memory_kind::device, bytes(host.size()), device);
  const stream s({.device = device});
  {
    const device_view view(host, {device});
    const bool pins = !detail::uses_all_memory(traits_of(device));
    EXPECT_EQ(kind_of(host.data()), pins ? memory_kind::pinned : memory_kind::pageable);
    EXPECT_TRUE(pins || view.data() == host.data());
    rig::get().spin(s, nullptr, 2ms);
    gpu().move_strided(gpu().bind(s),
                       detail::contiguous_part(result.data(), view.data(), view.size()), {});
  }
  EXPECT_TRUE(s.done()) << "destroying the view waits for the kernel";
  EXPECT_EQ(kind_of(host.data()), memory_kind::pageable);
  return result.read();
}

class mapped_file {
 public:
  mapped_file(const bytes& contents, int protection, int flags) : size_(contents.size()) {
    const detail::descriptor file(
        folder_.write("data", {reinterpret_cast<const char*>(contents.data()), size_}),
        (protection & PROT_WRITE) != 0 ? O_RDWR : O_RDONLY);
    data_ = mmap(nullptr, size_, protection, flags, file.get(), 0);
  }
  mapped_file(const mapped_file&) = delete;
  mapped_file& operator=(const mapped_file&) = delete;
  ~mapped_file() { munmap(data_, size_); }

  [[nodiscard]] std::span<std::uint8_t> span() const {
    return {static_cast<std::uint8_t*>(data_), size_};
  }

 private:
  scratch_folder folder_;
  void* data_;
  std::size_t size_;
};

TEST(view_of_host, lets_a_kernel_read_heap_stack_static_and_file_mapped_memory) {
  REQUIRE_KERNELS();
  const bytes values = pattern(10'001, 1);
  static std::array<std::uint8_t, 10'001> in_static;
  std::array<std::uint8_t, 10'001> on_stack{};
  std::ranges::copy(values, in_static.begin());
  std::ranges::copy(values, on_stack.begin());
  const mapped_file file(values, PROT_READ | PROT_WRITE, MAP_PRIVATE);
  for (int device = 0; device < device_count(); ++device) {
    EXPECT_TRUE(same(read_by_kernel(values, device), values));
    EXPECT_TRUE(same(read_by_kernel(on_stack, device), values));
    EXPECT_TRUE(same(read_by_kernel(in_static, device), values));
    EXPECT_TRUE(same(read_by_kernel(file.span(), device), values));
  }
}

TEST(view_of_host, of_read_only_memory_works_or_names_the_missing_trait) {
  REQUIRE_KERNELS();
  static constexpr std::array<std::uint8_t, 5> constants{9, 8, 7, 6, 5};
  const mapped_file file(pattern(MiB, 1), PROT_READ, MAP_SHARED);
  for (int device = 0; device < device_count(); ++device) {
    const device_traits& traits = traits_of(device);
    for (const std::span<const std::uint8_t> host :
         {std::span<const std::uint8_t>(constants), {file.span()}}) {
      if (traits.read_only_registration || detail::uses_all_memory(traits)) {
        EXPECT_TRUE(same(read_by_kernel(host, device), host));
      } else {
        EXPECT_TRUE(fails(errc::unsupported, {"read_only_registration", "copy it"},
                          [&] { read_by_kernel(host, device); }));
      }
    }
    EXPECT_TRUE(
        fails(errc::invalid_argument, {"read-only"}, [&] { device_view(file.span(), {device}); }));
  }
}

TEST(view_of_host, refuses_what_a_kernel_would_fault_on) {
  const mapped_file file(bytes(3 * 64 * KiB), PROT_READ | PROT_WRITE, MAP_PRIVATE);
  mprotect(&file.span()[64 * KiB], 64 * KiB, PROT_NONE);
  const device_buffer<int> on_device(4);
  for (int device = 0; device < device_count(); ++device) {
    EXPECT_TRUE(
        fails(errc::invalid_argument, {"not mapped"}, [&] { device_view(file.span(), {device}); }));
    EXPECT_TRUE(fails(errc::invalid_argument, {"device memory"},
                      [&] { device_view(on_device.span(), {device}); }));
  }
  EXPECT_TRUE(fails(errc::invalid_argument, {"null"}, [] { device_view<int>(nullptr, 1); }));
  EXPECT_EQ(device_view<int>(nullptr, 0).data(), nullptr);
}

TEST(view_of_host, says_where_atomics_are_valid) {
  bytes heap(MiB);
  const mapped_file file(heap, PROT_READ | PROT_WRITE, MAP_PRIVATE);
  pinned_buffer<int> pinned(1);
  managed_buffer<int> managed(1);
  for (int device = 0; device < device_count(); ++device) {
    const device_traits& traits = traits_of(device);
    const bool all = detail::uses_all_memory(traits);
    EXPECT_EQ(device_view(heap, {device}).atomics(), all || traits.host_atomics);
    EXPECT_EQ(device_view(file.span(), {device}).atomics(),
              all ? traits.paradigm == unified_memory::hardware_coherent : traits.host_atomics);
    EXPECT_EQ(device_view(pinned, {device}).atomics(), traits.host_atomics);
    EXPECT_EQ(device_view(managed, {device}).atomics(), traits.paradigm != unified_memory::limited);
  }
}

void exchange_through(mailbox& box) {
  const stream s;
  box = {};
  const device_view view(&box, 1);
  constexpr std::uint32_t rounds = 20;
  rig::get().answer(s, view.data(), rounds, 10s);
  for (std::uint32_t round = 1; round <= rounds; ++round) {
    box.question = 1000 + round;
    std::atomic_ref(box.asked).store(round, std::memory_order_release);
    ASSERT_TRUE(eventually(
        [&] { return std::atomic_ref(box.answered).load(std::memory_order_acquire) == round; }));
    EXPECT_EQ(box.answer, 2 * (1000 + round));
  }
}

TEST(view_of_host, lets_the_host_and_a_running_kernel_exchange_data_through_a_flag) {
  mailbox on_stack{};
  exchange_through(on_stack);
  if (traits_of(0).paradigm == unified_memory::limited) return;
  exchange_through(managed_buffer<mailbox>(1, {.recipe = recipe::device_writes_host_polls})[0]);
}

}  // namespace
}  // namespace hostlink::test
