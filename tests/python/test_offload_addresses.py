"""Kernels that take a streamed weight's address, as Triton's and other extensions' do."""

import copy
import ctypes

import pytest
from offload_support import (
    assert_threads_share,
    layers,
    random_input,
    raw_copy,
    read_at,
    same_bits,
    torch,
    twins,
)
from support import needs_gpu

import hostlink

nn = torch.nn
ASKERS = {"Python": lambda tensor: tensor.data_ptr(), "C++": torch._C.TensorBase.data_ptr}


class RawLinear(nn.Module):
    def __init__(self, asker, as_buffer=False):
        super().__init__()
        self.asker, weight = asker, torch.randn(128, 128) / 8
        if as_buffer:
            self.register_buffer("weight", weight)
        else:
            self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, x):
        rows = self.weight[3:]
        ask = ASKERS[self.asker]
        return x @ read_at(ask(self.weight), self.weight) + read_at(ask(rows), rows)[0]


def stack_of(kind, *arguments):
    torch.manual_seed(0)
    return nn.Sequential(*(kind(*arguments) for _ in range(5)))


@pytest.mark.parametrize("share", [0, 0.7])
@pytest.mark.parametrize("as_buffer", [False, True])
@pytest.mark.parametrize("asker", ASKERS)
def test_a_weight_and_its_views_have_addresses_within_forward(asker, as_buffer, share):
    resident, model, handle = twins(stack_of(RawLinear, asker, as_buffer), share)
    for each in (model, copy.deepcopy(model)):
        for seed in range(2):
            x = random_input(4, 128, seed=seed)
            assert same_bits(each(x), resident(x))
    weight = model.state_dict(keep_vars=True)[handle.report().streamed[0]]
    with pytest.raises((hostlink.Error, RuntimeError), match=r"only while a module|off the GPU"):
        int(ASKERS[asker](weight))


def test_outside_any_call_an_address_tells_ties_and_reaches_no_kernel():
    _, model, _ = twins(layers(3))
    weight, other = model[0].weight, model[1].weight
    assert weight.data_ptr() == weight.detach().t().data_ptr() != other.data_ptr()
    assert len({weight.data_ptr(), weight[1].data_ptr(), weight.data.data_ptr()}) == 2
    assert weight.data_ptr() + weight[0].nbytes == weight[1].data_ptr() != 0
    with pytest.raises((TypeError, ctypes.ArgumentError, hostlink.Error)):
        ctypes.c_void_p(weight.data_ptr())


class Parent(nn.Module):
    def __init__(self, asker="Python"):
        super().__init__()
        self.children_, self.asker = layers(4), asker

    def forward(self, x):
        addresses = [ASKERS[self.asker](each.weight) for each in self.children_]
        x = self.children_(x)
        return x + sum(map(read_at, addresses, (each.weight for each in self.children_)))[0]


def test_a_parent_may_hold_more_addresses_than_the_buffer_has_room_for():
    resident, model, _ = twins(Parent())
    with torch.no_grad():
        assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
        with pytest.raises(RuntimeError, match="own module"):
            twins(Parent("C++"))[1](random_input(4, 128))


class AskingFirst(nn.Sequential):
    def forward(self, x):
        self[0].weight.data_ptr()
        result = self[0](x)
        with pytest.raises(RuntimeError, match="own module"):
            ASKERS["C++"](self[0].weight)
        return result


def test_a_binding_ends_with_its_module_though_a_parent_has_the_address():
    resident, model, _ = twins(AskingFirst(*stack_of(RawLinear, "C++")))
    assert same_bits(model(random_input(4, 128)), resident[0](random_input(4, 128)))


class Accumulating(RawLinear):
    """From a given call on, it writes its input into its weight's first rows."""

    def __init__(self, asker, as_buffer, first_write, also_by_operator):
        super().__init__(asker, as_buffer)
        self.calls, self.also_by_operator = -first_write, also_by_operator

    def forward(self, x):
        if self.calls >= 0:
            raw_copy(ASKERS[self.asker](self.weight), x.data_ptr(), x.nbytes)
        self.calls += 1
        before = x @ self.weight
        if self.also_by_operator:
            self.weight[-1] += 1
        return before + super().forward(x)


