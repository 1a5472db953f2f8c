"""The frameworks in one process, the examples, and the command."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, framework, needs_gpu, run_python

import hostlink


@needs_gpu
@pytest.mark.parametrize("order", ["hostlink, torch, cupy, jax", "jax, cupy, torch, hostlink"])
def test_all_three_work_in_one_process_whatever_the_import_order(order):
    for name in ("torch", "cupy", "jax"):
        framework(name)
    run_python(
        f"""
        import {order}
        import numpy as np

        values = np.arange(1 << 20, dtype=np.int32)
        names = ["torch", "cupy", "jax"]
        arrays = [hostlink.to_device(values, framework=name) + 1 for name in names]
        for name, kind in zip(names, [torch.Tensor, cupy.ndarray, jax.Array]):
            moved = hostlink.to_device(arrays, framework=name)
            assert all(isinstance(each, kind) for each in moved)
            assert all(np.array_equal(each, values + 1) for each in hostlink.to_host(moved))

        own = hostlink.to_device(values)
        shared = [torch.from_dlpack(own), cupy.from_dlpack(own), jax.dlpack.from_dlpack(own)]
        assert [int(each[-1]) for each in shared] == [values[-1]] * 3

        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
            torch.cuda._sleep(200_000_000)
            arrays[0] += 1
            hostlink.copy_async(arrays[1], arrays[0])
            assert int(arrays[1][0]) == 2
        """,
        TF_CPP_MIN_LOG_LEVEL="3",
    )


def test_the_numpy_example_in_the_readme_runs():
    (example,) = re.findall(
        r"```python\n(import numpy.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
    )
    assert run_python(example) == "True\n"


@needs_gpu
@pytest.mark.parametrize(
    "name",
    ["train_with_prefetch", "offload_layers", "pipeline_scores", "swap_kv_cache", "swap_models"],
)
def test_an_example_agrees_with_plain_pytorch(name):
    framework("torch")
    path = ROOT / "examples" / f"{name}.py"
    output = run_python(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')")
    assert "identical" in output
    print(output)


def test_the_command_comes_with_the_package():
    script = Path(sys.executable).with_name("hostlink")
    command = [script] if script.exists() else [sys.executable, "-m", "hostlink"]
    version = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
    assert version.stdout == f"hostlink {hostlink.__version__}\n"
    assert subprocess.run([*command, "bench", "/absent"], capture_output=True).returncode == 1


def test_everything_public_has_a_docstring():
    assert all(getattr(hostlink, name).__doc__ for name in hostlink.__all__)


def test_the_stub_names_what_the_extension_has():
    def public(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    def declared(scope):
        named = [node for node in scope.body if hasattr(node, "name") or hasattr(node, "target")]
        names = {getattr(node, "name", None) or node.target.id: node for node in named}
        return {name: node for name, node in names.items() if not name.startswith("_")}

    stub = declared(ast.parse(Path(hostlink.__file__).with_name("_core.pyi").read_text()))
    assert stub.keys() == public(hostlink._core)
    for name, node in stub.items():
        if isinstance(node, ast.ClassDef):
            assert declared(node).keys() == public(getattr(hostlink._core, name))
