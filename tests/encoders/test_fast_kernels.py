import numpy as np
import pytest
import torch

from lira_pl.encoders.fast import bfloat16


def random(tokens, width=64):
    return torch.randn(2, tokens, 3, 3, width, generator=torch.Generator().manual_seed(tokens))


def test_the_norm_and_the_sum_equal_torch():
    x, y = (30 + random(9)[:, :, 0].flatten(2)), random(9)[:, :, 1].flatten(2).bfloat16()
    x[0, 0] = 5  # A constant row has no variance.
    gain, bias = random(1)[0, 0, :2].flatten(1)
    expected = torch.nn.functional.layer_norm(x, gain.shape, gain, bias, 1e-6).bfloat16()
    torch.testing.assert_close(
        bfloat16.rounded_layer_norm(x, gain, bias, 1e-6), expected, atol=1e-4, rtol=0.01
    )
    assert torch.equal(bfloat16.add_rounded(x[:, :1], y[:, :1]), x[:, :1] + y[:, :1])


def test_rounded_attention_equals_torch_even_when_the_keys_share_a_large_offset():
    q, k, v = random(50).permute(2, 0, 3, 1, 4).bfloat16()
    k = k + 16  # Uncentred, the scores would be too large for bfloat16's eight bits.
    expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double())
    assert (bfloat16.rounded_attention(q, k, v) - expected).square().mean().sqrt() < 2e-3


@pytest.mark.parametrize(("spread", "shift"), [(1, 0), (10, -300), (1e4, 0), (0, 0)])
@pytest.mark.parametrize("width", [1, 7, 257])
def test_the_softmax_is_exact_up_to_its_rounding(spread, shift, width):
    scores = (shift + spread * random(5, width).flatten(0, -2)).bfloat16()
    expected = (scores.double() / 8).softmax(1)
    bfloat16._softmax(scores.view(torch.uint16).numpy(), np.float32(1 / 8))
    torch.testing.assert_close(scores.double(), expected, rtol=2**-8 + 2e-4, atol=1e-20)
