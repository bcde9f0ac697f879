import pytest
import torch

from lira_pl.encoders.fast import attention, residual_stream


@pytest.fixture(params=[(torch.float32, 2e-5), (torch.bfloat16, 0.02)], ids=str)
def check(request):
    dtype, tolerance = request.param
    if not attention.supports(dtype):
        pytest.skip("This processor does not run the kernel.")

    def against_the_formula(qkv):
        q, k, v = qkv.to(dtype).double().permute(2, 0, 3, 1, 4)
        expected = ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2)
        found = attention.attend(qkv.to(dtype)).double()
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)

    return against_the_formula


def random(tokens, width=64):
    return torch.randn(2, tokens, 3, 3, width, generator=torch.Generator().manual_seed(tokens))


@pytest.mark.parametrize("width", [32, 64, 96])
def test_any_number_of_tokens(check, width):
    for tokens in (1, 2, 7, 16, 17, 32, 33, 50, 196, 257):
        check(random(tokens, width))


@pytest.mark.parametrize("shift", [-30, 30])
def test_scores_that_are_all_far_from_zero(check, shift):
    qkv = random(50)
    qkv[:, :, 0, :, 0], qkv[:, :, 1, :, 0] = 32, shift
    check(qkv)


def test_one_key_that_takes_all_the_attention(check):
    qkv = random(50)
    qkv[:, :, 0, :, 0], qkv[0, 7, 1, 0, 0] = 4, 1000
    check(qkv)


def test_the_residual_streams_kernels_equal_torch():
    x, y = (30 + random(9)[:, :, 0].flatten(2)), random(9)[:, :, 1].flatten(2).bfloat16()
    x[0, 0] = 5  # A constant row has no variance.
    gain, bias = random(1)[0, 0, :2].flatten(1)
    expected = torch.nn.functional.layer_norm(x, gain.shape, gain, bias, 1e-6).bfloat16()
    torch.testing.assert_close(
        residual_stream.rounded_layer_norm(x, gain, bias, 1e-6), expected, atol=1e-4, rtol=0.01
    )
    assert torch.equal(residual_stream.add_rounded(x[:, :1], y[:, :1]), x[:, :1] + y[:, :1])
