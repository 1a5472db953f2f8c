"""An offloaded optimizer steps in pieces, and gives what the resident one gives."""

import copy
import functools
import gc
import io

import pytest
from offload_support import layers, same_bits, torch
from support import EMULATED, framework, registered_bytes, registered_for_good
from training_support import Run, is_stored

import hostlink
from hostlink import _core
from hostlink.torch import offload_optimizer, park

optim, partial = torch.optim, functools.partial
BOTH = ("weights", "optimizer")
either_model = pytest.mark.parametrize("calls", [BOTH[1:], BOTH], ids=["resident", "streamed"])


class Counting(optim.Optimizer):
    """It counts steps for all parameters at once, and replaces or assigns what it changes."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})
        self.count = 0

    @torch.no_grad()
    def step(self, closure=None):
        self.count += 1
        for group in self.param_groups:
            group["count"] = group.get("count", 0) + 2
            for each in (each for each in group["params"] if each.grad is not None):
                state = self.state[each]
                each.grad.data.add_(each, alpha=0.1)
                state["sum"] = state.get("sum", 0) + each.grad
                state.setdefault("nested", [torch.zeros_like(each)])[0].add_(each.grad)
                change = (state["sum"] + state["nested"][0]) / (self.count + group["count"])
                each.data = each.data - group["lr"] * change


def of_library(module, name, **options):
    def make(parameters):
        framework(module.partition(".")[0])
        return getattr(framework(module), name)(parameters, **options)

    return make


PLAIN = ["Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]
OPTIMIZERS = {
    **{name: getattr(optim, name) for name in PLAIN},
    "AdamW, for-loop": partial(optim.AdamW, foreach=False),
    "AdamW, foreach": partial(optim.AdamW, foreach=True, amsgrad=True),
    "AdamW, fused": partial(optim.AdamW, fused=True),
    "SGD, foreach": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, foreach=True),
    "SGD, fused": partial(optim.SGD, lr=0.1, momentum=0.9, fused=True),
    "Muon": lambda given: optim.Muon([each for each in given if each.dim() == 2]),
    "a user's": Counting,
    "bitsandbytes": of_library("bitsandbytes.optim", "AdamW8bit"),
    "torchao": of_library("torchao.optim", "AdamW8bit"),
}


@pytest.fixture(autouse=True)
def _no_compiler_on_the_cpu():
    """torchao compiles its step, which takes a minute for the CPU."""
    with torch.compiler.set_stance("force_eager" if EMULATED else "default"):
        yield


def parts(tensors):
    from hostlink.torch._inventory import parts_of

    return [part for each in tensors for part in ([each] if is_stored(each) else parts_of(each))]


@either_model
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_gives_the_resident_bits(name, calls):
    resident, run = (Run(calls=each, make=OPTIMIZERS[name]).train(4) for each in ((), calls))
    assert same_bits(run.weights, resident.weights)
    assert not same_bits(run.weights, list(layers().parameters()))
    assert same_bits(parts(run.state), parts(resident.state))
    large = [each for each in parts(run.state) if each.numel() == 128 * 128]
    assert sum(map(is_stored, large)) >= len(large) // 2 > 0


@pytest.mark.parametrize("name", ["a user's", "SGD, foreach"])
def test_what_a_step_writes_to_gradients_is_kept(name):
    runs = [Run(calls=each, make=OPTIMIZERS[name]) for each in ((), BOTH)]
    for run in runs:
        for step in range(3):
            run.forward(step).backward()
            run.optimizer.step()
    assert same_bits(*(each.gradients for each in runs))


class Clipping(optim.AdamW):
    def step(self, closure=None):
        torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1)
        super().step(closure)


class Wrapping(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.inner = optim.SGD(parameters, lr=0.1)

    def step(self, closure=None):
        self.inner.step()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (optim.LBFGS, "LBFGS cannot step a few parameters at a time.*closure"),
        (Clipping, "Clipping needs all of its parameters together.*other results"),
        (partial(Clipping, lr=0), "Clipping needs all of its parameters together"),
        (Wrapping, "Wrapping needs all of its parameters together.*did not change them"),
    ],
)
def test_an_optimizer_that_needs_all_parameters_is_refused_and_unharmed(make, cause):
    run = Run(make=make)
    run.forward(0).backward()
    before, seed = copy.deepcopy(run.gradients), torch.get_rng_state()
    with pytest.raises(ValueError, match=cause):
        offload_optimizer(run.optimizer)
    assert same_bits(run.gradients, before)
    assert torch.equal(seed, torch.get_rng_state())
    assert same_bits(run.weights, list(layers().parameters()))
    assert not run.optimizer.state


def test_wrong_calls_are_refused(monkeypatch):
    optimizer = Run().optimizer
    with pytest.raises(TypeError, match="not a Sequential"):
        offload_optimizer(layers())
    with pytest.raises(ValueError, match=r"least that would do is 1310\d\d bytes"):
        offload_optimizer(optimizer, device_budget="100kB")
    with monkeypatch.context() as patch:
        patch.setattr(_core, "available_memory", lambda: 1 << 19)
        with pytest.raises(hostlink.Error, match=r"take 1\.0 MiB more of host.*has 0\.5 MiB"):
            offload_optimizer(optimizer)
    offload_optimizer(optimizer)
    with pytest.raises(hostlink.Error, match="offloaded already"):
        offload_optimizer(optimizer)


@pytest.mark.parametrize(("budget", "resident"), [(None, 0), ("140kB", 0), ("2MB", 16)])
def test_the_state_is_never_whole_on_the_device(budget, resident):
    counts = []

    class Watched(optim.AdamW):
        def step(self, closure=None):
            super().step(closure)
            values = (each for own in self.state.values() for each in own.values())
            counts.append(sum(each.numel() == 128 * 128 and not is_stored(each) for each in values))

    run = Run(make=Watched)
    offload_optimizer(run.optimizer, device_budget=budget)
    run.train(2)
    assert sum(each.dim() == 2 and not is_stored(each) for each in run.state) == resident
    assert budget != "140kB" or max(counts) == 2
    run.optimizer.load_state_dict(Run().train(1).optimizer.state_dict())
    assert sum(each.dim() == 2 and not is_stored(each) for each in run.state) == resident


@pytest.mark.parametrize("ending", ["a step", "another pass", "park"])
def test_the_first_state_is_sent_during_a_steps_last_backward(ending):
    def backward():
        run.forward(0).backward()
        registered_for_good()
        return bool(fetched)

    offload_optimizer((run := Run()).optimizer)
    run.train(1).forward(0).backward()
    run.train(1)
    fetched = next(filter(is_stored, run.state)).record.spiller._by_address
    assert [backward(), backward()] == [False, True]
    endings = {"a step": run.optimizer.step, "park": lambda: park(run.optimizer).resume()}
    endings.get(ending, backward)()
    _core.synchronize(0)
    registered_for_good()
    assert not fetched


@either_model
@pytest.mark.parametrize("is_scheduled_first", [False, True])
@pytest.mark.filterwarnings("error:.*lr_scheduler")
def test_groups_schedulers_hooks_and_closures(calls, is_scheduled_first):
    def grouped(given):
        return optim.AdamW([{"params": given[:5], "lr": 0.1}, {"params": given[5:12]}])

    def trained(run, offloads):
        optimizer, seen = run.optimizer, []

        def note(name):
            return lambda own, *_: seen.append(
                (name, own is optimizer, run.weights[2].sum().item())
            )

        def closure():
            optimizer.zero_grad()
            (loss := run.forward(len(seen))).backward()
            return loss

        optimizer.register_step_pre_hook(note("first before"))
        optimizer.register_step_post_hook(note("first after"))
        schedule = partial(optim.lr_scheduler.StepLR, optimizer, 1, 0.5)
        scheduler = schedule() if is_scheduled_first else None
        if offloads:
            offload_optimizer(optimizer, device_budget="400kB")
        scheduler = scheduler or schedule()
        optimizer.register_step_pre_hook(note("last before"))
        optimizer.register_step_post_hook(note("last after"))
        for step in range(4):
            seen.append(
                (optimizer.step(closure) if step % 2 else optimizer.step(closure=closure)).item()
            )
            scheduler.step()
        optimizer.add_param_group({"params": run.weights[12:]})
        optimizer.step(closure)
        return seen

    resident, run = Run(make=grouped), Run(calls=calls[:-1], make=grouped)
    assert trained(run, True) == trained(resident, False)
    assert same_bits(run.weights, resident.weights)
    assert any(map(is_stored, run.state))


@pytest.mark.parametrize("calls", [BOTH[:1], BOTH[1:], BOTH])
@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_skips_the_same_steps(calls, fused):
    results = []
    for each in ((), calls):
        run = Run(calls=each, make=partial(optim.AdamW, fused=fused))
        scaler = torch.amp.GradScaler(run.weights[0].device.type, 2.0**20, growth_interval=2)
        for step in range(6):
            run.optimizer.zero_grad()
            scaler.scale(run.forward(step) * (torch.inf if step == 2 else 1)).backward()
            if step % 2 == 0:
                scaler.unscale_(run.optimizer)
            scaler.step(run.optimizer)
            scaler.update()
        results.append([run.weights, run.state, run.gradients, torch.tensor(scaler.get_scale())])
    assert same_bits(*results)
    assert results[1][1][2] == 5


def by_torch_save(state, tmp_path):
    torch.save(state, saved := io.BytesIO())
    return torch.load(io.BytesIO(saved.getvalue()), map_location="cpu", weights_only=False)


def by_checkpoint(state, tmp_path):
    hostlink.save_checkpoint_async(tmp_path, state).wait()
    return hostlink.load_checkpoint(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("name", "through"),
    [
        *(
            ("Adam", each)
            for each in (by_torch_save, by_checkpoint, lambda at, _: copy.deepcopy(at))
        ),
        ("bitsandbytes", by_torch_save),
        ("torchao", by_torch_save),
    ],
)
@pytest.mark.parametrize(("before", "after"), [(BOTH, BOTH), ((), BOTH), (BOTH, ())])
def test_a_run_resumes_with_or_without_offloading(before, after, name, through, tmp_path):
    new = partial(Run, make=OPTIMIZERS[name])
    first = new(calls=before).train(2)
    saved = through([first.model.state_dict(), first.optimizer.state_dict()], tmp_path)
    first.train(1)
    second = new(calls=after)
    second.model.load_state_dict(saved[0])
    second.optimizer.load_state_dict(saved[1])
    assert not after or any(map(is_stored, parts(second.state)))
    assert same_bits(second.train(2, first=2).weights, new().train(4).weights)


def test_loading_stores_each_tensor_as_it_comes_and_leaves_the_callers():
    given, run = Run().train(1).optimizer.state_dict(), Run(calls=["optimizer"])
    stored = []
    run.optimizer.register_load_state_dict_post_hook(
        lambda _: stored.extend(map(is_stored, run.state))
    )
    run.optimizer.load_state_dict(given)
    assert sum(stored) == 16
    assert not any(is_stored(each) for own in given["state"].values() for each in own.values())


def test_a_background_checkpoint_has_the_step_at_which_it_began(tmp_path):
    run = Run(calls=BOTH).train(2)
    saving = hostlink.save_checkpoint_async(tmp_path, [run.weights, run.state])
    run.train(2, first=2)
    saving.wait()
    expected = Run().train(2)
    assert same_bits(hostlink.load_checkpoint(tmp_path), [expected.weights, expected.state])
    hostlink.load_checkpoint(tmp_path, into=[run.weights, run.state])
    assert same_bits(run.train(1, first=2).weights, expected.train(1, first=2).weights)


def test_state_from_before_the_call_is_stored_and_parks():
    run = Run().train(2)
    offload_optimizer(run.optimizer)
    assert sum(map(is_stored, run.state)) == 16
    park(run.model, run.optimizer).resume()
    assert same_bits(run.train(2, first=2).weights, Run().train(4).weights)


@either_model
@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_step_that_stops_halfway_never_passes_for_a_whole_one(calls, failure):
    class Failing(optim.AdamW):
        def step(self, closure=None):
            super().step(closure)
            if is_due and self is run.optimizer and run.weights[6].grad is not None:
                raise failure

    is_due = False
    run = Run(calls=calls, make=Failing).train(1)
    saved = copy.deepcopy([run.model.state_dict(), run.optimizer.state_dict()])
    is_due, said = True, r"Failing stopped after \d+ of its 16 parameters"
    if failure is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt), pytest.warns(match=said):
            run.train(1)
    else:
        with pytest.raises(hostlink.Error, match=f"{said}.*MemoryError"):
            run.train(1)
    is_due = False
    assert all(each is not None for each in run.gradients)
    for call in (run.optimizer.step, run.optimizer.state_dict):
        with pytest.raises(hostlink.Error, match=said) as refusal:
            call()
        assert refusal.value.code == "unfinished_step"
    run.model.load_state_dict(saved[0])
    run.optimizer.load_state_dict(saved[1])
    run.optimizer.zero_grad()
    assert same_bits(run.train(2, first=1).weights, Run().train(3).weights)


def test_a_dropped_run_frees_its_host_memory():
    before = registered_for_good()
    run = Run(calls=BOTH).train(2)
    assert registered_bytes() > before + (1 << 20)
    del run
    gc.collect()
    _core.synchronize(0)
    _core.enter()
    assert registered_bytes() == before


def test_state_that_is_stored_only_as_a_step_begins_is_plain_in_that_step():
    class Aliasing(optim.SGD):
        def step(self, closure=None):
            for each in (each for each in self.param_groups[0]["params"] if each.grad is not None):
                state = self.state[each]
                seen.append(is_stored(state.get("sum")))
                state["sum"] = state.get("sum", torch.zeros_like(each)).add_(each.grad).detach()
            super().step(closure)

    seen = []
    runs = [Run(calls=each, make=Aliasing).train(4) for each in ((), ["optimizer"])]
    assert same_bits(*(each.state for each in runs))
    assert not any(seen)
