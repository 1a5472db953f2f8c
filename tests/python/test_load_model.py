"""load_model, beside load_state_dict(load_file(path))."""

import warnings

import pytest
from support import EMULATED, is_on_device, scripted, tensors_of

import hostlink

torch = pytest.importorskip("torch")
import safetensors.torch  # noqa: E402
from torch import nn  # noqa: E402

import hostlink.torch  # noqa: E402


class Fused(nn.Module):
    """Its state has copies of the halves of its weight."""

    def __init__(self):
        super().__init__()
        self.both = nn.Parameter(torch.rand(6, 3))
        self._register_state_dict_hook(self.split)
        self._register_load_state_dict_pre_hook(self.join)

    @staticmethod
    def split(module, state, prefix, metadata):
        halves = state.pop(prefix + "both").chunk(2)
        state[prefix + "q"], state[prefix + "k"] = (each.clone() for each in halves)

    @staticmethod
    def join(state, prefix, *rest):
        if prefix + "q" in state and prefix + "k" in state:
            state[prefix + "both"] = torch.cat([state.pop(prefix + "q"), state.pop(prefix + "k")])


class Counted(nn.Linear):
    def get_extra_state(self):
        return torch.tensor([7])

    def set_extra_state(self, state):
        self.seen.append((state.tolist(), state.device, self.weight.sum().item()))


class Doubling(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        if prefix + "weight" in state:
            state[prefix + "weight"] = 2 * state[prefix + "weight"].float()
        super()._load_from_state_dict(state, prefix, *rest)


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.fused, self.counted = nn.Embedding(9, 4), Fused(), Counted(2, 2)
        self.conv = nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last)
        self.norm, self.late, self.doubling = nn.BatchNorm1d(4), nn.Linear(2, 3), Doubling(3, 3)
        self.again, self.head = self.conv, nn.Linear(4, 9, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.rand(()))
        self.register_buffer("nothing", torch.zeros(0))
        self.register_buffer("unsaved", torch.rand(2), persistent=False)
        self.seen = self.counted.seen = []
        self.norm.register_load_state_dict_post_hook(self.meddle)

    def meddle(self, module, keys):
        self.seen.append([each.weight.sum().item() for each in (self.conv, self.norm, self.late)])
        with torch.no_grad():
            self.late.bias.fill_(5)
            self.conv.bias.fill_(6)


def saved(model, path, change=lambda state: None):
    state = {key: each.detach().contiguous().clone() for key, each in model.state_dict().items()}
    change(state)
    safetensors.torch.save_file(state, path)
    return path


def outcome(build, place, load):
    torch.manual_seed(1)
    model = place(build())
    hooks = [len(each._load_state_dict_pre_hooks) for each in model.modules()]
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            result = load(model)
        except RuntimeError as failure:
            result = str(failure)
    assert [len(each._load_state_dict_pre_hooks) for each in model.modules()] == hooks
    assert not model._load_state_dict_post_hooks
    values = {
        key: (each.dtype, each.stride(), None if each.is_meta else each.tolist())
        for key, each in tensors_of(model).items()
    }
    return result, values, getattr(model, "seen", None), [str(each.message) for each in heard]


def check(build, path, place=hostlink.to_device, strict=True):
    state = safetensors.torch.load_file(path)
    expected = outcome(build, place, lambda model: model.load_state_dict(state, strict))
    got = outcome(build, place, lambda model: hostlink.torch.load_model(model, path, strict=strict))
    assert got == expected
    return got[0]


def cast(dtype):
    return lambda state: state.update(
        {key: (100 * each).to(dtype) for key, each in state.items() if each.is_floating_point()}
    )


