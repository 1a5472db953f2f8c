"""Quantized layers stream, and give the resident model's bits."""

import copy

import pytest
from offload_support import is_within, least_budget, random_input, same_bits, torch
from residency_support import has_values
from support import EMULATED, framework, is_on_device

import hostlink
from hostlink.torch import offload, park

nn = torch.nn
WIDTH = 512


def linear_layers(kind=nn.Linear, **options):
    torch.manual_seed(0)
    return nn.Sequential(*(kind(WIDTH, WIDTH, **options) for _ in range(6))).eval()


def four_bits(nested):
    options = {"compute_dtype": torch.bfloat16, "compress_statistics": nested, "quant_type": "nf4"}
    model = linear_layers(framework("bitsandbytes").nn.Linear4bit, **options)
    for each in model:
        each.support_avx512bf16_for_cpu = False  # The emulated device takes a GPU's path.
    return model.to("cpu") if EMULATED else model  # bitsandbytes cannot quantize on that device.


def eight_bits(threshold):
    kind = framework("bitsandbytes").nn.Linear8bitLt
    return linear_layers(kind, has_fp16_weights=False, threshold=threshold)


def by_torchao(name):
    framework("torchao")
    from torchao import quantization

    model = linear_layers().bfloat16()
    quantization.quantize_(model, getattr(quantization, name)())
    return model


BUILDERS = {
    "4 bits": lambda: four_bits(False),
    "4 bits, nested": lambda: four_bits(True),
    "8 bits": lambda: eight_bits(0.0),
    "8 bits, with outliers": lambda: eight_bits(2.0),
    "torchao int8": lambda: by_torchao("Int8WeightOnlyConfig"),
    "torchao int8, dynamic": lambda: by_torchao("Int8DynamicActivationInt8WeightConfig"),
    "torchao float8": lambda: by_torchao("Float8WeightOnlyConfig"),
}
each_kind = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
BUDGET = 600_000


def some_input(seed=0):
    return random_input(4, WIDTH, seed=seed, dtype=torch.bfloat16)


@each_kind
@pytest.mark.parametrize("start", ["host", "device", "device, after a call"])
def test_the_results_and_the_inputs_gradient_are_the_resident_models(start, build):
    resident, model = hostlink.to_device(build()), build()
    if start != "host":
        hostlink.to_device(model)
    if start.endswith("call"):
        model(some_input())
    handle = offload(model, device_budget=BUDGET)
    for seed, mode in enumerate([torch.no_grad, torch.no_grad, torch.inference_mode]):
        with mode():
            assert same_bits(model(some_input(seed)), resident(some_input(seed)))
    assert is_within(handle, BUDGET)
    assert handle.report().moved_bytes >= 2 * handle.report().streamed_bytes > 2 * 400_000
    inputs = [some_input().requires_grad_() for _ in range(2)]
    for each, x in zip((model, resident), inputs, strict=True):
        if (result := each.requires_grad_(False)(x)).requires_grad:
            result.float().square().sum().backward()
    assert inputs[0].grad is inputs[1].grad or same_bits(inputs[0].grad, inputs[1].grad)


@each_kind
def test_a_copy_a_park_and_remove_keep_the_class_and_the_values(build):
    resident, model = hostlink.to_device(build()), build()
    handle = offload(model, device_budget=BUDGET)
    assert isinstance(model[0].weight, type(resident[0].weight))
    assert type(model[0].weight).__name__ == type(resident[0].weight).__name__
    with park(model):
        pass
    assert model.to(resident[0].bias.device) is model
    with torch.no_grad():
        expected = resident(some_input())
        assert same_bits(
            [each(some_input()) for each in (copy.deepcopy(model), model)], [expected] * 2
        )
        assert is_within(handle, BUDGET)
        handle.remove()
        assert {type(each.weight) for each in model} == {type(resident[0].weight)}
        assert not any(
            each.is_cuda or is_on_device(each)
            for each in model.parameters()
            if type(each) is nn.Parameter
        )
        assert is_within(offload(model, device_budget=BUDGET), BUDGET)
        assert same_bits(model(some_input()), expected)


@pytest.mark.parametrize("name", ["4 bits", "4 bits, nested", "8 bits"])
def test_the_state_dict_has_the_scales(name):
    resident, model = hostlink.to_device(BUILDERS[name]()), BUILDERS[name]()
    offload(model, device_budget=BUDGET)
    assert has_values(model.state_dict(), resident.state_dict())


def test_scales_stream_with_their_weight_and_count_toward_the_least_budget():
    model = hostlink.to_device(four_bits(False))
    packed, scales = WIDTH * WIDTH // 2, WIDTH * WIDTH // 64 * 4
    least = least_budget(model)
    assert packed + scales < least < 1.1 * (packed + scales)
    report = offload(model, device_budget=least).report()
    assert report.streamed_bytes >= 6 * (packed + scales)
    assert report.cannot_stream == {}


@each_kind
def test_a_budget_that_is_too_small_leaves_a_model_that_works(build):
    resident, model = hostlink.to_device(build()), build()
    offload(model, device_budget=least_budget(model))
    with torch.no_grad():
        assert same_bits(model(some_input()), resident(some_input()))


@pytest.mark.parametrize("name", ["4 bits, nested", "8 bits"])
def test_qlora_trains_and_merges_within_the_budget(name):
    peft, results = framework("peft"), []
    for offloads in (False, True):
        model = hostlink.to_device(BUILDERS[name]())
        model.is_loaded_in_4bit, model.is_loaded_in_8bit = name.startswith("4"), name == "8 bits"
        handle = offload(model, device_budget=BUDGET) if offloads else None
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=[*"012345"], r=2, init_lora_weights=False)
        adapted = peft.get_peft_model(model, config)
        adapted(some_input()).float().square().sum().backward()
        results.append([each.grad for each in adapted.parameters() if each.requires_grad])
        with torch.no_grad():
            results[-1].append(adapted.merge_and_unload()(some_input()))
    assert same_bits(*results)
    assert is_within(handle, BUDGET)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["4 bits", "torchao int8"])
def test_a_quantized_model_is_compiled(name):
    resident, model = hostlink.to_device(BUILDERS[name]()), BUILDERS[name]()
    offload(model, device_budget=BUDGET)
    results = []
    for each in (resident, model):
        torch.compiler.reset()
        with torch.no_grad():
            each(some_input())
            results.append(torch.compile(each, backend="aot_eager", fullgraph=True)(some_input(1)))
    assert same_bits(*results)


class WrapsItsViews(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs or {})
        return cls(result, False) if function is torch.Tensor.detach else result


def test_a_class_that_needs_its_own_memory_stays_resident_and_the_report_says_why():
    model = linear_layers()
    model[2].weight = WrapsItsViews(model[2].weight.data, False)
    report = offload(model, device_budget="3MiB").report()
    assert "WrapsItsViews" in report.cannot_stream["2.weight"]
    assert "2.weight" in report.resident
