import sys
import threading

import pytest
import torch

from lira_pl.errors import LiraError
from lira_pl.hardware import choose_device, exact_float32
from tests.helpers import CPU, REPOSITORY, run

# Some of torch's switches cannot be put back to their first state, so they get their own process.
GUARD = """
import torch
from lira_pl.hardware import exact_float32

backends = torch.backends
SWITCHES = {
    "cpu": [backends.mkldnn.matmul, backends.mkldnn.conv],
    "cuda": [backends.cuda.matmul, backends.cudnn.conv],
}
x = torch.randn(256, 256)
exact = x @ x

def state():
    every = [backends, backends.cudnn, backends.cudnn.rnn, *sum(SWITCHES.values(), [])]
    return [switch.fp32_precision for switch in every]

def check():
    before = state()
    for kind, switches in SWITCHES.items():
        with exact_float32(torch.device(kind)):
            assert {switch.fp32_precision for switch in switches} <= {"none", "ieee"}, state()
            assert kind == "cuda" or torch.equal(x @ x, exact)
        assert state() == before

first = state()
for value in ("none", "ieee", "tf32", "bf16", "none"):
    backends.fp32_precision = value
    check()
assert state() == first
for value in ("high", "medium", "highest"):
    torch.set_float32_matmul_precision(value)
    check()
    with exact_float32(torch.device("cuda")):
        torch.get_float32_matmul_precision()  # Lightning asks this, and it can raise.
    assert torch.get_float32_matmul_precision() == value
backends.cudnn.allow_tf32 = True
check()
"""


def test_float32_is_exact_whatever_the_user_has_set():
    run(sys.executable, "-c", GUARD, cwd=REPOSITORY)


def test_the_guard_holds_until_the_last_thread_leaves(request):
    switch, inside, leave = torch.backends.mkldnn.matmul, threading.Event(), threading.Event()
    request.addfinalizer(lambda: setattr(switch, "fp32_precision", "none"))
    switch.fp32_precision = "bf16"

    def work():
        with exact_float32(CPU):
            inside.set()
            leave.wait(10)

    thread = threading.Thread(target=work)
    with exact_float32(CPU):
        thread.start()
        inside.wait(10)
    assert switch.fp32_precision == "ieee"
    leave.set()
    thread.join()
    assert switch.fp32_precision == "bf16"


@pytest.mark.parametrize(
    ("capability", "builds", "runs"),
    [
        ((6, 1), ["sm_75", "sm_80", "compute_120"], False),
        ((12, 0), ["sm_80", "sm_90"], False),
        ((8, 9), ["sm_80", "sm_90"], True),
        ((12, 1), ["sm_90a", "compute_90"], True),
        ((10, 3), ["sm_100"], True),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_only_a_gpu_that_torch_can_run_is_chosen(capability, builds, runs, monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert str(choose_device()) == ("cuda:1" if runs else "cpu")
    if not runs:
        with pytest.raises(LiraError, match="not built for the GTX 1080"):
            choose_device("cuda")
