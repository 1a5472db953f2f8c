"""What a build from source says on systems that are unlike this one."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT

NVCC = Path("/usr/local/cuda/bin/nvcc")
pytestmark = pytest.mark.skipif(
    not (NVCC.exists() and shutil.which("cmake") and shutil.which("dpkg-query"))
    or "HOSTLINK_TOOLCHAIN" in os.environ,
    reason="they need Debian's tools, and the toolkit in its usual folder",
)


def refusal_to_configure(folder, *flags, **variables):
    result = subprocess.run(
        [
            "cmake",
            "-S",
            ROOT,
            "-B",
            folder / "build",
            f"-DCUDAToolkit_ROOT={NVCC.parents[1]}",
            *flags,
        ],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    return " ".join(result.stderr.split())


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("installed", [True, False])
def test_a_highway_without_its_cmake_package_gets_the_advice_that_helps(tmp_path, installed):
    script(tmp_path / "dpkg-query", "echo Status: install ok installed" if installed else "exit 1")
    said = refusal_to_configure(
        tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON", PATH=f"{tmp_path}:{os.environ['PATH']}"
    )
    assert "libhwy-dev" in said
    assert ("scripts/toolchain.sh make bench" in said) == installed
    assert ("apt-get install" in said) != installed


def test_an_old_compiler_is_named_with_a_route_that_works(tmp_path):
    compiler = script(tmp_path / "g++", 'exec g++ -U__GNUC__ -D__GNUC__=10 "$@"')
    said = refusal_to_configure(tmp_path, f"-DCMAKE_CXX_COMPILER={compiler}")
    assert "g++ 10." in said
    assert "scripts/toolchain.sh" in said


def test_setup_finds_nvcc_in_its_usual_folder(tmp_path):
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    script(tmp_path / "dpkg-query", "printf installed")
    subprocess.run([ROOT / "scripts/setup.sh", "build"], env={"PATH": str(tmp_path)}, check=True)
