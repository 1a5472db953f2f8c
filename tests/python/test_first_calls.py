"""A first call pays for no import that its work does not need."""

from support import framework, run_python


def test_no_call_has_pytorch_import_its_symbolic_shapes(tmp_path):
    """Those take seconds, and some of PyTorch's functions import them on first use."""
    framework("torch")
    run_python(f"""
        import os, sys, torch, hostlink, hostlink.torch
        os.chdir({str(tmp_path)!r})
        small, large = torch.rand(3, 4).T, torch.rand(2048, 1024).T
        on_gpu = hostlink.to_device([small, large])
        model = torch.nn.ParameterDict({{"w": hostlink.to_device(small)}})
        hostlink.save("w", {{"w": small}})
        for call in [
            "hostlink.to_device([small, large], dtype='float16')",
            "hostlink.to_host(on_gpu, dtype='float16')",
            "hostlink.stash([on_gpu, small]).restore()",
            "hostlink.save_checkpoint('c', [on_gpu, small])",
            "hostlink.load_checkpoint('c')",
            "hostlink.load('w', device='cpu', framework='torch')",
            "hostlink.gather(on_gpu[0], [1], device='cpu')",
            "hostlink.torch.load_model(model, 'w')",
            "hostlink.torch.park(model).resume()",
        ]:
            eval(call)
            assert "sympy" not in sys.modules, call
    """)


def test_moving_an_object_imports_none_of_the_jobs_on_models():
    framework("torch")
    run_python("""
        import sys, types, numpy, torch, hostlink
        hostlink.to_device(types.SimpleNamespace(x=numpy.ones(3)))
        assert "hostlink.torch._compat.pytree" in sys.modules
        assert "hostlink.torch._inventory" not in sys.modules
        hostlink.torch.park(hostlink.to_device(torch.ones(3))).resume()
    """)
    run_python("import sys, hostlink.torch; assert 'hostlink.torch._inventory' in sys.modules")
