"""Checks that each file that a build unites with others also compiles by itself."""

import argparse
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMPILER = ["clang++-22", "-std=c++20", "-w", "-DFMT_HEADER_ONLY=1"]
# Parsing these for every file would take most of the time.
COMMON = "algorithm array atomic chrono filesystem functional map memory mutex optional span"
COMMON += " string thread vector fmt/core.h"


def search_flags(command: str) -> list[str]:
    """Those that say where headers are, and which macros are defined."""
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    return [each for each in words if each.startswith(("-I", "-isystem", "-D"))]


def precompiled(path: Path, headers: list[str]) -> list[str]:
    """The flags that use the headers' precompiled form."""
    path.write_text("".join(f"#include <{each}>\n" for each in headers))
    result = f"{path}.pch"
    subprocess.run([*COMPILER, "-fpch-instantiate-templates", path, "-o", result], check=True)
    return ["-include-pch", result]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with compile_commands.json")
    parser.add_argument("jobs", type=int)
    arguments = parser.parse_args()
    usual = precompiled(arguments.build / "usual.hpp", COMMON.split())
    in_tests = precompiled(arguments.build / "in_tests.hpp", [*COMMON.split(), "gtest/gtest.h"])
    commands = []
    for entry in json.loads((arguments.build / "compile_commands.json").read_text()):
        if "/Unity/" in entry["file"]:
            flags = search_flags(entry["command"])
            flags += in_tests if "hostlink_tests.dir" in entry["file"] else usual
            sources = re.findall(r'#include "(.*)"', Path(entry["file"]).read_text())
            commands += [[*COMPILER, "-fsyntax-only", *flags, each] for each in sources]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(subprocess.call, commands))
    return int(not commands or any(failures))


if __name__ == "__main__":
    sys.exit(main())
