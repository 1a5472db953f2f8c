"""Sets hostlink's from_pretrained beside the library's own."""

import json
import warnings

import pytest
from support import EMULATED, is_on_device, tensors_of

torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")
import hostlink.torch  # noqa: E402

DEVICE = "cpu" if EMULATED else "cuda"


def form_of(model):
    """All but the values. A tensor is tied to the first one that has its memory."""
    first = {}
    tensors = {
        name: (
            *(type(each), each.dtype, each.shape, each.stride(), each.requires_grad, each.device),
            first.setdefault(each.untyped_storage().data_ptr(), name),
        )
        for name, each in tensors_of(model).items()
    }
    modules = [(name, repr(type(each)), each.training) for name, each in model.named_modules()]
    config = model.config if isinstance(model.config, dict) else model.config.to_dict()
    config = {
        key: set(each) if key == "_use_default_values" else each for key, each in config.items()
    }
    generation = getattr(model, "generation_config", None)
    return tensors, modules, config, generation and generation.to_dict()


def assert_same(model, expected):
    assert form_of(model) == form_of(expected)
    wanted = tensors_of(expected)
    for name, each in tensors_of(model).items():
        assert is_on_device(each), name
        raw = [one.detach().reshape(-1).view(torch.uint8) for one in (each, wanted[name])]
        assert raw[0].equal(raw[1]), name


def both(cls, name, **options):
    """What hostlink gives, with no warning, and what the library gives."""
    torch.manual_seed(0)
    expected = cls.from_pretrained(name, **options | {"device_map": DEVICE})
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "hostlink")
        return hostlink.torch.from_pretrained(cls, name, **options), expected


def check(cls, name, **options):
    model, expected = both(cls, name, **options)
    assert_same(model, expected)
    return model, expected


def save_with_stale_copy(state, path):
    """Two shards and an index. Each shard also has wrong values for a tensor of the other's."""
    names = list(state)
    shards = {name: f"{at % 2}-{path.name}" for at, name in enumerate(names)}
    for number in range(2):
        own = {name: state[name] for name in names[number::2]}
        own[names[1 - number]] = state[names[1 - number]] + 1
        file = path.with_name(f"{number}-{path.name}")
        torch.save(own, file) if path.suffix == ".bin" else hostlink.save(file, own)
    index = {"metadata": {}, "weight_map": shards}
    path.with_name(f"{path.name}.index.json").write_text(json.dumps(index))
