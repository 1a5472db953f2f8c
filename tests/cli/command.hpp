#pragma once

#include "support/support.hpp"

namespace hostlink::test {

inline command_result run_hostlink(const std::string& arguments,
                                   const std::string& variables = "") {
  const auto command = std::filesystem::read_symlink("/proc/self/exe").replace_filename("hostlink");
  return run_command(variables + " '" + command.string() + "' " + arguments);
}

/// One of those in tests/programs, quoted for the shell.
inline std::string test_program(const std::string& name) {
  return "'" +
         (std::filesystem::read_symlink("/proc/self/exe").parent_path() / "programs" / name)
             .string() +
         "'";
}

inline void expect_refusal(const command_result& result, int status, std::string_view cause) {
  EXPECT_EQ(result.status, status) << result.err;
  EXPECT_EQ(result.out, "");
  EXPECT_TRUE(holds(result.err, cause));
}

}  // namespace hostlink::test
