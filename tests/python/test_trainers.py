"""Background checkpoints in Transformers' `Trainer` and in Lightning, beside their own saves."""

import errno
import json
import os
import pickle
import runpy
import subprocess
import sys
import warnings
from unittest import mock

import pytest
from offload_support import same_bits, torch
from support import EMULATED, ROOT, framework

transformers = framework("transformers")
framework("lightning")

from architectures import built  # noqa: E402
from safetensors.torch import load_file  # noqa: E402
from trainer_support import (  # noqa: E402
    files_in,
    module_class,
    new_lightning_trainer,
    new_trainer,
    writes_held,
)

import hostlink  # noqa: E402
from hostlink.torch import background_checkpoints, offload, offload_optimizer  # noqa: E402
from hostlink.torch._trainers import staging  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(dataloader|exists and is not empty|pin_memory)")


def contents(path):
    """What a file holds, in a form that compares by bits."""

    def plain(value):
        if torch.is_tensor(value):
            flat = value.detach().cpu().contiguous().view(-1).view(torch.uint8)
            return value.dtype, value.shape, value.stride(), flat.numpy().tobytes()
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value.tobytes() if hasattr(value, "tobytes") else value

    if path.suffix == ".safetensors":
        return plain(load_file(path))
    if path.suffix in (".pt", ".pth", ".ckpt"):
        return plain(torch.load(path, weights_only=False))
    if path.name == "trainer_state.json":
        return {**json.loads(path.read_text()), "log_history": None}
    return path.read_bytes() if path.suffix == ".json" else None


def both_runs(tmp_path, run):
    """Runs it in the same folder with and without hostlink, and checks that the files are equal."""
    found = []
    for is_ours in (False, True):
        result = run(folder := tmp_path / "run", is_ours)
        found.append({each: contents(folder / each) for each in files_in(folder)})
        folder.rename(tmp_path / str(is_ours))
    assert found[1].keys() == found[0].keys()
    for name in found[0]:
        assert found[1][name] == found[0][name], name
    return result, list(found[1])


def with_adapters():
    peft, model = framework("peft"), built(transformers, "llama")[0]
    return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))


class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(96, 96)

    def forward(self, input_ids, labels):
        return (self.table(input_ids).square().mean(),)


MODELS = {
    "dense": lambda: None,
    "tied": lambda: built(transformers, "gpt2")[0],
    "experts": lambda: built(transformers, "mixtral")[0],
    "adapters": with_adapters,
    "no library's": Plain,
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_trainers_own_files_are_written_though_training_has_gone_on(model, tmp_path):
    def run(folder, is_ours):
        with writes_held(0.2):
            new_trainer(folder, is_ours, model(), max_steps=6, save_total_limit=2).train()

    _, files = both_runs(tmp_path, run)
    assert [each for each in files if "/" not in each] == ["checkpoint-4", "checkpoint-6"]


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_an_offloaded_model_and_optimizer(name, tmp_path):
    def run(folder, is_ours):
        model = built(transformers, name)[0]
        if is_ours:
            offload(model, device_budget="400kB")
        trainer = new_trainer(folder, is_ours, model, max_steps=4)
        if is_ours:
            offload_optimizer(trainer.create_optimizer())
        with writes_held(0.3):
            trainer.train()

    both_runs(tmp_path, run)


@pytest.mark.parametrize("limit", [1, 2])
def test_the_best_model_is_kept_and_loaded(limit, tmp_path):
    def run(folder, is_ours):
        options = {"eval_strategy": "steps", "eval_steps": 2, "save_total_limit": limit}
        options |= {"load_best_model_at_end": True, "metric_for_best_model": "score"}
        trainer = new_trainer(folder, is_ours, **options)
        trainer.compute_metrics = lambda _: {"score": -abs(trainer.state.global_step - 4)}
        with writes_held(0.1):
            trainer.train()
        return trainer

    trainer, files = both_runs(tmp_path, run)
    assert trainer.state.best_global_step == 4
    best = f"checkpoint-{trainer.state.best_global_step}"
    assert trainer.state.best_model_checkpoint == str(tmp_path / "run" / best)
    assert best in files
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "True" / best)
    assert same_bits(list(trainer.model.parameters()), list(saved.parameters()))


@pytest.mark.parametrize("is_ours_first", [False, True])
def test_a_run_resumes_with_or_without_hostlink(is_ours_first, tmp_path):
    (first := new_trainer(tmp_path, is_ours_first)).train()
    (second := new_trainer(tmp_path, not is_ours_first)).train(str(tmp_path / "checkpoint-4"))
    assert same_bits(*(list(each.model.parameters()) for each in (first, second)))
    assert len(os.listdir(tmp_path)) == 4


