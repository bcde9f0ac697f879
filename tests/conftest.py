import json
import os
import signal

import open_clip
import pytest
import safetensors.torch
import torch

from lira_pl.cli import main
from tests.helpers import write_bank, write_shapes


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """No test logs in to W&B or touches the user's caches, apart from downloaded weights."""
    home = tmp_path_factory.mktemp("home")
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
    for name in ("API_KEY", "IDENTITY_TOKEN_FILE", "PROJECT", "ENTITY"):
        os.environ.pop(f"WANDB_{name}", None)
    os.environ.update(
        WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1"
    )
    for name in (
        "XDG_CACHE_HOME",
        "WANDB_DATA_DIR",
        "WANDB_CACHE_DIR",
        "WANDB_CONFIG_DIR",
        "NETRC",
    ):
        os.environ[name] = str(home / name.lower())
    # A shell's background job ignores Ctrl-C, and the tests that press it would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture
def _two_threads():
    """As users have. Some of torch's kernels take another path then."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _tiny_backbone(folder, vision, seed, quick_gelu=True):
    text = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2}
    config = {"embed_dim": 32, "vision_cfg": vision, "text_cfg": text, "quick_gelu": quick_gelu}
    torch.manual_seed(seed)
    state = open_clip.CLIP(**config).state_dict()
    for name, values in state.items():  # Untrained norms and biases would hide mistakes.
        if values.ndim == 1:
            values += 0.3 * torch.rand(values.shape) - 0.15 * name.endswith("bias")
    safetensors.torch.save_file(state, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


VIT = {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8}


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return _tiny_backbone(tmp_path_factory.mktemp("vit"), VIT, 0)


@pytest.fixture(scope="session")
def gelu_vit(tmp_path_factory):
    return _tiny_backbone(tmp_path_factory.mktemp("gelu"), VIT, 1, quick_gelu=False)


@pytest.fixture(scope="session")
def unusual_vit(tmp_path_factory):
    return _tiny_backbone(tmp_path_factory.mktemp("unusual"), VIT | {"ls_init_value": 0.5}, 2)


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    vision = {"image_size": 96, "layers": [1, 1, 2, 1], "width": 32, "patch_size": None}
    return _tiny_backbone(tmp_path_factory.mktemp("resnet"), vision, 3)


@pytest.fixture
def shapes(tmp_path):
    return write_shapes(tmp_path / "shapes")


@pytest.fixture
def bank(tmp_path):
    return write_bank(tmp_path / "toy.npz")


@pytest.fixture
def lira(capsys):
    """Run a command, check its exit status, and return all that it printed."""

    def run(command, *arguments, status=0):
        capsys.readouterr()
        words = [*command.split(), *map(str, arguments)]
        if words[0] in ("eval", "train", "overlap", "train-encoder") and "--wandb" not in words:
            words += ["--wandb", "disabled"]
        try:
            code = main(words)
        except SystemExit as stop:
            code = stop.code
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return printed

    return run


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the figures is most of the time of a small run."""
    monkeypatch.setattr("lira_pl.callbacks.result_files.write_report", lambda *_, **__: None)