CHANGES = {
    "none": lambda state: None,
    "missing": lambda state: [state.pop(key) for key in ("late.bias", "fused.k", "scale")],
    "no counter": lambda state: state.pop("norm.num_batches_tracked"),
    "unexpected": lambda state: state.update(
        {key: torch.ones(2) for key in ("unsaved", "late.x", "no.such", "late._extra_state")}
    ),
    "other shape": lambda state: state.update({"late.weight": torch.ones(2, 3)}),
    "scalar as a vector": lambda state: state.update(scale=torch.ones(1)),
    "ties differ": lambda state: [state[key].add_(1) for key in ("head.weight", "again.weight")],
    **{
        str(dtype): cast(dtype)
        for dtype in (torch.bfloat16, torch.float64, torch.float8_e5m2, torch.int32)
    },
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("place", [hostlink.to_device, lambda model: model], ids=["gpu", "host"])
def test_it_does_what_load_state_dict_does(tmp_path, change, strict, place):
    result = check(Varied, saved(Varied(), tmp_path / "f", CHANGES[change]), place, strict)
    fails = change == "other shape" or (strict and change in ("missing", "unexpected"))
    assert isinstance(result, str) == fails


def test_a_model_that_takes_over_the_whole_load(tmp_path):
    class Renaming(nn.Linear):
        def load_state_dict(self, state, strict=True):
            return super().load_state_dict({key[4:]: -each for key, each in state.items()}, strict)

    path = saved(nn.ModuleDict({"old": nn.Linear(2, 2)}), tmp_path / "f")
    assert check(lambda: Renaming(2, 2), path) == ([], [])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model(tmp_path):
    source, model = nn.Linear(2, 3), scripted(hostlink.to_device(nn.Linear(2, 3)))
    assert hostlink.torch.load_model(model, saved(source, tmp_path / "f")) == ([], [])
    assert model.weight.cpu().equal(source.weight)


def test_weights_with_no_memory_yet(tmp_path):
    path = saved(nn.Linear(2, 3), tmp_path / "f")
    check(lambda: nn.LazyLinear(3), path, lambda model: model)
    check(lambda: nn.Linear(2, 3, device="meta"), path, lambda model: model)


def test_a_float64_is_rounded_as_pytorch_rounds_it(tmp_path):
    near_tie = torch.tensor([[1 + 2**-11 + 2**-40]], dtype=torch.float64)
    safetensors.torch.save_file({"weight": near_tie}, tmp_path / "f")
    check(lambda: nn.Linear(1, 1, bias=False).half(), tmp_path / "f")


def with_views(model):
    model.register_buffer("row", model.weight.detach()[1])
    return model


def test_views_of_one_another_are_written_in_pytorchs_order(tmp_path):
    path = saved(with_views(nn.Linear(3, 3)), tmp_path / "f", lambda state: state["row"].add_(1))
    check(lambda: nn.Linear(3, 3), path, lambda model: with_views(hostlink.to_device(model)))


@pytest.mark.parametrize("absent", ["embed.weight", "head.weight"])
def test_the_file_needs_only_one_of_two_tied_weights(tmp_path, absent):
    source, model = Varied(), hostlink.to_device(Varied())
    path = saved(source, tmp_path / "f", lambda state: state.pop(absent))
    assert hostlink.torch.load_model(model, path) == ([], [])
    assert model.head.weight is model.embed.weight
    assert model.head.weight.cpu().equal(source.embed.weight)
    model.head.weight = nn.Parameter(model.embed.weight.detach().clone())
    assert hostlink.torch.load_model(model, path, strict=False) == ([absent], [])


def test_a_view_is_filled_by_its_base_but_not_a_base_by_its_view(tmp_path):
    model = with_views(hostlink.to_device(nn.Linear(3, 3)))
    for absent, missing in (("row", []), ("weight", ["weight"])):
        path = saved(model, tmp_path / "f", lambda state: state.pop(absent))  # noqa: B023
        assert hostlink.torch.load_model(model, path, strict=False).missing_keys == missing


def test_a_usual_model_is_read_in_place_as_one_transfer(tmp_path, monkeypatch):
    def build():
        return nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1d(512), nn.Linear(512, 512))

    source, model = build(), hostlink.to_device(build().bfloat16())
    hostlink.save(tmp_path, source.state_dict(), shard_size="1MB")
    before = {key: (each.data_ptr(), each._version) for key, each in tensors_of(model).items()}
    copies, copy = [], hostlink._core.copy
    monkeypatch.setattr(hostlink._core, "copy", lambda *all: copies.append(1) or copy(*all))
    monkeypatch.setattr(hostlink._core, "load_new", lambda *_: pytest.fail("It made new arrays."))
    if not EMULATED:
        torch.cuda.reset_peak_memory_stats()
    hostlink.torch.load_model(model, tmp_path)
    assert copies == [1]
    assert EMULATED or torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    for key, each in tensors_of(model).items():
        assert is_on_device(each)
        assert each.data_ptr() == before[key][0]
        assert each._version > before[key][1]
        assert each.cpu().equal(source.state_dict()[key].to(each.dtype))


def test_a_dict_is_refused(tmp_path):
    model = hostlink.to_device(nn.Linear(3, 3))
    path = saved(model, tmp_path / "f")
    with pytest.raises(TypeError, match=r"OrderedDict, but must be a torch.nn.Module"):
        hostlink.torch.load_model(model.state_dict(), path)
