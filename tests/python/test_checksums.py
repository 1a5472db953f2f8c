"""Damage to files, as loads and `hostlink verify` meet it."""

import json
import os
import pty
import random
import shutil
import subprocess
import zlib

import numpy as np
import pytest
from checkpoint_support import damaged_in_turn, described, flip, version_1_state
from command_support import COMMAND, hostlink_command
from support import ROOT, framework, random_array

import hostlink
from hostlink import load_checkpoint, save_checkpoint, save_checkpoint_async, to_device

torch = framework("torch")

NO_GPU = {**os.environ, "HOSTLINK_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}


def verify(path):
    result = hostlink_command("verify", path, "--json", env=NO_GPU)
    report = json.loads(result.stdout)
    assert result.returncode == (3 if report["verdict"] == "damaged" else 0)
    return report


def shard_with(folder, tensor):
    return folder / json.loads((folder / "checkpoint.json").read_text())["weight_map"][tensor]


@pytest.mark.parametrize("budget", [None, 0, "1GiB"])
def test_the_manifest_has_zlibs_checksum_of_each_tensor(tmp_path, budget):
    values = {"large": random_array((3000, 1001)), "small": random_array(3), "empty": np.ones(0)}
    state = to_device(values) | {"host": values["large"].T}
    if budget is None:
        save_checkpoint(tmp_path, state)
    else:
        save_checkpoint_async(tmp_path, state, device_budget=budget).wait()
    expected = {
        name: zlib.crc32(each.tobytes())
        for name, each in (values | {"host": state["host"]}).items()
    }
    manifest = json.loads((tmp_path / "checkpoint.json").read_text())
    assert (manifest["hostlink_checkpoint"], manifest["tensor_crc32"]) == (2, expected)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    "load",
    [
        load_checkpoint,
        lambda folder: load_checkpoint(folder, device="cpu"),
        lambda folder: load_checkpoint(folder, into={"w": torch.empty(100, 1000)}),
        lambda folder: hostlink.to_host(hostlink.open_checkpoint(folder)["w"][:2, :2]),
        lambda folder: hostlink.load(folder / "checkpoint.json", dtype="bfloat16"),
        lambda folder: hostlink.load(folder / "checkpoint.json", device="cpu"),
    ],
)
def test_a_damaged_tensor_is_named_with_its_file(tmp_path, load, zeros):
    save_checkpoint(tmp_path, {"w": to_device(torch.rand(100, 1000)), "step": 7})
    shard = shard_with(tmp_path, "w")
    if zeros:
        hostlink.write_bytes(shard, bytes(4096), offset=8192)
    else:
        flip(shard, -5)
    with pytest.raises(ValueError, match=f'{shard.name}: Tensor "w" is damaged'):
        load(tmp_path)
    (damage,) = verify(tmp_path)["damaged"]
    assert (damage["file"], damage["tensor"]) == (str(shard), "w")


def test_a_flipped_bit_in_the_step_is_refused(tmp_path):
    save_checkpoint(tmp_path, {"step": 7000})
    (path,) = tmp_path.glob("state-*.json")
    path.write_text(path.read_text().replace("7000", "7001"))
    for read in (load_checkpoint, hostlink.open_checkpoint):
        with pytest.raises(ValueError, match=f"{path.name}.*damaged"):
            read(tmp_path)


def test_after_any_damage_a_load_gives_the_saved_state_or_names_the_file(tmp_path):
    state = version_1_state() | {"large": to_device(random_array(5000)), "lr": 1.25e-4}
    save_checkpoint(tmp_path, state, shard_size=30)
    expected, refused = described(state), 0
    for number, path in enumerate(damaged_in_turn(tmp_path, random.Random(1), times=150)):
        try:
            loaded, message = described(load_checkpoint(tmp_path)), None
        except (ValueError, FileNotFoundError) as failure:
            loaded, message = expected, str(failure)
        assert loaded == expected
        assert message is None or path.name in message
        refused += message is not None
        if number % 10 == 0:
            assert (verify(tmp_path)["verdict"] == "damaged") == (message is not None), message
    assert refused > 0.9 * number > 500


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_flipped_bit_in_a_stored_member_of_an_npz_is_refused(tmp_path, device):
    path = tmp_path / "a.npz"
    np.savez(path, first=np.ones(5), second=random_array(50_000))
    assert verify(path)["verdict"] == "intact"
    flip(path, 100_000)
    with pytest.raises(ValueError, match=r'a\.npz: Tensor "second" is damaged'):
        hostlink.load(path, device=device)
    assert hostlink.load(path, names=["first"], device="cpu")["first"].tolist() == [1] * 5
    assert verify(path)["damaged"][0]["tensor"] == "second"


@pytest.mark.parametrize("kind", ["checkpoint", "distributed", "run"])
def test_a_releases_checksums_are_still_checked(kind):
    assert verify(ROOT / "tests/fixtures/0.3" / kind)["verdict"] == "intact"


def test_verify_tells_intact_from_no_checksums_from_damaged(tmp_path):
    save_checkpoint(tmp_path / "run/new", {"w": np.ones(9)})
    report = verify(tmp_path)
    assert (report["verdict"], len(report["intact"])) == ("intact", 3)
    assert report["checked_bytes"] == 72

    old = shutil.copytree(ROOT / "tests/fixtures/0.2/checkpoint", tmp_path / "run/old")
    hostlink.save(tmp_path / "model", {"a": np.ones(9), "b": np.ones(9)}, shard_size=1)
    hostlink.save_array(tmp_path / "a.npy", np.ones(9))
    assert {verify(each)["verdict"] for each in (old, tmp_path / "a.npy", tmp_path)} == {
        "no_checksums"
    }
    assert (
        "No checksums: 3 files" in hostlink_command("verify", tmp_path / "model", text=True).stdout
    )

    cut = [
        tmp_path / "a.npy",
        *(min(each.glob("*.safetensors")) for each in (tmp_path / "model", old)),
    ]
    for path in cut:
        os.truncate(path, path.stat().st_size - 1)
    shard_with(tmp_path / "run/new", "w").unlink()
    damaged = {each["file"] for each in verify(tmp_path)["damaged"]}
    assert damaged == set(map(str, [*cut, shard_with(tmp_path / "run/new", "w")]))


def test_verify_checks_the_storages_of_torch_save(tmp_path):
    torch.save({"w": torch.rand(9000)}, tmp_path / "a.pt")
    assert verify(tmp_path)["verdict"] == "intact"
    flip(tmp_path / "a.pt", 20_000)
    assert verify(tmp_path)["verdict"] == "damaged"


@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "No such file"), ("", "holds no checkpoint")]
)
def test_verify_fails_where_there_is_nothing_to_check(tmp_path, name, cause):
    result = hostlink_command("verify", tmp_path / name, text=True)
    assert result.returncode not in (0, 3)
    assert cause in result.stderr


def test_verify_shows_progress_on_a_terminal_and_control_characters_as_text(tmp_path):
    folder = tmp_path / "a\x1b[2J"
    save_checkpoint(folder, {"w": np.ones(9)})
    flip(shard_with(folder, "w"), -1)
    reader, terminal = pty.openpty()
    result = subprocess.run([COMMAND, "verify", folder], stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    assert b"Checked 72 B of 72 B" in os.read(reader, 4096)
    os.close(reader)
    assert result.stdout.startswith(b"Damaged: ")
    assert b"\x1b" not in result.stdout
