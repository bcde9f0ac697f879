from functools import cache

import pytest
import torch

from lira_pl import onednn
from lira_pl.encoders.fast.layers import Dense
from lira_pl.matrices import dots
from tests.helpers import CPU

A, B = (torch.randn(200, 300, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))

pytestmark = pytest.mark.skipif(not onednn.usable(CPU), reason="This machine has no fast path.")


@pytest.fixture
def calls(monkeypatch):
    made, original = [], onednn.linear
    monkeypatch.setattr(onednn, "linear", lambda *given: made.append(1) or original(*given))
    return made


def test_large_products_take_the_fast_path_unless_it_is_switched_off(calls, monkeypatch):
    for a, b in ((A, B), (A.T, B.T), (A.view(4, 50, 300), B[::2])):
        torch.testing.assert_close(dots(a, b), a @ b.T, atol=1e-3, rtol=1e-4)
    assert len(calls) == 3
    monkeypatch.setenv(onednn.SWITCH, "0")
    assert torch.equal(dots(A, B), A @ B.T)
    assert len(calls) == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", ["none", "silu", "gelu", "gelu_tanh"])
def test_a_tuned_layer_equals_the_plain_one(activation, dtype, calls):
    plain, tuned = (Dense(B / 16, A[0, :200], activation) for _ in range(2))
    tuned.tune(dtype)
    tolerance = 2e-5 if dtype == torch.float32 else 0.05
    for residual in [None, A[:, :200]] if activation == "none" else [None]:
        found = tuned(A, residual).float()
        torch.testing.assert_close(found, plain(A, residual), atol=tolerance, rtol=tolerance)
    assert calls or not onednn.usable(CPU, dtype)


def test_a_frozen_layer_passes_on_torchs_own_gradient(calls):
    x = A.clone().requires_grad_()
    ours = Dense(B / 16, A[0, :200], "gelu")(x)
    theirs = torch.nn.functional.gelu(x @ B.T / 16 + A[0, :200])
    gradients = [torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
    assert len(calls) == 2


def test_a_traced_graph_holds_only_plain_operators():
    class Products(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Dense(B)
            self.layer.tune()

        def forward(self, x):
            return self.layer(x) + dots(x, B)

    program = torch.export.export(Products(), (A,), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert "mkldnn" not in str(program.graph)
    torch.testing.assert_close(program.module()(A[:3]), 2 * A[:3] @ B.T)


@pytest.mark.parametrize("change", [lambda x, *_: x, lambda: None])
def test_an_operator_that_has_changed_is_not_used(change, monkeypatch):
    monkeypatch.setattr(onednn, "_works", cache(onednn._works.__wrapped__))
    monkeypatch.setattr(onednn, "linear", change)
    assert not onednn.usable(CPU)
    assert torch.equal(dots(A, B), A @ B.T)
