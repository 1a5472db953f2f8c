"""A user's own experts, and embedding tables: which of their rows move, and what those hold."""

import copy
import functools
import gc
import io
import runpy
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from offload_graph_support import capturing
from offload_support import (
    bytes_moved_by,
    is_within,
    least_budget,
    raw_copy,
    read_at,
    same_bits,
    settled_report,
    size_of,
    torch,
    twins,
)
from support import EMULATED, ROOT, registered_bytes

import hostlink
from hostlink.torch import declare_routing, offload, offload_of, park

nn = torch.nn
EXPERTS, ROW = 12, 64 * 64 * 4


@torch.library.custom_op("hostlink_tests::pick", mutates_args=())
def pick(weight: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return weight[indices]


def picked_at(address, weight, indices):
    return torch.stack([read_at(address + at * ROW, weight[0]) for at in indices.tolist()])


PICKS = {
    "index": lambda weight, at: weight[at],
    "index_select": lambda weight, at: weight.index_select(0, at),
    "one by one": lambda weight, at: torch.stack([weight[each] * 1 for each in at.tolist()]),
    "custom operator": pick,
    "address": lambda weight, at: picked_at(weight.data_ptr(), weight, at),
    "C++": lambda weight, at: picked_at(torch._C.TensorBase.data_ptr(weight), weight, at),
}


class Experts(nn.Module):
    def __init__(self, how="index"):
        super().__init__()
        self.how = how
        self.weight = nn.Parameter(torch.randn(EXPERTS, 64, 64), requires_grad=False)

    def forward(self, chosen, action=None):
        return (action or PICKS[self.how])(self.weight, chosen)


def declared(how="index", count=4):
    torch.manual_seed(0)
    model = nn.ModuleList(Experts(how) for _ in range(count))
    for each in model:
        declare_routing(each, "weight", by="chosen", in_extension=how == "C++")
    return model


def indices(values, dtype=torch.int64):
    return hostlink.to_device(torch.tensor(values, dtype=dtype))


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("how", PICKS)
def test_a_declared_layer_moves_only_its_chosen_experts(how, share):
    resident, model, _ = twins(declared(how), share)
    for each in (model, copy.deepcopy(model)):
        for layer in each:  # A first call by address is sent whole, and fills the free slots.
            layer(indices([0]))
        for chosen, new in (([1, 11], 2), ([11, 4], 1), ([4, 1], 0)):
            call = functools.partial(each[2], chosen=indices(chosen, torch.int32))
            result, moved = bytes_moved_by(offload_of(each), call)
            assert same_bits(result, resident[2](indices(chosen)))
            assert moved == ROW * (new if share else 2)


def test_an_undeclared_layer_streams_whole_until_it_is_declared():
    torch.manual_seed(0)
    resident, model, handle = twins(nn.ModuleList(Experts() for _ in range(6)), 0.3)
    model[0](indices([1]))
    assert (handle.report().cache_bytes, handle.report().expert_hit_rate) == (0, None)
    for each in model:
        declare_routing(each, ["weight"])
    result, moved = bytes_moved_by(handle, lambda: [each(indices([3, 5])) for each in model])
    assert same_bits(result, [each(indices([3, 5])) for each in resident])
    assert moved == 6 * 2 * ROW
    assert handle.report().cache_bytes > 0


def test_a_declaration_is_pickled_with_its_layer():
    torch.save(declared(), saved := io.BytesIO())
    assert b"hostlink.torch" not in saved.getvalue()
    model = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert twins(model, 0.5)[2].report().cache_bytes > 0


@pytest.mark.parametrize(
    ("weights", "by", "cause"),
    [
        ("w", None, "Experts has no parameter or buffer of its own named .w."),
        (["weight", "scale"], None, r"weight. is \(12, 64, 64\).*scale. is \(3,\)"),
        ([], None, "first axis is the number of experts"),
        ("weight", "ids", "Experts.forward has no argument named .ids."),
    ],
)
def test_a_wrong_declaration_is_refused(weights, by, cause):
    layer = Experts()
    layer.register_buffer("scale", torch.ones(3))
    with pytest.raises(ValueError, match=cause):
        declare_routing(layer, weights, by=by)


USES = {
    "all experts": lambda weight, at: weight.sum(0),
    "other experts": lambda weight, at: weight[(at + 1) % EXPERTS],
    "all, after an address": lambda weight, at: [PICKS["address"](weight, at), weight * 1],
    "from the end": lambda weight, at: weight[-at - 1],
    "none": lambda weight, at: weight[at[:0]],
    "a mask": lambda weight, at: weight[torch.arange(EXPERTS, device=at.device) % 5 == 0],
    "on the host": lambda weight, at: weight[at.cpu()],
    "a list": lambda weight, at: weight[[7, 7, 2]],
    "two axes": lambda weight, at: weight[at, at],
    "a later axis": lambda weight, at: [weight[:, at], weight.index_select(1, at)],
    "transposed indices": lambda weight, at: weight[at.view(2, 2).t()],
    "transposed experts": lambda weight, at: weight.transpose(1, 2)[at],
    "a part of each": lambda weight, at: weight[:, 3:9, 1:][at],
    "later experts": lambda weight, at: weight[2:][at % 10],
    "as other rows": lambda weight, at: weight.view(-1, 64)[at],
    "across rows": lambda weight, at: weight.view(-1)[ROW // 4 - 3 : ROW // 2 + 5] * 1,
    "many": lambda weight, at: weight[at.repeat(60)],
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_pytorchs_operators_get_the_right_values_whatever_was_declared(use):
    resident, model, _ = twins(declared(), 0.5)
    for chosen in ([0, 1, 2, 3], [9, 4, 4, 6], [11, 0, 5, 9]):
        found, expected = (each[1](indices(chosen), use) for each in (model, resident))
        assert same_bits(found, expected)
        assert isinstance(found, list) or not found.numel() or found.stride() == expected.stride()


def test_a_hook_may_choose_other_experts_than_the_caller():
    resident, model, _ = twins(declared("custom operator"))
    for each in (model, resident):
        each[0].register_forward_pre_hook(lambda _, args: (args[0] + 1,))
    assert same_bits(model[0](indices([2, 6])), resident[0](indices([2, 6])))


def test_a_choice_is_about_its_own_layers_weights():
    resident, model, _ = twins(declared())
    found, expected = (
        each[0](indices([1]), lambda _, at, each=each: pick(each[1].weight, at + 1))
        for each in (model, resident)
    )
    assert same_bits(found, expected)


def test_a_kernel_that_writes_experts_loses_no_write():
    resident, model, _ = twins(declared(), 0.5)

    def copy_first_to_last(weight, at):
        first, last = (weight.data_ptr() + each * ROW for each in at.tolist())
        raw_copy(last, first, ROW)
        return weight[at]

    for chosen in ([0, 1], [2, 3], [3, 0]):
        for each in (model, resident):
            assert same_bits(*each[0](indices(chosen), copy_first_to_last))
        assert same_bits(model[0](indices(chosen)), resident[0](indices(chosen)))
    assert same_bits(model[0].weight, resident[0].weight)


WRITES = {
    "in place": lambda model: model[1].weight[3].add_(1),
    "other data": lambda model: setattr(model[1].weight, "data", model[1].weight * 2),
    "a load": lambda model: model.load_state_dict({"1.weight": torch.ones(12, 64, 64)}, False),
    "a copy": lambda model: hostlink.copy(model[1].weight, torch.ones(12, 64, 64)),
    "a conversion": lambda model: model.half(),
    "a park": lambda model: park(model).resume(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_cached_expert_follows_a_change(write):
    resident, model, handle = twins(declared(), 0.2)
    model[1](indices([3, 4]))
    for each in (model, resident):
        write(each)
    result, moved = bytes_moved_by(handle, lambda: model[1](indices([4, 3])))
    assert same_bits(result, resident[1](indices([4, 3])))
    assert moved == result.nbytes


def test_a_write_frees_the_old_values_though_the_layer_is_not_called():
    _, model, _ = twins(declared(), 0.5)
    gc.collect()
    hostlink.trim()
    before = registered_bytes()
    for each in model:
        each.weight.neg_()
    hostlink.trim()
    assert registered_bytes() < before + size_of(model) // 2


@pytest.mark.parametrize("memory", ["pinned", "pageable"])
@pytest.mark.parametrize("index", [EXPERTS, -EXPERTS - 1, 1 << 40, -1 << 63])
def test_an_index_out_of_range_is_reported_and_the_model_goes_on(index, memory):
    resident, model, handle = twins(declared(), 0.5, memory=memory)

    def this_call_and_the_next():
        assert model[0](indices([1, index]))[1].isnan().all()
        settled_report(handle)
        model[1](indices([1]))

    with pytest.raises(IndexError, match=f"index ({index}|-?549755813887 or one beyond).*12 rows"):
        this_call_and_the_next()
    assert same_bits(model[0](indices([1, 2])), resident[0](indices([1, 2])))


def test_a_graph_follows_its_indices_and_writes():
    resident, model, handle = twins(declared(), 0.5)
    chosen = indices([0, 1])
    model[1](chosen)
    with capturing() as graph:
        result = model[1](chosen)
    for step, new in (([5, 2], 2), ([2, 7], 1), ([7, 5], 2), ([5, 7], 0)):
        hostlink.copy(chosen, torch.tensor(step))
        for each in (model, resident) if step == [7, 5] else ():
            each[1].weight.mul_(2)
        assert bytes_moved_by(handle, graph.replay)[1] == new * ROW
        assert same_bits(hostlink.to_host(result, copy=True), resident[1](chosen))
    park(model).resume()
    with pytest.raises(hostlink.Error, match=r"Capture (it|the graph) again"):
        graph.replay()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graph_is_refused_where_the_host_would_have_to_read_the_indices():
    resident, model, _ = twins(declared(), 0.5, memory="pageable")
    model[0](chosen := indices([0, 1]))
    with capturing(), pytest.raises(hostlink.Error, match="only from pinned memory"):
        model[0](chosen)
    assert same_bits(model[0](chosen), resident[0](chosen))


def test_threads_share_the_cache():
    resident, model, _ = twins(declared("one by one"), 0.4)
    steps = [[(seed * 5 + at) % EXPERTS, at % 3] for seed in range(3) for at in range(20)]
    results = {}

    def run(first):
        with torch.cuda.stream(None if EMULATED else torch.cuda.Stream()):
            for at in range(first, len(steps), 3):
                action = PICKS["index" if at % 2 else "one by one"]
                results[at] = model[at % 4](indices(steps[at]), action).cpu()

    threads = [threading.Thread(target=run, args=(first,)) for first in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    for at, chosen in enumerate(steps):
        assert same_bits(results[at], resident[at % 4](indices(chosen)))


@settings(max_examples=40)
@given(
    share=st.floats(0, 0.9),
    memory=st.sampled_from(["pageable", "pinned", "pinned"]),
    steps=st.lists(
        st.tuples(
            st.sampled_from([*list(PICKS)[:-1], "all", "write"]),
            st.integers(0, 3),
            st.lists(st.integers(0, EXPERTS - 1), min_size=1, max_size=5),
        ),
        min_size=5,
        max_size=25,
    ),
)
def test_random_uses_and_writes_at_any_budget(share, memory, steps):
    resident, model, _ = twins(declared(), share, memory=memory)
    actions = PICKS | {"all": lambda weight, at: weight * 1}
    actions["write"] = lambda weight, at: weight[int(at[0])].add_(1) * 1
    found, expected = (
        [each[layer](indices(chosen), actions[name]) for name, layer, chosen in steps * 2]
        for each in (model, resident)
    )
    assert same_bits(found, expected)


class Language(nn.Module):
    def __init__(self, is_tied=False, kind=nn.Embedding):
        super().__init__()
        torch.manual_seed(0)
        self.table = kind(2000, 128)
        self.layers = nn.Sequential(*(nn.Linear(128, 128, bias=False) for _ in range(40)))
        self.head = nn.Linear(128, 2000, bias=False)
        self.head.weight = self.table.weight if is_tied else self.head.weight
        self.requires_grad_(False)

    def forward(self, tokens):
        return self.head(self.layers(self.table(tokens)))


class Scaled(nn.Embedding):
    def forward(self, tokens):
        return super().forward(tokens) * 3


@pytest.mark.parametrize("kind", [nn.Embedding, Scaled])
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_table_moves_a_row_for_each_token(share, is_tied, kind):
    resident, model, handle = twins(Language(is_tied, kind), share)
    for tokens in ([[7]], [[1999, 0, 7], [7, 7, 3]], list(range(2000)) * 2):
        assert same_bits(model(indices(tokens)), resident(indices(tokens)))
    if "table.weight" in handle.report().streamed:
        assert bytes_moved_by(handle, lambda: model.table(indices([[5, 9]])))[1] == 2 * 128 * 4
    assert is_tied or "table.weight" in handle.report().streamed
    assert handle.report().expert_hit_rate is None


def test_a_table_in_a_file_is_sent_whole_for_many_tokens(tmp_path):
    model = nn.ModuleDict({"table": nn.Embedding(2000, 128), "other": nn.Linear(128, 2000)})
    resident = hostlink.to_device(copy.deepcopy(model))
    hostlink.save(tmp_path / "model.safetensors", model.state_dict())
    budget = model.table.weight.nbytes + 16384
    handle = offload(model.to("meta"), device_budget=budget, weights=tmp_path / "model.safetensors")
    for count in (2, 100):
        tokens = indices(range(count))
        result, moved = bytes_moved_by(handle, lambda at=tokens: model.table(at))
        assert same_bits(result, resident.table(tokens))
        assert (moved == count * 128 * 4) == (count == 2)


def test_a_negative_token_is_out_of_range():
    _, model, handle = twins(Language())
    assert model.table(indices([-1])).isnan().all()
    settled_report(handle)
    with pytest.raises(IndexError, match="index -1"):
        model.table(indices([0]))


def mixed():
    return nn.ModuleDict({"dense": Language(), "routed": declared(count=20)})


@settings(max_examples=25)
@given(share=st.floats(0, 0.999))
def test_any_budget_is_kept_and_goes_to_what_every_token_uses_first(share):
    model = mixed()
    least = least_budget(model)
    handle = offload(model, device_budget=(budget := least + int(share * (size_of(model) - least))))
    report, table = handle.report(), model["dense"].table.weight.nbytes
    assert is_within(handle, budget)
    assert not any(each.startswith("routed") for each in report.resident)
    dense = size_of(model["dense"]) - table
    if budget >= dense + table:
        assert report.resident_bytes == dense
        assert report.cache_bytes == budget - dense - table
    else:
        assert report.cache_bytes == 0
        assert report.resident_bytes > budget - 3 * table


def test_adapters_inside_experts_stay_resident():
    model = mixed().requires_grad_(False)
    model["routed"][0].weight.requires_grad_()
    assert "routed.0.weight" in twins(model, 0.5)[2].report().resident


def test_a_park_and_a_removal_free_the_cache():
    _, model, handle = twins(declared(), 0.5)
    report = handle.report()
    parked = park(model)
    assert parked.report().freed_bytes == report.buffer_bytes + report.cache_bytes
    parked.resume()
    model[0](indices([1]))
    handle.remove()
    assert same_bits(model[0](torch.tensor([1])), declared()[0](torch.tensor([1])))


@pytest.mark.parametrize("share", [0.125, 0.5])
def test_recorded_routing_hits_as_often_as_with_decaying_counts(share, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import expert_hits

    routing = expert_hits.ROUTING[:300]
    slots = int(share * expert_hits.LAYERS * expert_hits.EXPERTS)
    least = expert_hits.by_decaying_counts(routing, slots) - 0.02
    assert (
        least <= expert_hits.by_hostlink(routing, slots) < expert_hits.by_foresight(routing, slots)
    )


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/route_experts.py"), run_name="__main__")
    assert "were in a cache" in capsys.readouterr().out
