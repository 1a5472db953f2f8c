"""hostlink's parts for torch.distributed.checkpoint."""

import pytest
from checkpoint_support import sharded_state
from support import EMULATED, ROOT, framework, run_ranks

import hostlink

torch = framework("torch")
dcp = framework("torch.distributed.checkpoint")
glue = framework("hostlink.torch")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def test_two_ranks_save_and_four_load_with_either_reader_after_a_rank_has_failed(tmp_path):
    run_ranks("checkpoint_rank.py", "save", 2, tmp_path)
    run_ranks("checkpoint_rank.py", "load", 4, tmp_path)
    dcp.save({"step": 1}, storage_writer=glue.CheckpointWriter(tmp_path / "ours"))
    assert len(list((tmp_path / "ours").iterdir())) == 2


def test_fsdp2_saves_on_two_ranks_and_resumes_on_one_and_on_three(tmp_path):
    if not hasattr(framework("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("needs a later PyTorch")
    for job, ranks in (("save", 2), ("resume", 1), ("resume", 3)):
        run_ranks("fsdp_rank.py", job, ranks, tmp_path)


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_each_releases_checkpoint_still_opens(release):
    state = {name: torch.zeros_like(each) for name, each in list(sharded_state().items())[:3]}
    state["rates"] = {"lr": 0}
    folder = ROOT / "tests/fixtures" / release / "distributed"
    dcp.load(state, storage_reader=glue.CheckpointReader(folder))
    torch.testing.assert_close(state, sharded_state(), rtol=0, atol=0)


def new_state(seed):
    torch.manual_seed(seed)
    types = [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.int64, torch.complex128]
    state = {str(each): (torch.randn(3, 5) * 9).to(each) for each in types}
    state |= {"empty": torch.zeros(0, 2), "large": torch.randn(3000, 1000)}
    state = hostlink.to_device(state)
    return state | {"tied": state["large"], "turned": state["large"][:50].T, "host": torch.rand(())}


def bits_of(state):
    on_host = hostlink.to_host(state).items()
    return {
        name: each.flatten().contiguous().view(torch.uint8).numpy().tobytes()
        for name, each in on_host
    }


@pytest.mark.parametrize("budget", [0, 100, "1GiB"])
def test_device_tensors_are_staged_in_stream_order_and_replace_an_older_checkpoint(
    tmp_path, budget
):
    (tmp_path / "other.distcp").write_text("mine")
    dcp.save({"older": torch.ones(2)}, checkpoint_id=tmp_path)
    writer = glue.CheckpointWriter(tmp_path, device_budget=budget)
    for seed in range(2):
        state = new_state(seed)
        saving = dcp.async_save(state, storage_writer=writer)
        if EMULATED:
            hostlink._core.synchronize(0)
        state["large"].zero_(), state["host"].zero_()
        saving.result()
    assert {each.name[:8] for each in tmp_path.iterdir()} == {".metadat", "hostlink", "other.di"}
    for reader in (glue.CheckpointReader, dcp.FileSystemReader):
        state = new_state(5)
        dcp.load(state, storage_reader=reader(tmp_path))
        assert bits_of(state) == bits_of(new_state(1))


def test_the_reader_converts_as_pytorchs_does_and_names_a_truncated_file(tmp_path):
    dcp.save({"w": torch.tensor([1.5, 300])}, storage_writer=glue.CheckpointWriter(tmp_path))
    state = {"w": hostlink.to_device(torch.zeros(2, dtype=torch.int16))}
    dcp.load(state, storage_reader=glue.CheckpointReader(tmp_path))
    assert state["w"].tolist() == [1, 300]
    (path,) = tmp_path.glob("*.distcp")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(dcp.CheckpointException, match=rf"{path.name}.*(cut off|damaged)"):
        dcp.load(state, storage_reader=glue.CheckpointReader(tmp_path))
