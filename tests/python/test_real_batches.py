"""Other libraries' batches go through `prefetch`, and train with the plain loop's losses."""

import pytest
from support import EMULATED, framework, is_on_device

import hostlink

torch = framework("torch")
nn = torch.nn
DEVICE = "cpu" if EMULATED else "cuda"

pytestmark = pytest.mark.filterwarnings("error:hostlink", "ignore::DeprecationWarning")


def tokens():
    transformers, tokenizers = framework("transformers"), framework("tokenizers")
    words = ["[PAD]", "the", "link", "is", "fast", "bytes", "arrive"]
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="[PAD]")
    texts = [["the link is fast", " ".join(words[n:])] for n in range(1, 5)]
    config = transformers.GPT2Config(vocab_size=7, n_embd=8, n_layer=1, n_head=1, eos_token_id=0)

    def loss(model, batch):
        assert batch.word_ids(0)[:2] == [0, 1]
        given = {name: batch[name] for name in ("input_ids", "attention_mask")}
        return batch.input_ids, model(**given).logits.square().mean()

    batches = [tokenizer(each, padding=True, return_tensors="pt") for each in texts]
    return transformers.GPT2LMHeadModel(config), batches, loss


def detections():
    kinds, transforms = framework("torchvision.tv_tensors"), framework("torchvision.transforms.v2")

    def sample(count):
        corners = torch.rand(count, 4).mul(4).add(torch.tensor([0, 0, 4, 4]))
        boxes = kinds.BoundingBoxes(corners, format="XYXY", canvas_size=(8, 8))
        return kinds.Image(torch.rand(3, 8, 8)), {"boxes": boxes, "labels": torch.arange(count)}

    def loss(model, batch):
        images, targets = transforms.RandomHorizontalFlip(1)(batch)  # It skips plain tensors.
        guesses = model(torch.stack(images).flatten(1))
        errors = [
            (t["boxes"] - guess).abs().mean() for t, guess in zip(targets, guesses, strict=True)
        ]
        return batch[1][0]["boxes"], sum(errors)

    batches = [tuple(zip(sample(n), sample(n + 1), strict=True)) for n in range(1, 5)]
    return nn.Linear(3 * 8 * 8, 4), batches, loss


def graphs():
    geometric = framework("torch_geometric")

    def graph(size):
        ring = torch.stack([torch.arange(size), torch.arange(size).roll(1)])
        return geometric.data.Data(torch.rand(size, 3), ring, y=torch.rand(size, 1))

    def loss(model, batch):
        assert batch.get_example(1).num_nodes == batch.ptr[2] - batch.ptr[1]
        return batch.edge_index, (model(batch.x, batch.edge_index) - batch.y).square().mean()

    batches = list(geometric.loader.DataLoader([graph(n) for n in range(3, 11)], batch_size=2))
    return geometric.nn.SAGEConv(3, 1), batches, loss


def sequences():
    def packed(length):
        rows = [torch.rand(2, 3), torch.rand(length, 3)]
        return nn.utils.rnn.pack_sequence(rows, enforce_sorted=False)

    def loss(model, batch):
        return batch.data, model(batch)[1].square().mean()

    return nn.GRU(3, 4), [packed(n) for n in range(1, 5)], loss


def plainly(batch):
    if hasattr(batch, "to"):
        return batch.to(DEVICE)
    return torch.utils._pytree.tree_map(plainly, batch)


@pytest.mark.parametrize("job", [tokens, detections, graphs, sequences])
def test_training_through_prefetch_gives_the_plain_loops_losses(job):
    def train(with_hostlink):
        torch.manual_seed(0)
        model, batches, loss_of = job()
        model = hostlink.to_device(model) if with_hostlink else model.to(DEVICE)
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        loader = hostlink.Prefetcher(batches)
        for _ in range(2):
            for batch in loader if with_hostlink else map(plainly, batches):
                probe, loss = loss_of(model, batch)
                assert is_on_device(probe) or not with_hostlink
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        return losses

    losses = train(True)
    assert losses == train(False)
    assert len(set(losses)) == 8
