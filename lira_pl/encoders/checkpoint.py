"""One pretrained model on disk, known by its content."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.errors import LiraError, listed

Stamps = dict[str, list[int]]  # Each file's size and times, which show that it has not changed.


@dataclass(frozen=True)
class Checkpoint:
    """All of this is plain data, so a later run gets it from a record without any slow import."""

    name: str  # As the user gave it; a folder is made absolute.
    library: Literal["open_clip", "timm"]
    arguments: dict[str, Any]  # With which that library builds the model.
    weights_file: str
    label: str  # Names its feature sets when it is joined to another model.
    transform: dict[str, Any]  # The fields of its `Preprocessing`.
    text_config: dict[str, Any] | None  # open_clip's settings of the text tower, if there is one.
    # Hashes of the weights, the architecture and the preprocessing. The same model has one for
    # each place that it can come from.
    own_fingerprint: str  # That of this place, which names cached features and results.
    fingerprints: list[str]  # All of them. New files record the first.
    stamps: Stamps

    @property
    def fingerprint(self) -> str:
        return self.fingerprints[0]

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.transform)

    def load(self) -> Any:
        """The library's own frozen model, on the CPU. Without all its weights this raises."""
        with self._building():
            if self.library == "timm":
                import timm

                source = {"source": "file", "file": self.weights_file, "custom_load": False}
                model = timm.create_model(
                    **self.arguments, pretrained=True, pretrained_cfg_overlay=source
                )
            else:
                import open_clip

                model = open_clip.create_model_from_pretrained(
                    **self.arguments, return_transform=False
                )
        return model.eval().requires_grad_(False)

    def skeleton(self) -> Any:
        """The library's model with shapes and no values, to read its design from."""
        if self.text_config and self.text_config.get("hf_model_name"):
            return self.load()  # transformers builds no tower without values.
        with self._building(), torch.device("meta"):
            if self.library == "timm":
                import timm

                return timm.create_model(**self.arguments)
            import open_clip

            design = {k: v for k, v in self.arguments.items() if not k.startswith("image_")}
            return open_clip.create_model(**design, load_weights=False, device="meta")

    def stores_directly(self, skeleton: nn.Module) -> bool:
        """Whether the file has this model's tensors under their own names, with no conversion."""
        if not self.weights_file.endswith(".safetensors"):
            return False
        with self._reading() as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        resampled = {"pos_embed"} if self.library == "timm" else set()
        return all(
            name in shapes and (shapes[name] == [*tensor.shape] or name in resampled)
            for name, tensor in skeleton.state_dict().items()
        )

    def tensors(self, prefix: str, directly: bool) -> dict[str, Tensor]:
        """The float32 tensors whose names start with `prefix`, under the rest of their names.

        Read directly, a matrix is only mapped into memory, so one that is not used costs nothing.
        """
        if not directly:
            return under(self.load().state_dict(), prefix)
        with self._reading() as file:
            found = {n: file.get_tensor(n) for n in file.keys() if n.startswith(prefix)}  # noqa: SIM118
        return {n: t.to(torch.float32, copy=t.ndim != 2) for n, t in under(found, prefix).items()}

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        with self._explaining(), safetensors.safe_open(self.weights_file, "pt") as file:
            yield file

    @contextmanager
    def _building(self) -> Iterator[None]:
        # The libraries warn that a skeleton has no weights, and draw from the global generator.
        logger = logging.getLogger(self.library)
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            with self._explaining(), torch.random.fork_rng([]), _SkipRandomInitialisation():
                yield
        finally:
            logger.setLevel(level)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise LiraError(f"{self.name} needs another package: {error}") from error
        except Exception as error:  # Each file format has its own exceptions.
            raise LiraError(
                f"Could not load the backbone {self.name}: {str(error)[:300]}\n"
                f"Check, or delete and get again: {listed(self.stamps)}"
            ) from error


def under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors of one part of a model, by their names inside that part."""
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}


def stamp(files: Iterable[Path]) -> Stamps:
    stats = {str(file): file.stat() for file in files}
    return {file: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for file, s in stats.items()}


class _SkipRandomInitialisation(TorchFunctionMode):
    """Drawing weights that the checkpoint then replaces is most of the time of loading."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, nn.init.kaiming_uniform_, torch.Tensor.uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})
