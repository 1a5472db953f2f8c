"""What programs may rely on in `hostlink.torch`. Its record is only ever added to."""

import importlib
import inspect

from support import ROOT, framework
from test_interface import arguments_of

PROMISED_CONSTRUCTORS = {"CheckpointReader", "CheckpointStager", "CheckpointWriter"}


def own_members(cls):
    """What a class inherits from PyTorch is PyTorch's to keep."""
    members = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
    members = members.difference(*(dir(b) for b in cls.__bases__ if "torch" in b.__module__))
    return [each for each in members if not each.startswith("_")]


def arguments_in(name, function):
    """`**options` has the place after the positional ones, whatever keywords come between."""
    parameters = inspect.signature(function).parameters.values()
    keywords = sum(each.kind is each.KEYWORD_ONLY for each in parameters)
    rest = {f"{name}({each.name})" for each in parameters if each.kind is each.VAR_KEYWORD}
    for line in arguments_of(name, function):
        argument, _, place = line.partition(" ")
        yield f"{argument} {int(place) - keywords}" if argument in rest else line


def lines_of(name, value):
    yield name
    if not inspect.isclass(value) or name in PROMISED_CONSTRUCTORS:
        yield from arguments_in(name, value)
    for member in own_members(value) if inspect.isclass(value) else ():
        yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(value, member, None)):
            yield from arguments_of(f"{name}.{member}", method)


def test_no_name_or_argument_has_gone_and_each_new_one_is_recorded():
    framework("torch")
    glue = importlib.import_module("hostlink.torch")
    recorded = set((ROOT / "tests/interface/python_torch.txt").read_text().splitlines())
    current = {line for name in glue.__all__ for line in lines_of(name, getattr(glue, name))}
    assert recorded - current == set(), "These were released, and must keep working."
    assert current - recorded == set(), "Add these to the record."
