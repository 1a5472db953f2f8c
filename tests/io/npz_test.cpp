#include <minizip/zip.h>

#include <future>

#include "io/npy.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

/// An archive with the same values stored as "plain", and deflated as "a" and "b".
class npz : public testing::Test {
 protected:
  void SetUp() override {
    std::string member = detail::lay_out_npy({values.data(), {std::ssize(values)}}).header;
    member.append(values.begin(), values.end());
    zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
    for (const std::string name : {"a.npy", "plain.npy", "b.npy"}) {
      const int method = name == "plain.npy" ? 0 : Z_DEFLATED;
      ASSERT_EQ(zipOpenNewFileInZip(zip, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr,
                                    method, Z_BEST_SPEED),
                ZIP_OK);
      ASSERT_EQ(zipWriteInFileInZip(zip, member.data(), member.size()), ZIP_OK);
    }
    ASSERT_EQ(zipClose(zip, nullptr), ZIP_OK);
  }
  void TearDown() override { configure({.gpudirect_storage = storage_mode::automatic}); }

  scratch_folder folder;
  const std::filesystem::path path = folder.path() / "arrays.npz";
  const bytes values = pattern((3 * MiB) + 5, 1);
};

TEST_F(npz, loads_stored_and_deflated_members) {
  const auto arrays = load(path);
  EXPECT_EQ(arrays.size(), 3);
  for (const auto& [name, array] : arrays) {
    EXPECT_TRUE(same(read(array.data(), values.size()), values)) << name;
  }
}

TEST_F(npz, never_gives_a_deflated_member_to_cufile) {
  configure({.gpudirect_storage = storage_mode::on});
  EXPECT_TRUE(same(read(load(path, {.names = {{"a"}}}).at("a").data(), values.size()), values));
}

TEST_F(npz, lets_several_threads_be_the_first_to_read_an_entry) {
  const tensor_file file = hostlink::open(path);
  const auto read_entry = [&] {
    bytes result(values.size());
    hostlink::copy(array_ref(result.data(), {std::ssize(result)}), file["b"]);
    return result;
  };
  auto other = std::async(std::launch::async, read_entry);
  EXPECT_TRUE(same(read_entry(), values));
  EXPECT_TRUE(same(other.get(), values));
}

}  // namespace
}  // namespace hostlink::test
