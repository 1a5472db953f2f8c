"""What `park` finds beyond parameters and buffers, what it discards, and what it says stayed."""

import contextlib
import copy
import dataclasses
import gc
import io
import types

import pytest
from park_support import batch, is_vacated, new_model, nn, refuses, torch, values_of
from support import EMULATED, framework, needs_gpu, trim_when_idle

import hostlink
import hostlink.torch
from hostlink.torch import park
from hostlink.torch._compat.tensors import can_forbid_addresses

locks_storages = pytest.mark.skipif(not can_forbid_addresses(), reason="needs a later PyTorch")


@pytest.fixture(params=["ordinary", "stable"])
def memory(request):
    return hostlink.torch.stable_memory if request.param == "stable" else contextlib.nullcontext


def test_views_and_a_state_dict_from_before_give_their_values_or_say_that_they_are_parked(memory):
    with memory():
        model = new_model()
    state, x, saved = model.state_dict(), batch(), io.BytesIO()
    row, turned, data = model[0].weight[3], model[0].weight.detach().T, model[0].bias.data
    expected = {name: each.cpu().clone() for name, each in state.items()}
    with park(model):
        for action in [
            row.sum,
            turned.contiguous,
            lambda: data.add_(1),
            lambda: state["0.weight"][0],
            lambda: nn.functional.linear(x, state["0.weight"]),
            lambda: row.__dlpack__(),
        ]:
            assert refuses(action)
        torch.save(state, saved)
        model.load_state_dict(state)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    for found in (loaded, state):
        assert all(torch.equal(found[name].cpu(), each) for name, each in expected.items())
    assert type(row) is type(turned) is torch.Tensor
    assert torch.equal(row, turned[:, 3])


@locks_storages
def test_a_storage_and_a_view_that_no_search_finds_say_that_they_are_parked(memory, monkeypatch):
    with memory():
        weights = batch()
    hidden, storage = weights.detach(), weights.untyped_storage()
    monkeypatch.setattr(gc, "get_objects", list)  # As after gc.freeze().
    with park(weights):
        assert type(hidden) is torch.Tensor
        for action in [
            hidden.neg,
            hidden.data_ptr,
            hidden.zero_,
            storage.data_ptr,
            lambda: storage.resize_(64),
            lambda: torch.save(hidden, io.BytesIO()),
        ]:
            with pytest.raises(RuntimeError, match=r"is parked.*resume\(\)"):
                action()
    assert torch.equal(hidden, batch())


class Scales:
    """As bitsandbytes keeps them."""

    __slots__ = ("absmax", "inner")

    def __init__(self, inner=None):
        self.absmax, self.inner = batch(), inner


def test_tensors_in_attributes_are_freed_and_come_back():
    model = new_model()
    model.mask, model.row = batch(), model[0].weight.detach()[3]
    model[1].cache = [(batch(), None), {"values": batch()}]
    model[1].cache.append(model[1].cache)
    model[0].weight.quant_state = scales = Scales(Scales())
    extras = [model.mask, model[1].cache[0][0], model[1].cache[1]["values"]]
    extras += [scales.absmax, scales.inner.absmax]
    own = sum(each.nbytes for each in [*model.parameters(), *model.buffers()])
    with park(model) as parked:
        assert all(map(is_vacated, extras))
        assert all(refuses(each.sum) for each in [*extras, model.row])
        assert torch.equal(scales.absmax.clone(), batch())
    assert parked.nbytes == own + 5 * batch().nbytes
    assert all(torch.equal(each, batch()) for each in extras)
    assert torch.equal(model.row, model[0].weight[3])


def test_what_an_attribute_only_refers_to_is_left_alone():
    model, other, x = new_model(), new_model(), batch()
    model.trainer = types.SimpleNamespace(data=x, strategy=types.SimpleNamespace(model=model))
    model.followed = [other[0].weight.data]
    with park(model) as parked:
        other(x)
    (stayed,) = [each for each in parked.report().stayed if "followed" in each.name]
    assert (stayed.name, stayed.nbytes) == ("Sequential.followed[0]", other[0].weight.nbytes)
    assert "It is a parameter" in repr(parked.report())


def test_an_offloaded_model_gives_its_buffer_back_and_streams_again_afterwards():
    support = framework("residency_support")
    model = support.offloaded(support.small_model())
    expected, buffer_bytes = support.logits_of(model), hostlink.torch.offload_of(model).report()
    buffer_bytes = buffer_bytes.buffer_bytes

    def used():
        trim_when_idle()
        return -hostlink._core.free_bytes(0) if EMULATED else torch.cuda.memory_allocated()

    before = used()
    with park(model) as parked:
        assert before - used() >= parked.nbytes + buffer_bytes
    report = parked.report()
    assert report.freed_bytes + report.stayed_bytes == parked.nbytes + buffer_bytes
    assert support.same_bits(support.logits_of(model), expected)


