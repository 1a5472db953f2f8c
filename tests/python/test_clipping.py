"""Stored gradients are clipped where they lie, and every later use sees what a resident run has."""

import copy
import pickle

import pytest
from offload_support import same_bits, torch
from training_support import CALLS, Run, is_stored

import hostlink
from hostlink.torch._residency.spiller import Spiller


def clip(run, most=0.01):
    return torch.nn.utils.clip_grad_norm_(run.weights, most, foreach=True)


def with_gradients(calls, passes=1):
    run = Run(calls=calls, share=0)
    for step in range(passes):
        run.forward(step).backward()
    assert any(map(is_stored, run.gradients)) == bool(calls)
    return run


def both(action, passes=1):
    return same_bits(*(action(with_gradients(each, passes)) for each in (CALLS[:2], ())))


@pytest.mark.parametrize("passes", [1, 2])
def test_clipping_moves_no_gradient(passes, monkeypatch):
    run, resident = with_gradients(CALLS[:1], passes), with_gradients((), passes)
    with monkeypatch.context() as patch:
        patch.setattr(Spiller, "fetch", lambda *_: pytest.fail("A gradient was fetched."))
        norm = clip(run)
    assert norm > 0.01
    assert same_bits([norm, run.gradients], [clip(resident), resident.gradients])


def saved_and_loaded(run, folder):
    hostlink.save(folder / "g.safetensors", dict(zip("abcd", run.gradients, strict=False)))
    return list(hostlink.load(folder / "g.safetensors", framework="torch").values())


LATER_USES = {
    "a step": lambda run, _: run.optimizer.step() or run.weights,
    "two steps": lambda run, _: run.optimizer.step() or run.optimizer.step() or run.weights,
    "clipping again": lambda run, _: clip(run, 0.001),
    "another factor": lambda run, _: torch._foreach_mul_(run.gradients, run.weights[1][0].detach()),
    "another backward": lambda run, _: run.forward(5).backward() or clip(run),
    "a write to a part": lambda run, _: run.gradients[0][3].add_(1).sum() + clip(run),
    "new values": lambda run, _: run.gradients[0].copy_(run.weights[2].detach()).sum() + clip(run),
    "zeros": lambda run, _: run.optimizer.zero_grad(set_to_none=False) or clip(run),
    "a copy": lambda run, _: copy.deepcopy(run.gradients),
    "pickling": lambda run, _: pickle.loads(pickle.dumps(run.gradients)),
    "a download": lambda run, _: hostlink.to_host(run.gradients),
    "a save": saved_and_loaded,
}


@pytest.mark.parametrize("use", LATER_USES.values(), ids=LATER_USES)
def test_each_later_use_sees_the_factor_once(use, tmp_path):
    def action(run):
        norm, result = clip(run), use(run, tmp_path)
        return [norm, [] if result is None else result, run.gradients, run.gradients]

    assert both(action)


def test_a_norm_is_forgotten_when_values_come_from_the_host(tmp_path):
    hostlink.save_array(tmp_path / "x.npy", torch.ones(128, 128))

    def action(run):
        hostlink.copy(run.gradients[0], hostlink.load_array(tmp_path / "x.npy", device="cpu"))
        return [clip(run), run.gradients]

    assert both(action)


def test_the_callers_factor_and_norms_are_its_own_afterwards():
    def action(run):
        torch._foreach_zero_(torch._foreach_norm(run.gradients))
        first = torch._foreach_norm(run.gradients)
        torch._foreach_mul_(run.gradients, factor := first[0].clone())
        factor.zero_()
        return [first, run.gradients]

    assert both(action)


@pytest.mark.parametrize("options", [{}, {"ord": 1}, {"dtype": torch.float64}])
def test_other_lists_and_norms(options):
    def action(run):
        first, _, second = run.gradients[:3]
        lists = [[first, second], [first[:5], second.t()], [first, second.half(), first[:, 1]]]
        norms = [torch._foreach_norm(each, **options) for each in lists]
        torch._foreach_mul_([first[:5], second.t(), run.gradients[4]], norms[0][0])
        return [norms, run.gradients]

    assert both(action)


def test_a_failure_while_the_factor_is_applied_loses_nothing(monkeypatch):
    run, resident = with_gradients(CALLS[:1]), with_gradients(())
    clip(run), clip(resident)
    record = run.gradients[0].record
    with monkeypatch.context() as patch:
        patch.setattr(record, "view_of", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run.gradients[0].sum()
    assert same_bits(run.gradients, resident.gradients)
