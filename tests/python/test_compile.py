import pytest
from support import framework, is_on_device, needs_gpu, run_python

import hostlink

torch = framework("torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def there_and_back(x):
    moved = hostlink.to_device(x + 1, device="cuda:0", float_dtype=torch.float64)
    return moved, hostlink.to_host(moved * 2, dtype="float32")


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=needs_gpu)])
def test_one_tensors_move_breaks_no_graph_and_carries_gradients(backend):
    torch.compiler.reset()
    compiled = torch.compile(there_and_back, fullgraph=True, backend=backend)
    for rows in (2, 3):
        x = torch.rand(4, rows).t().requires_grad_()
        moved, back = compiled(x)
        assert (is_on_device(moved), moved.dtype, is_on_device(back)) == (True, torch.double, False)
        assert torch.equal(back, (x + 1) * 2)
        back.sum().backward()
        assert x.grad.eq(2).all()


def test_hostlinks_first_call_may_be_a_compiled_one():
    run_python(
        """
        import torch, hostlink, support

        move = torch.compile(lambda x: hostlink.to_device(x), fullgraph=True, backend="eager")
        moved = move(torch.arange(3))
        assert support.is_on_device(moved) and moved.tolist() == [0, 1, 2]
        """,
        PYTHONWARNINGS="ignore",
    )


def test_a_tree_moves_outside_the_graph():
    compiled = torch.compile(lambda x: hostlink.to_device({"x": x + 1})["x"], backend="eager")
    moved = compiled(torch.arange(3))
    assert (is_on_device(moved), moved.tolist()) == (True, [1, 2, 3])