@pytest.mark.parametrize("as_views", [False, True])
def test_the_buckets_of_data_parallel_training_are_freed_or_named(tmp_path, as_views, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed = torch.distributed
    distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", rank=0, world_size=1)
    try:
        model = hostlink.to_device(nn.Linear(96, 96))
        wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=as_views)
        for _ in range(3):
            with park(wrapped) as parked:
                pass
            wrapped.zero_grad(set_to_none=False)
            wrapped(batch()).sum().backward()
        assert model.bias.grad.eq(8).all()
    finally:
        distributed.destroy_process_group()
    sizes = [each.nbytes for each in parked.report().stayed if "buckets" in each.name]
    assert sizes == ([] if as_views else [97 * 96 * 4])


@dataclasses.dataclass
class Cache:
    layers: list


def test_what_is_discarded_moves_nothing_and_is_zeros_from_then_on(memory, tmp_path):
    with memory():
        model = new_model()
        model.cache = Cache([batch(1), batch(2).T, batch(3)])
    keys, values, loaded = model.cache.layers
    expected, product = values_of(model), (keys * model[0].bias).sum()
    with park(model, discard=[model.cache], unchanged=True) as parked:
        report = parked.report()
        assert (report.discarded_bytes, report.moved_bytes) == (9216, parked.nbytes - 9216)
        assert refuses(keys.sum)
        hostlink.save(tmp_path / "cache", {"keys": keys})
        loaded.copy_(batch(4))
        twin = copy.deepcopy(values)
    park(twin).resume()
    assert not hostlink.load(tmp_path / "cache", device="cpu")["keys"].any()
    assert [each.any().item() for each in (keys, values, twin)] == [False] * 3
    assert torch.equal(loaded, batch(4))
    assert values_of(model) == expected
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.backward()
    keys.fill_(1)
    park(model).resume()
    assert keys.eq(1).all()


def test_discarding_drops_no_value_that_was_not_given():
    model, whole, earlier = new_model(), batch(), batch()
    holder = types.SimpleNamespace(layer=nn.Identity())
    holder.layer.source, holder.scales = model[0].weight.data, Scales(model[0].bias)
    expected = values_of(model)
    park(earlier)
    park(model, discard=[whole[:4], whole[4:, ::2], earlier, holder]).resume()
    left = batch()
    left[:4], left[4:, ::2] = 0, 0
    assert torch.equal(whole, left)
    assert not earlier.any()
    assert values_of(model) == expected
    with pytest.raises(TypeError, match="str cannot be discarded"):
        park(model, discard="cache")


def test_a_cache_of_transformers_is_parked_as_it_is_given():
    cache = framework("transformers").DynamicCache()
    cache.update(*(batch(seed).reshape(1, 1, 8, 96) for seed in (1, 2)), 0)
    (layer,) = cache.layers
    layer.keys, layer.values = hostlink.to_device([layer.keys, layer.values])
    with park(cache) as parked:
        assert refuses(layer.keys.sum)
    assert parked.nbytes == 2 * batch().nbytes
    assert torch.equal(layer.values[0, 0], batch(2))


@needs_gpu
def test_bitsandbytes_scales_are_freed_and_its_parked_model_is_saved():
    bnb = pytest.importorskip("bitsandbytes")
    layer = bnb.nn.Linear4bit(512, 512, bias=False, compute_dtype=torch.bfloat16).cuda()
    x = torch.randn(4, 512, device="cuda", dtype=torch.bfloat16)
    expected, state = layer(x), {name: each.cpu() for name, each in layer.state_dict().items()}
    with park(layer):
        assert is_vacated(layer.weight.quant_state.absmax)
        assert all(torch.equal(each.cpu(), state[key]) for key, each in layer.state_dict().items())
    assert torch.equal(layer(x), expected)


@needs_gpu
def test_memory_that_a_pool_of_the_users_keeps_is_named_and_used_again():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        weights = torch.ones(8 << 20, device="cuda")
    address = weights.data_ptr()
    with park(weights) as parked:
        (stayed,) = parked.report().stayed
    assert (stayed.nbytes, "MemPool" in stayed.reason) == (weights.nbytes, True)
    assert (weights.data_ptr(), weights.sum().item()) == (address, 8 << 20)


def test_a_tensor_is_found_after_any_number_of_plain_values():
    model = new_model()
    model.history = [*range(5000), batch()]
    with park(model):
        assert is_vacated(model.history[-1])
