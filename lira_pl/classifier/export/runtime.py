"""Running an ONNX file in a process of its own, for which this file is also the script.

ONNX Runtime reports its use to its maker unless a variable is set before it is imported, and a
library must not change its caller's environment.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

Arrays = Mapping[str, np.ndarray]


class OnnxRuntimeError(Exception):
    """The message is ONNX Runtime's own."""


def run_onnx(model: Path, feeds: Sequence[Arrays]) -> list[Arrays]:
    """The outputs by name, for each set of inputs."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.npz") for number in range(len(feeds))]
        for file, feed in zip(files, feeds, strict=True):
            np.savez(file, allow_pickle=False, **feed)
        done = subprocess.run(
            [sys.executable, "-P", __file__, model, *files],
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise OnnxRuntimeError(last_line or f"it ended with the status {done.returncode}")
        return [_read(file) for file in files]


def _read(file: Path | str) -> Arrays:
    with np.load(file) as arrays:
        return dict(arrays)


def _replace_inputs_by_outputs(model: str, *files: str) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    for file in files:
        np.savez(file, **dict(zip(names, session.run(names, _read(file)), strict=True)))


if __name__ == "__main__":
    _replace_inputs_by_outputs(*sys.argv[1:])
