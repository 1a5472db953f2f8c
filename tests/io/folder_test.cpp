#include "support/support.hpp"

namespace hostlink::test {
namespace {

TEST(model_folder, lists_what_it_passed_over_and_takes_a_variant) {
  const scratch_folder folder;
  const bytes plain{1, 2, 3};
  const bytes halved{4, 5};
  save(folder.path() / "model.safetensors", {{"w", {plain.data(), {3}}}});
  EXPECT_TRUE(hostlink::open(folder.path()).passed_over().empty());

  save(folder.path() / "model.fp16.safetensors", {{"w", {halved.data(), {2}}}});
  const tensor_file file = hostlink::open(folder.path());
  EXPECT_EQ(file["w"].size(), 3);
  ASSERT_EQ(file.passed_over().size(), 1);
  EXPECT_EQ(file.passed_over()[0].file, folder.path() / "model.fp16.safetensors");
  EXPECT_EQ(read(load(folder.path(), {.variant = "fp16"}).at("w").data(), 2), halved);
}

}  // namespace
}  // namespace hostlink::test
