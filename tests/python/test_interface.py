"""What programs and stored files may rely on. The records here are only ever added to."""

import inspect
import json
import re

import numpy as np
import pytest
from command_support import hostlink_command, sending
from support import ROOT

import hostlink

FIXTURES = sorted(each.parent for each in (ROOT / "tests/fixtures").glob("*/tensors.safetensors"))
PROMISED_CONSTRUCTORS = {"CheckpointManager", "Error"}


def arguments_of(name, function):
    """A line for each, which tells its place if it can be given by position."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, each in enumerate(parameters):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else place
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}({each.name}) {where}{default}"


def current_interface():
    for name in hostlink.__all__:
        value = getattr(hostlink, name)
        yield name
        if not inspect.isclass(value) or name in PROMISED_CONSTRUCTORS:
            yield from arguments_of(name, value)
        if inspect.isclass(value):
            members = {*dir(value), *getattr(value, "__dataclass_fields__", ())} - {
                *dir(RuntimeError)
            }
            for member in sorted(each for each in members if not each.startswith("_")):
                yield f"{name}.{member}"
                if inspect.isfunction(method := getattr(value, member, None)):
                    yield from arguments_of(f"{name}.{member}", method)
    for command in ("bench", "info", "plan", "run", "trace", "verify"):
        for flag in re.findall(
            r"(?<=[ ,])--?[a-z][a-z-]*", hostlink_command(command, "--help", text=True).stdout
        ):
            yield f"hostlink {command} {flag}"


def test_no_name_argument_or_flag_has_gone_and_each_new_one_is_recorded():
    recorded = set((ROOT / "tests/interface/python_and_command.txt").read_text().splitlines())
    current = set(current_interface())
    assert recorded - current == set(), "These were released, and must keep working."
    assert current - recorded == set(), "Add these to the record."


def fields_of(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from fields_of(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(inner, path)


TRACED = b"""process 1 p
name 0 k
kernel 1 2 0 7 0
copy 9 900000000 0 7 upload pageable 99999999 1
end
"""
COMMANDS = {
    "bench": ["--max-size", "16"],
    "info": [],
    "plan": ["--gpu", "H100", "--in", "1G", "--out", "1G"],
    "run": ["--", "true"],
    "trace": ["--", *sending(TRACED)],
}


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
@pytest.mark.parametrize("command", COMMANDS)
def test_json_keeps_every_field_that_it_has_had(folder, command):
    stored = json.loads((folder / f"{command}.json").read_text())
    result = hostlink_command(command, "--json", *COMMANDS[command])
    now = json.loads(result.stdout or result.stderr)
    assert now["schema_version"] == stored["schema_version"]
    assert set(fields_of(stored)) - set(fields_of(now)) == set()


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_what_a_release_saved_still_opens(folder):
    saved = hostlink.open(folder / "tensors.safetensors")
    assert saved.metadata == {"note": "naïve"}
    loaded = hostlink.to_host(hostlink.load(saved.path, dtype="float32"))
    assert {name: each.tolist() for name, each in loaded.items()} == {
        "matrix": [[0, 1, 2], [3, 4, 5]],
        "halves": [0.5, -1.5],
        "scalar": True,
        "empty": [],
    }
    assert saved["halves"].dtype == "bfloat16"
    array = hostlink.to_host(hostlink.load_array(folder / "array.npy"))
    np.testing.assert_array_equal(array, np.array([[1 + 2j], [3]], np.complex64), strict=True)

    plan = hostlink_command("plan", "--json", "--measured", folder / "bench.json", "--in", "1G")
    measured = json.loads((folder / "bench.json").read_text())["link"]["upload"]["gb_per_s"]
    assert json.loads(plan.stdout)["link"]["upload_gb_per_s"] == pytest.approx(measured)