@pytest.mark.parametrize(
    ("asker", "as_buffer", "first_write"),
    [("Python", False, 2), ("C++", True, 2), ("C++", False, 0)],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_what_a_kernel_writes_through_an_address_is_stored(mixed, asker, as_buffer, first_write):
    resident, model, _ = twins(stack_of(Accumulating, asker, as_buffer, first_write, mixed))
    for seed in range(4):
        x = random_input(4, 128, seed=seed)
        assert same_bits(model(x), resident(x))
    assert same_bits([*model.state_dict().values()], [*resident.state_dict().values()])


class WritingLater(RawLinear):
    """Only C++ has its weight, which it writes in the third call."""

    calls = 0

    def forward(self, x):
        address, self.calls = ASKERS[self.asker](self.weight), self.calls + 1
        if self.calls == 3:
            raw_copy(address, x.data_ptr(), x.nbytes)
        return x @ read_at(address, self.weight)


class Codebook(RawLinear):
    """An operator reads its weight, and in training C++ writes it."""

    def forward(self, x):
        if self.training:
            raw_copy(ASKERS[self.asker](self.weight), x.data_ptr(), x.nbytes)
        return x @ self.weight


class Pruning(RawLinear):
    """An operator reads its weight, and C++ writes it in every third call."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        if self.calls % 3 == 0:
            raw_copy(ASKERS[self.asker](self.weight), x.data_ptr(), x.nbytes)
        return x @ self.weight


@pytest.mark.parametrize("kind", [WritingLater, Codebook, Pruning])
def test_a_parameter_that_an_extension_first_writes_in_a_later_call_is_stored(kind):
    resident, model, _ = twins(stack_of(kind, "C++"))
    for seed in range(5):
        x = random_input(4, 128, seed=seed)
        assert same_bits(*(each.train(seed == 3)(x) for each in (model, resident)))
    assert same_bits([*model.parameters()], [*resident.parameters()])


def test_with_no_kernels_a_write_is_told_from_a_read(monkeypatch):
    monkeypatch.setattr(hostlink._core, "add_checksum", lambda *_: False)
    resident, model, _ = twins(stack_of(Accumulating, "Python", False, 1, False))
    for writes in range(2):
        assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
        assert model[0].weight.record.writes == writes


class OnlyWriting(RawLinear):
    def forward(self, x):
        raw_copy(ASKERS[self.asker](self.weight), x.data_ptr(), x.nbytes)
        raise ZeroDivisionError


@pytest.mark.parametrize("asker", ASKERS)
def test_such_a_write_is_stored_even_if_the_call_fails(asker):
    _, model, _ = twins(stack_of(OnlyWriting, asker))
    with pytest.raises(ZeroDivisionError):
        model(random_input(4, 128))
    assert same_bits(model[0].weight[:4], random_input(4, 128))


class RawProduct(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(weight)
        return x @ read_at(weight.data_ptr(), weight)

    @staticmethod
    def backward(context, gradient):
        (weight,) = context.saved_tensors
        return gradient @ read_at(weight.data_ptr(), weight).T, None


class Differentiable(RawLinear):
    def forward(self, x):
        return RawProduct.apply(x, self.weight)


def test_a_custom_backward_has_addresses_too():
    gradients = []
    for each in twins(stack_of(Differentiable, "Python"))[:2]:
        x = random_input(4, 128).requires_grad_()
        each(x).square().sum().backward()
        gradients.append(x.grad)
    assert same_bits(*gradients)


class Table(RawLinear):
    def forward(self, count):
        ASKERS[self.asker](self.weight)
        return self.weight[:count]


@pytest.mark.parametrize("asker", ASKERS)
def test_a_view_that_outlives_its_call_keeps_its_values_and_loses_its_address(asker):
    resident, model, _ = twins(stack_of(Table, asker))
    views = [each(5) for each in model]
    assert same_bits(views, [each(5) for each in resident])
    with pytest.raises(RuntimeError, match="off the GPU"):
        ASKERS["C++"](views[0])


@pytest.mark.parametrize("asker", ASKERS)
def test_threads_share_a_model_whose_kernels_take_addresses(asker):
    resident, model, _ = twins(stack_of(RawLinear, asker), 0.3)
    assert_threads_share(model, resident, calls=8)


def test_a_plain_product_passes_through_no_operator_of_pythons(monkeypatch):
    resident, model, _ = twins(layers())
    x, seen = random_input(4, 128), []
    kind = type(model[0].weight).__mro__[1]
    handler_for = kind.handler_for
    monkeypatch.setattr(kind, "handler_for", lambda each: seen.append(each) or handler_for(each))
    with torch.no_grad():
        assert (same_bits(model(x), resident(x)), seen) == (True, [])
        for each in (model, resident):
            each[2].register_forward_hook(lambda module, given, result: result + module.bias)
            each[3].forward = torch.relu
        assert same_bits(model(x), resident(x))
    assert seen


def test_a_module_that_took_anothers_attributes_runs_its_own_code():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    resident, model, _ = twins(layers(3))
    other = Doubling.__new__(Doubling)
    vars(other).update(vars(model[1]))
    with torch.no_grad():
        assert same_bits(other(random_input(4, 128)), 2 * resident[1](random_input(4, 128)))


def test_a_transform_of_functorchs_runs_over_streamed_weights():
    results = []
    for each in twins(layers(3))[:2]:
        with torch.no_grad():
            results.append(torch.func.vmap(each)(random_input(3, 4, 128)))
    assert same_bits(*results)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_holds_the_weights_and_not_the_buffer():
    from torch.fx.experimental.proxy_tensor import make_fx

    resident, model, _ = twins(layers(3))
    with torch.no_grad():
        traced = make_fx(model, _allow_non_fake_inputs=True)(random_input(4, 128))
        x = random_input(4, 128, seed=1)
        assert same_bits(traced(x), resident(x))


@needs_gpu
def test_a_triton_layer():
    from triton_layers import TritonLinear

    resident, model, _ = twins(stack_of(TritonLinear, 128), 0.3)
    for seed in range(3):
        x = random_input(16, 128, seed=seed)
        assert same_bits(model(x), resident(x))