def test_training_goes_on_and_the_folder_appears_only_when_whole(tmp_path):
    class Watching(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 5:
                seen.append(os.listdir(tmp_path))
                go.set()

    seen = []
    with writes_held() as go:
        new_trainer(tmp_path, callbacks=[Watching()], max_steps=6, save_steps=3).train()
    assert seen == [[".hostlink-saving"]]
    assert sorted(os.listdir(tmp_path)) == ["checkpoint-3", "checkpoint-6"]


def test_a_callback_finds_the_folder_whole_and_a_subclass_adds_to_it(tmp_path):
    class Reading(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            seen.append(files_in(f"{args.output_dir}/checkpoint-{state.global_step}"))

    class Extended(transformers.Trainer):
        def _save(self, output_dir=None, state_dict=None):
            super()._save(output_dir, state_dict)
            torch.save(self.model.lm_head.weight, f"{output_dir}/head.pt")

        def _save_checkpoint(self, model, trial):
            super()._save_checkpoint(model, trial)
            os.makedirs(
                own := f"{self.args.output_dir}/checkpoint-{self.state.global_step}", exist_ok=True
            )
            torch.save(self.state.global_step, f"{own}/extra.pt")

    def run(folder, is_ours):
        with writes_held(0.1), warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            new_trainer(folder, is_ours, kind=Extended, callbacks=[Reading()], max_steps=4).train()
        return [str(each.message) for each in said if "on_save" in str(each.message)]

    seen = []
    said, _ = both_runs(tmp_path, run)
    assert seen[2:] == seen[:2]
    assert {"head.pt", "extra.pt"} < set(seen[2])
    assert len(said) == 1
    assert "Reading.on_save may read the checkpoint" in said[0]


def failing_from(count):
    """The disk is full from that write on."""
    write, calls = staging.StagedFiles.write, []

    def failing(own):
        calls.append(own)
        if len(calls) >= count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(own)

    return mock.patch.object(staging.StagedFiles, "write", failing)


def test_a_failed_save_stops_the_trainer_and_removes_nothing(tmp_path):
    class Waiting(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            for each in list(trainer._hostlink_saves._background._changes):
                each.ended.exception()

    trainer = new_trainer(tmp_path, callbacks=[Waiting()], save_steps=3, save_total_limit=1)
    with (
        failing_from(2),
        pytest.raises(OSError, match=r"checkpoint-6. failed. No space") as failure,
    ):
        trainer.train()
    assert (failure.value.errno, trainer.state.global_step) == (errno.ENOSPC, 6)
    assert os.listdir(tmp_path) == ["checkpoint-3"]


def test_an_unknown_set_up_saves_in_the_trainers_own_way(tmp_path):
    trainer = new_trainer(tmp_path, is_ours=False, max_steps=2, save_on_each_node=True)
    with pytest.warns(match="own way, since hostlink does not know save_on_each_node") as said:
        background_checkpoints(background_checkpoints(trainer))
    with failing_from(1):
        trainer.train()
    assert (len(said), os.listdir(tmp_path)) == (1, ["checkpoint-2"])
    with pytest.raises(TypeError, match="not a str"):
        background_checkpoints("trainer")


def test_a_staged_pickle_keeps_what_torch_save_keeps(tmp_path):
    base = hostlink.to_device(torch.rand(4, 6, 2, 2).to(memory_format=torch.channels_last))
    weight = torch.nn.Parameter(base)
    weight.note = "mine"
    value = {"views": [base[1:], base.detach()], "weight": weight, "again": weight}
    value |= {"odd": torch.ones(3, dtype=torch.uint8), "wide": torch.ones(2, dtype=torch.float64)}
    value |= {"list": [1], "sparse": torch.eye(2).to_sparse(), "empty": torch.ones(0)}
    torch.save(value, tmp_path / "theirs.pt")
    staged = staging.StagedFiles()
    staged.add_pickle(value, str(tmp_path / "ours.pt"))
    staged.take_snapshot()
    value["list"].append(2)
    hostlink.copy([base, value["odd"]], [torch.zeros_like(base, device="cpu"), value["odd"] * 0])
    staged.write()
    staged.discard()
    ours, theirs = (torch.load(tmp_path / f"{each}.pt") for each in ("ours", "theirs"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
    assert ours["again"] is ours["weight"]
    assert (type(ours["weight"]), ours["weight"].note) == (torch.nn.Parameter, "mine")
    assert ours["views"][1].data_ptr() == ours["weight"].data_ptr()


SAVING = {
    "the latest": {},
    "the best two": {"monitor": "score", "save_top_k": 2},
    "one name": {"monitor": "score", "save_top_k": 3, "filename": "best"},
    "a link": {"save_last": "link"},
    "weights": {"save_weights_only": True, "save_top_k": -1, "save_last": False},
}


@pytest.mark.parametrize(
    ("package", "saving"),
    [*(("lightning.pytorch", each) for each in SAVING), ("pytorch_lightning", "a link")],
)
def test_lightnings_own_files_are_written_though_training_has_gone_on(package, saving, tmp_path):
    kind = module_class(package)

    def run(folder, is_ours):
        trainer = new_lightning_trainer(folder, is_ours, package, SAVING[saving])
        with writes_held(0.05):
            trainer.fit(model := kind(64))
        return model, trainer.checkpoint_callback

    (model, callback), files = both_runs(tmp_path, run)
    name = "last.ckpt" if "last.ckpt" in files else os.path.basename(callback.best_model_path)
    assert (tmp_path / "True" / name).is_symlink() == (saving == "a link")
    if "monitor" not in SAVING[saving]:
        loaded = kind.load_from_checkpoint(tmp_path / "True" / name)
        assert loaded.hparams.width == 64
        assert same_bits(list(loaded.parameters()), list(model.parameters()))


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("is_ours_first", [False, True])
def test_lightning_resumes_with_or_without_hostlink(is_ours_first, offloads, tmp_path):
    kind = module_class()
    new_lightning_trainer(tmp_path / "unbroken", False).fit(expected := kind(128))
    first = new_lightning_trainer(tmp_path, is_ours_first, max_epochs=3)
    first.fit(kind(128, offloads and is_ours_first))
    second = new_lightning_trainer(tmp_path, not is_ours_first)
    second.fit(model := kind(128, offloads and not is_ours_first), ckpt_path="last")
    assert same_bits(list(model.parameters()), list(expected.parameters()))


def test_lightning_trains_on_but_waits_for_a_save_that_the_user_asks_for(tmp_path):
    class Watching(module_class()):
        def on_train_batch_start(self, batch, index):
            if (self.current_epoch, index) == (1, 1):
                seen.append(list(tmp_path.glob("*.ckpt")))
                go.set()
                self.trainer.save_checkpoint(tmp_path / "mine.ckpt")
                seen.append(torch.load(tmp_path / "mine.ckpt")["global_step"])

    seen = []
    with writes_held() as go:
        new_lightning_trainer(tmp_path).fit(Watching(64))
    assert seen == [[], 3]
    assert pickle.loads(pickle.dumps(hostlink.torch.LightningCheckpointIO())).teardown() is None


def test_a_failed_save_stops_lightning_and_removes_nothing(tmp_path):
    class Waiting(module_class()):
        def on_train_epoch_start(self):
            for each in list(self.trainer.strategy.checkpoint_io._background._changes):
                each.ended.exception()

    trainer = new_lightning_trainer(tmp_path, saving={"save_last": "link"})
    with failing_from(2), pytest.raises(OSError, match=r"epoch=1-step=4.ckpt. failed. No space"):
        trainer.fit(Waiting(64))
    assert trainer.global_step == 4
    assert files_in(tmp_path) == ["epoch=0-step=2.ckpt", "last.ckpt"]
    assert torch.load(tmp_path / "last.ckpt")["global_step"] == 2


@pytest.mark.skipif(not EMULATED, reason="it forks after the imports, which may start CUDA")
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["transformers", "lightning"])
def test_a_run_that_is_killed_and_resumed_ends_with_the_same_bits(name, ranks, tmp_path):
    command = [sys.executable, ROOT / "tests/python/killed_runs.py", name, str(ranks), tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert "passed, after" in ended.stdout, ended.stderr[-3000:]


@pytest.mark.parametrize("name", ["trainer_checkpoints.py", "lightning_checkpoints.py"])
def test_an_example_saves_and_resumes(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    steps = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Trained")]
    assert steps == ["Trained to step 12.", "Trained to step 24."]


def test_lightning_removes_nothing_after_a_failure_that_it_has_been_told_of(tmp_path):
    plugin = hostlink.torch.LightningCheckpointIO()
    plugin.save_checkpoint({"step": 1}, tmp_path / "old.ckpt")
    with failing_from(1), pytest.raises(OSError, match="No space"):
        plugin.save_checkpoint({"step": 2}, tmp_path / "new.ckpt")
    plugin.remove_checkpoint(tmp_path / "old.ckpt")
    plugin.teardown()
    assert os.listdir(tmp_path) == ["old.ckpt"]
    plugin.save_checkpoint({"step": 3}, tmp_path / "new.ckpt")
    plugin.remove_checkpoint(tmp_path / "old.ckpt")
    assert plugin.load_checkpoint(tmp_path / "new.ckpt") == {"step": 3}
    assert os.listdir(tmp_path) == ["new.ckpt"]
