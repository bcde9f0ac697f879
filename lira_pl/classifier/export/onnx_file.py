"""From a torch module to an ONNX file that says nothing of the machine that it came from."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError, Message
from onnx_ir.passes.common import DeduplicateHashedInitializersPass
from torch import nn

from lira_pl import __version__
from lira_pl.classifier.export.operators import PortableOperators
from lira_pl.errors import LiraError
from lira_pl.storage.outputs import check_output_file

_PRODUCER = "lira-pl"
_OPSET = 20  # The first with a fused GELU. A later one would shut out older runtimes.
_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for all that is not a weight.
_NOTES = ("metadata_props", "doc_string")  # Where the exporter leaves stack traces and paths.


def check_export_path(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    check_output_file(path, ".onnx", is_ours=_is_export, inputs=inputs)


def _is_export(path: Path) -> bool:
    try:
        return onnx.load(path, "protobuf", load_external_data=False).producer_name == _PRODUCER
    except DecodeError:
        return False


def require_room(weight_bytes: int) -> None:
    if weight_bytes > _MOST_BYTES:
        raise LiraError(
            f"This classifier has {weight_bytes / 2**30:.1f} GB of weights, and one ONNX file "
            "holds at most 2 GB. Make it again with a smaller --backbone."
        )


def to_onnx(
    module: nn.Module, example: Any, free_axes: Any, outputs: Sequence[str]
) -> onnx.ModelProto:
    """`module` takes one argument. `free_axes` names each of its axes whose length may change."""
    # Traced here, since `torch.onnx.export` would silently fix an axis that it cannot free.
    # A trace that fails prints its whole graph, which would bury the reason.
    with torch.no_grad(), PortableOperators(), redirect_stderr(io.StringIO()):
        program = torch.export.export(module, (example,), dynamic_shapes=(free_axes,))
    exported = torch.onnx.export(
        program,
        dynamic_shapes=(free_axes,),
        output_names=outputs,
        opset_version=_OPSET,
        verbose=False,
    )
    assert exported
    # With an encoder adapter a tower runs twice, and the exporter would store it twice.
    DeduplicateHashedInitializersPass(size_limit=_MOST_BYTES)(exported.model)
    weights = (value.const_value for value in exported.model.graph.initializers.values())
    require_room(sum(tensor.nbytes for tensor in weights if tensor is not None))
    return exported.model_proto


def serialised(model: onnx.ModelProto, metadata: Mapping[str, str]) -> bytes:
    _clear_notes(model)
    model.producer_name, model.producer_version = _PRODUCER, __version__
    onnx.helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _clear_notes(message: Message) -> None:
    for field in message.DESCRIPTOR.fields:
        if field.name in _NOTES:
            message.ClearField(field.name)
        elif field.message_type:
            value = getattr(message, field.name)
            if not isinstance(value, Message):
                for item in value:
                    _clear_notes(item)
            elif message.HasField(field.name):
                _clear_notes(value)
