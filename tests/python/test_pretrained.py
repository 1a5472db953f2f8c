"""from_pretrained, beside that of Transformers."""

import inspect
import os
import threading

import pytest
from pretrained_support import DEVICE, assert_same, both, check, save_with_stale_copy, torch
from support import EMULATED, aligned, is_on_device

import hostlink
from hostlink._arrays.torch_gpu import GPU
from hostlink.torch import from_pretrained
from hostlink.torch._loading.pretrained import in_transformers
from hostlink.torch._loading.pretrained import resident as starting

transformers = pytest.importorskip("transformers")
from transformers import AutoModel, AutoModelForCausalLM, modeling_utils  # noqa: E402

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
PUBLISHED = [
    ("distilbert/distilgpt2", "AutoModelForCausalLM", False),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", False),
    ("google/flan-t5-small", "AutoModelForSeq2SeqLM", False),
    ("google-bert/bert-base-uncased", "BertForMaskedLM", True),
    ("facebook/wav2vec2-base-960h", "AutoModelForCTC", True),
]


@pytest.mark.parametrize(("name", "cls", "is_large"), PUBLISHED, ids=[row[0] for row in PUBLISHED])
def test_a_published_model_by_its_name(name, cls, is_large, reads):
    if is_large and "HOSTLINK_HUGE_FILES" not in os.environ:
        pytest.skip("set HOSTLINK_HUGE_FILES")
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip("the Hugging Face Hub cannot be reached")
    models = both(getattr(transformers, cls), name)
    for each in models if "wav2vec2" in name else ():
        each.wav2vec2.masked_spec_embed.data.zero_()  # No file has it, and nothing initialises it.
    assert_same(*models)
    assert reads[0] > 50


def llama(**more):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **HEADS, **more))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("llama"), llama(tie_word_embeddings=True)
    model.generation_config.update(do_sample=True, temperature=0.25)
    model.save_pretrained(path, max_shard_size="20KB")
    return path


def test_shards_arrive_as_one_transfer_and_give_equal_logits(folder, reads):
    model, expected = check(AutoModelForCausalLM, folder)
    assert reads == [len(hostlink.open(folder))]
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.generation_config.temperature == 0.25
    tokens = torch.arange(9, device=DEVICE)[None]
    assert model(tokens).logits.equal(aligned(expected)(tokens).logits)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.bfloat16},
        {"dtype": "float64"},
        {"attn_implementation": "eager", "rms_norm_eps": 0.5},
        {"vocab_size": 50, "ignore_mismatched_sizes": True},
        {"num_hidden_layers": 3},
        *({"device_map": each} for each in ("cuda", "cuda:0", 0, "auto", {"": 0})),
    ],
    ids=str,
)
def test_the_librarys_options(folder, options):
    check(transformers.LlamaForCausalLM, folder, **options)


def test_another_head_and_the_report_of_it(folder):
    cls = transformers.AutoModelForSequenceClassification
    (model, report), (expected, expected_report) = both(cls, folder, output_loading_info=True)
    assert_same(model, expected)
    assert report == expected_report
    assert set(report["missing_keys"]) == {"score.weight"}


def test_experts_are_fused_by_the_library(tmp_path):
    config = transformers.MixtralConfig(**SIZES, **HEADS, num_local_experts=4)
    transformers.MixtralForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    model, _ = check(AutoModelForCausalLM, tmp_path)
    assert len(model.state_dict()) < len(hostlink.open(tmp_path))


def test_weights_that_stay_in_float32_lose_no_bit(tmp_path, reads):
    config = transformers.T5Config(d_model=8, d_ff=8, d_kv=4, num_layers=1, vocab_size=9)
    transformers.T5Model(config).save_pretrained(tmp_path)
    model, _ = check(AutoModel, tmp_path, dtype=torch.float16)
    assert [each.dtype for each in model.parameters()].count(torch.float32) == 2
    assert reads[1:] == [1, 1]


