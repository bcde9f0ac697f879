"""Exporting a classifier: trace it, write a draft, check the draft, and only then keep it."""

import copy
import json
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import torch
from PIL import Image
from torch import nn

from lira_pl.classifier.decisions.decide import DECISIONS
from lira_pl.classifier.export.check import (
    Agreement,
    check_export,
    expected_outputs,
    own_pictures,
    patterns,
    stage_outputs,
)
from lira_pl.classifier.export.graph import OUTPUTS, Head, StageHead, WholeClassifier
from lira_pl.classifier.export.onnx_file import check_export_path, require_room, serialised, to_onnx
from lira_pl.classifier.export.resizing import Resizer, Rule, shared_rule
from lira_pl.classifier.model import Model
from lira_pl.encoders.licences import licence_notice
from lira_pl.encoders.names import display_name
from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.errors import LiraError, printable
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.images.views import PADDING, View
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.listing import PathLike
from lira_pl.storage.atomic import replacing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


_CPU = torch.device("cpu")
_EXAMPLE_BATCH = 2  # An axis of length 1 would be fixed at that length.
_EXAMPLE_SIZE = 53, 41  # Where the size is free. No other axis has these lengths.


@dataclass(frozen=True)
class Exported:
    """What an exported model takes, and how well it agrees with its classifier."""

    resize: dict[str, Any]  # As in the file's metadata.
    agreement: Agreement
    promise: str


def export_model(
    model: Model,
    path: Path,
    *,
    backbone: str | None = None,
    cache: Path | None = None,
    any_size: bool = False,
    first_stage: bool = False,
    check_on: PathLike | Iterable[PathLike] = (),
    options: ReadOptions | None = None,
) -> Exported:
    """Write `model` as an ONNX file. Only an earlier export at `path` is replaced."""
    check_export_path(path)
    if not find_spec("onnxruntime"):  # It has no wheel for some machines.
        raise LiraError(
            "An export is checked in ONNX Runtime, which is not installed. Run `pip install "
            "onnxruntime`. If that finds none for this Python, export with an earlier Python."
        )
    given = [check_on] if isinstance(check_on, str | os.PathLike) else check_on
    paths = [Path(one).expanduser() for one in given]
    pictures = [*patterns(), *own_pictures(paths, model.origin.pixels, options)]
    model = _on_cpu(model)
    head = _stage_head(model) if first_stage else Head(model)
    extractor = model.extractor(backbone, cache, _CPU, "float32")
    encoders = extractor.plain_encoders(head.sets)
    weights = nn.ModuleList(encoders)
    require_room(sum(tensor.nbytes for tensor in (*weights.parameters(), *weights.buffers())))
    framing = model.origin.pixels.framing
    if isinstance(head, StageHead):
        expected = stage_outputs(head, extractor, pictures, framing)
        about = _stage_metadata(model, head, extractor.checkpoints(head.sets)[0].name)
    else:
        expected, about = expected_outputs(model, extractor, pictures), {}

    own = [encoder.preprocessing for encoder in encoders]
    rule = "none" if any_size else shared_rule(own, framing)
    size = None if rule == "none" else own[0].size
    resizers = [nn.Identity() if size else Resizer(one, framing) for one in own]
    graph = _traced(WholeClassifier(resizers, encoders, head).eval(), size, model)

    resize = _resize_metadata(rule, size, model.origin.pixels)
    metadata = _metadata(model, extractor.name, resize) | about
    with replacing(path) as draft:
        draft.write_bytes(serialised(graph, metadata))
        del graph  # The check loads the weights once more.
        by_user = _resizing_by_user(own[0], model.origin.pixels) if size else Image.Image.copy
        agreement = check_export(draft, model, pictures, expected, by_user)
    for notice in filter(None, map(licence_notice, extractor.checkpoints(head.sets))):
        log.warning("%s The exported file holds them.", printable(notice))
    return Exported(resize, agreement, metadata["promise"])


def _on_cpu(model: Model) -> Model:
    """A copy, so that the caller's classifier stays on its device."""
    parts = copy.deepcopy({n: getattr(model, n) for n in ("adapter", "novelty", "memory", "stage")})
    nn.ModuleList(filter(None, parts.values())).cpu()
    return replace(model, **parts, device=_CPU)


def _stage_head(model: Model) -> StageHead:
    if not model.stage:
        raise LiraError(
            "This classifier has no first stage. That takes a backbone of several encoders and a "
            "pile of a few hundred images, given to `lira label` or as --unlabelled, on which the "
            "cheapest encoder does well. Leave out --first-stage."
        )
    return StageHead(model.stage, model.acceptance.threshold)


def _traced(whole: WholeClassifier, size: tuple[int, int] | None, model: Model) -> onnx.ModelProto:
    width, height = size or _EXAMPLE_SIZE
    example = torch.zeros(_EXAMPLE_BATCH, height, width, 3, dtype=torch.uint8)
    free_axes = {axis: torch.export.Dim(name) for axis, name in enumerate("N" if size else "NHW")}
    try:
        with model.adapter.seeded(0):
            return to_onnx(whole, example, free_axes, OUTPUTS)
    except LiraError:
        raise
    except Exception as error:  # A user's adapter, and any library's tower, can raise anything.
        if model.adapter.is_built_in():
            remedy = "Make the classifier again with a preset --backbone, such as siglip2+dinov2."
        else:
            remedy = (
                "Write the adapter's `logits` in torch operations alone: no NumPy, no `if` or "
                "`item()` on a tensor's values, and `x.shape[0]` in place of `len(x)`."
            )
        raise LiraError(
            f"This {model.method} classifier cannot be turned into an ONNX model. {remedy}\n"
            f"torch says: {_first_line_of_cause(error)}"
        ) from error


def _first_line_of_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return printable(str(error).strip().partition("\n")[0] or type(error).__name__)


def _resizing_by_user(
    own: Preprocessing, rules: PixelRules
) -> Callable[[Image.Image], Image.Image]:
    picture = Picture("", Path(), rules)
    return partial(View().pixels, picture, size=own.size, native=own.resize_and_crop)


def _resize_metadata(rule: Rule, size: tuple[int, int] | None, rules: PixelRules) -> dict[str, Any]:
    width, height = size or (None, None)
    return {
        "mode": rule,
        "width": width,
        "height": height,
        "filter": "bicubic" if size else None,
        "fill": PADDING if rule == "pad" else None,
        "value_range": rules.value_range,
        "bands": rules.bands,
    }


def _stage_metadata(model: Model, head: StageHead, encoder: str) -> dict[str, str]:
    """A certificate was for all the accepted images, so it does not pass to a part of them."""
    promise = (
        "This is the first stage alone. It accepts only images that it would not send on to the "
        f"other encoders, and it would send on about {head.stage.sent_on:.0%} of the pile.\n"
        f"{replace(model.acceptance, certainty=None, remark='')}"
    )
    return {"promise": promise, "backbone": display_name(encoder), "novelty_threshold": "0.0"}


def _metadata(model: Model, backbone: str, resize: dict[str, Any]) -> dict[str, str]:
    return {
        "format_version": str(FORMAT_VERSION),
        "classes": json.dumps(model.classes),
        "decisions": json.dumps(DECISIONS),
        "resize": json.dumps(resize),
        "accept_threshold": json.dumps(model.acceptance.threshold),
        "novelty_threshold": json.dumps(model.novelty.threshold if model.novelty else None),
        "promise": model.promise,
        "method": model.method,
        "backbone": backbone,
    }
