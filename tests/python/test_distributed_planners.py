"""The plug-ins for torch.distributed.checkpoint, under the planners and tensors that users have."""

import dataclasses
import io
import pickle
import random
import zipfile

import pytest
from checkpoint_support import damaged_in_turn, flip
from command_support import hostlink_command
from support import framework, run_python

torch = framework("torch")
dcp = framework("torch.distributed.checkpoint")
glue = framework("hostlink.torch")

from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
READERS = [glue.CheckpointReader, dcp.FileSystemReader]


def new_state(seed):
    torch.manual_seed(seed)
    return {name: torch.randn(4, 6) for name in "abc"} | {"step": seed}


def save(folder, state, **options):
    return dcp.save(state, storage_writer=glue.CheckpointWriter(folder), **options)


def loaded_from(folder, reader=glue.CheckpointReader, **options):
    state = new_state(99)
    dcp.load(state, storage_reader=reader(folder), **options)
    return state


def assert_equal(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_each_item_is_a_zip_archive_and_the_version_is_pytorchs(tmp_path):
    ours = save(tmp_path / "ours", new_state(1))
    dcp.save(new_state(1), checkpoint_id=tmp_path / "theirs")
    theirs = dcp.FileSystemReader(tmp_path / "theirs").read_metadata()
    read = glue.CheckpointReader(tmp_path / "ours").read_metadata()
    assert getattr(read, "version", None) == getattr(theirs, "version", None)
    for place in ours.storage_data.values():
        item = (tmp_path / "ours" / place.relative_path).read_bytes()[place.offset :][
            : place.length
        ]
        assert zipfile.is_zipfile(io.BytesIO(item))
    assert_equal(loaded_from(tmp_path / "ours", dcp.FileSystemReader), new_state(1))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("in_one_buffer", [False, True])
def test_a_save_planner_that_casts_to_half(tmp_path, reader, in_one_buffer):
    buffer = torch.empty(4, 6, dtype=torch.half)

    class Halving(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            if not torch.is_tensor(value):
                return super().transform_object(item, value)
            return buffer.copy_(value) if in_one_buffer else value.half()

    save(tmp_path, new_state(1), planner=Halving())
    expected = {name: new_state(1)[name].half().float() for name in "abc"}
    assert_equal(loaded_from(tmp_path, reader), expected | {"step": 1})


def test_a_load_planner_that_stages_every_tensor_through_one_buffer(tmp_path):
    buffer = torch.empty(4, 6)

    class Staging(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            return buffer

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).copy_(tensor)

    save(tmp_path, new_state(1))
    assert_equal(loaded_from(tmp_path, planner=Staging()), new_state(1))


def test_a_planner_that_caches_its_plans(tmp_path):
    if not hasattr(dcp.SavePlanner, "_cached_save_plan"):
        pytest.skip("needs a later PyTorch")
    try:
        for seed in range(3):
            save(
                tmp_path, new_state(seed), planner=dcp.DefaultSavePlanner(enable_plan_caching=True)
            )
            assert_equal(loaded_from(tmp_path), new_state(seed))
    finally:
        for name, cache in vars(dcp.SavePlanner).items():
            if name.startswith("_cached"):
                cache.clear()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("in_background", [False, True])
def test_a_wrapper_subclass(tmp_path, reader, in_background):
    if not hasattr(torch.serialization, "safe_globals"):
        pytest.skip("needs a later PyTorch")
    state = {"w": TwoTensor(torch.ones(3), torch.full((3,), 2.0))}
    if in_background:
        dcp.async_save(state, storage_writer=glue.CheckpointWriter(tmp_path)).result()
    else:
        save(tmp_path, state)
    state["w"].zero_()
    with torch.serialization.safe_globals([TwoTensor]):
        dcp.load(state, storage_reader=reader(tmp_path))
    assert (state["w"].a.tolist(), state["w"].b.tolist()) == ([1] * 3, [2] * 3)


@pytest.mark.parametrize("part", ["writer", "stager"])
def test_a_checkpointable_tensor_has_its_shards_saved_in_their_places(tmp_path, part):
    if not hasattr(dcp, "CheckpointableTensor"):
        pytest.skip("needs a later PyTorch")
    local = torch.tensor([3.0, 4, 1, 2])
    local.global_shape, local.global_offsets = (4,), ((2,), (0,))
    local.local_offsets, local.local_sizes = ((0,), (2,)), ((2,), (2,))
    options = {
        "writer": {"storage_writer": glue.CheckpointWriter(tmp_path)},
        "stager": {"checkpoint_id": tmp_path, "async_stager": glue.CheckpointStager()},
    }
    saving = dcp.async_save({"w": local}, **options[part])
    getattr(saving, "upload_completion", saving).result()
    state = {"w": torch.zeros(4)}
    dcp.load(state, storage_reader=glue.CheckpointReader(tmp_path))
    assert state["w"].tolist() == [1, 2, 3, 4]


def test_metadata_of_over_100_mb_opens_and_is_replaced(tmp_path):
    class Wordy(dcp.DefaultSavePlanner):
        def create_global_plan(self, plans):
            plans, metadata = super().create_global_plan(plans)
            padding = {"padding": "x" * 101_000_000}
            return plans, dataclasses.replace(
                metadata, planner_data=metadata.planner_data | padding
            )

    save(tmp_path, new_state(1), planner=Wordy())
    assert_equal(loaded_from(tmp_path), new_state(1))
    save(tmp_path, new_state(2))
    assert len(list(tmp_path.iterdir())) == 2


def test_after_any_damage_a_load_gives_the_saved_state_or_names_the_file(tmp_path):
    save(tmp_path, new_state(1))
    refused = 0
    for path in damaged_in_turn(tmp_path, random.Random(1), times=150):
        try:
            state, message = loaded_from(tmp_path), path.name
        except dcp.CheckpointException as failure:
            state, message, refused = new_state(1), str(failure), refused + 1
        assert_equal(state, new_state(1))
        assert path.name in message
    assert refused > 270


def test_verify_names_a_damaged_item_and_tells_pytorchs_own_files_apart(tmp_path):
    place = next(iter(save(tmp_path / "ours", {"w": torch.ones(500)}).storage_data.values()))
    dcp.save(new_state(1), checkpoint_id=tmp_path / "theirs")
    assert hostlink_command("verify", tmp_path / "ours").stdout.startswith(b"Intact: 2 files")
    assert hostlink_command("verify", tmp_path / "theirs").stdout.startswith(b"No checksums")
    flip(tmp_path / "ours" / place.relative_path, place.offset + place.length // 2)
    assert b'Tensor "w" is damaged' in hostlink_command("verify", tmp_path).stdout
    assert pickle.loads((tmp_path / "ours/.metadata").read_bytes()).storage_data


def test_a_failure_in_the_background_is_printed_though_nobody_asks_the_future(tmp_path):
    (tmp_path / "file").touch()
    program = f"""
        import sys, warnings, torch, torch.distributed.checkpoint as dcp
        from hostlink.torch import CheckpointWriter
        warnings.simplefilter("ignore")
        sys.stderr = sys.stdout
        writer = CheckpointWriter({str(tmp_path / "file/new")!r})
        dcp.async_save({{"w": torch.ones(1)}}, storage_writer=writer)
    """
    assert "Not a directory" in run_python(program)