def test_a_variant_in_a_subfolder(tmp_path):
    llama().save_pretrained(tmp_path / "part")
    llama().half().save_pretrained(tmp_path / "part", variant="fp16", max_shard_size="20KB")
    check(AutoModelForCausalLM, tmp_path, subfolder="part", variant="fp16")


def test_a_pickle_whose_tensors_are_views_of_one(tmp_path, monkeypatch):
    model = llama()
    model.config.save_pretrained(tmp_path)
    state = model.state_dict()
    parts = torch.cat([each.flatten() for each in state.values()]).split(
        [each.numel() for each in state.values()]
    )
    views = {name: part.view_as(state[name]) for name, part in zip(state, parts, strict=True)}
    torch.save(views, tmp_path / "pytorch_model.bin")
    monkeypatch.setattr(starting, "_finish_moving", lambda *_: None)
    loaded = from_pretrained(AutoModelForCausalLM, tmp_path).state_dict()
    assert all(
        is_on_device(loaded[name]) and loaded[name].cpu().equal(state[name]) for name in state
    )
    assert len({each.untyped_storage().data_ptr() for each in loaded.values()}) == len(state)


def test_files_that_would_not_fit_together_are_read_as_they_are_asked_for(
    folder, reads, monkeypatch
):
    monkeypatch.setattr(GPU, "free_bytes", lambda device: 1000)
    model, _ = check(AutoModel, folder, num_hidden_layers=1)
    assert reads == [1] * len(model.state_dict())
    with pytest.warns(UserWarning, match="own loader.*may not fit one GPU"):
        from_pretrained(AutoModel, folder, device_map="auto")


def test_the_weights_are_on_their_way_before_the_model_is_built_and_reserved_once(
    folder, reads, monkeypatch
):
    class Watched(transformers.LlamaForCausalLM):
        def __init__(self, config):
            when_built.extend(reads)
            super().__init__(config)

    when_built = []
    monkeypatch.setattr(modeling_utils, "caching_allocator_warmup", lambda *_: pytest.fail("twice"))
    assert type(from_pretrained(Watched, folder)) is Watched
    assert when_built == reads != []


def test_nothing_stays_patched_and_other_threads_are_left_alone(folder, reads):
    class Failing(transformers.LlamaForCausalLM):
        def __init__(self, config):
            other = threading.Thread(
                target=lambda: others.append(AutoModel.from_pretrained(folder))
            )
            other.start()
            other.join()
            raise KeyboardInterrupt

    others, before = [], dict(vars(modeling_utils))
    with pytest.raises(KeyboardInterrupt):
        from_pretrained(Failing, folder)
    assert vars(modeling_utils) == before
    assert len(reads) == len(others) == 1
    assert not any(is_on_device(each) for each in others[0].parameters())
    assert not [each for each in threading.enumerate() if "hostlink" in each.name]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"device_map": "cpu"}, '"cpu" does not name one GPU'),
        ({"device_map": "auto", "max_memory": {"cpu": "1GB"}}, "max_memory is given"),
    ],
)
def test_a_model_that_is_not_for_one_gpu_goes_to_the_library(folder, reads, options, reason):
    with pytest.warns(UserWarning, match=f"own loader, which is slower, since .*{reason}") as heard:
        model = from_pretrained(AutoModel, folder, **options)
    assert [each.filename for each in heard if "hostlink" in str(each.message)] == [__file__]
    assert not reads
    assert not any(is_on_device(each) for each in model.parameters())


def test_a_quantized_model_goes_to_the_library(folder, reads):
    from transformers.quantizers import (
        HfQuantizer,
        register_quantization_config,
        register_quantizer,
    )
    from transformers.utils.quantization_config import QuantizationConfigMixin

    @register_quantization_config("unchanged")
    class Config(QuantizationConfigMixin):
        def __init__(self, **_):
            self.quant_method = "unchanged"

    @register_quantizer("unchanged")
    class Quantizer(HfQuantizer):
        is_trainable = False

        def is_serializable(self):
            return False

    with pytest.warns(UserWarning, match="since it is quantized"):
        model = from_pretrained(AutoModel, folder, quantization_config=Config())
    assert isinstance(model.hf_quantizer, Quantizer)
    assert all(is_on_device(each) for each in model.parameters())
    assert not reads


@pytest.mark.parametrize("old", [True, False])
def test_a_release_with_another_loader_is_left_to_it(folder, reads, monkeypatch, old):
    if old:
        monkeypatch.setattr("transformers.__version__", "4.57.1")
    else:
        hooks = {(modeling_utils, "since_renamed"): None}
        monkeypatch.setattr(in_transformers, "hooks_for", lambda _: hooks)
    with pytest.warns(UserWarning, match="does not know the loader of transformers"):
        model = from_pretrained(AutoModel, folder)
    assert_same(model, AutoModel.from_pretrained(folder, device_map=DEVICE))
    assert not reads


@pytest.mark.parametrize("renamed", ["checkpoint_files", "hf_quantizer", "sharded_metadata"])
def test_a_release_that_renames_an_argument_is_left_to_it(folder, reads, monkeypatch, renamed):
    original = modeling_utils._get_dtype
    names = ", ".join(inspect.signature(original).parameters).replace(renamed, "renamed")
    later = eval(f"lambda {names}: original({names})", {"original": original})
    monkeypatch.setattr(modeling_utils, "_get_dtype", later)
    with pytest.warns(UserWarning, match="does not know the loader of transformers"):
        model = from_pretrained(AutoModel, folder)
    assert_same(model, AutoModel.from_pretrained(folder, device_map=DEVICE))
    assert not reads


@pytest.mark.parametrize("by_option", [True, False])
def test_files_that_must_not_be_mapped_are_read_once(folder, reads, monkeypatch, by_option):
    expected = AutoModel.from_pretrained(folder, device_map=DEVICE)
    monkeypatch.setattr(modeling_utils, "_safe_load_bytes", lambda _: pytest.fail("read again"))
    monkeypatch.setattr(modeling_utils, "_is_on_hf_mount", lambda _: not by_option)
    assert_same(from_pretrained(AutoModel, folder, disable_mmap=by_option), expected)
    assert len(reads) == 1


@pytest.mark.parametrize("pickled", [False, True])
def test_the_index_decides_between_a_tensor_and_its_stale_copy(tmp_path, pickled):
    model = llama()
    model.config.save_pretrained(tmp_path)
    stem = "pytorch_model.bin" if pickled else "model.safetensors"
    save_with_stale_copy(model.state_dict(), tmp_path / stem)
    loaded = from_pretrained(AutoModelForCausalLM, tmp_path)
    torch.testing.assert_close(loaded.cpu().state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_file_that_is_bad_or_goes_bad_is_named(tmp_path, monkeypatch):
    llama().save_pretrained(tmp_path)
    load_new = hostlink._core.load_new

    def cutting(*arguments):
        os.truncate(tmp_path / "model.safetensors", 9000)
        return load_new(*arguments)

    monkeypatch.setattr(hostlink._core, "load_new", cutting)
    for cause in ("shrank", "truncated"):
        with pytest.raises(ValueError, match=f"model.safetensors: .*{cause}"):
            from_pretrained(AutoModel, tmp_path)


@pytest.mark.parametrize("cls", [torch.nn.Linear, transformers.AutoTokenizer, "gpt2"])
def test_what_is_no_models_class_is_refused(folder, cls):
    with pytest.raises(TypeError, match="must be the class of a model"):
        from_pretrained(cls, folder)


@pytest.mark.skipif(EMULATED, reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_gpu_holds_the_model_once(tmp_path, dtype):
    sizes = {"hidden_size": 2048, "intermediate_size": 4096, "num_hidden_layers": 8}
    with torch.device("cuda"):
        transformers.LlamaModel(transformers.LlamaConfig(**sizes)).save_pretrained(tmp_path)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    size = sum(
        each.nbytes for each in from_pretrained(AutoModel, tmp_path, dtype=dtype).parameters()
    )
    assert torch.cuda.max_memory_reserved() - before < 1.1 * size
