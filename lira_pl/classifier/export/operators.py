"""Stand-ins, during a trace, for the torch operators whose usual ONNX form is wrong."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _join(join: Callable[..., Tensor], tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
    """torch joins float32 with float64, ONNX does not, and the exporter overlooks it."""
    widest = reduce(torch.promote_types, (x.dtype for x in tensors))
    return join([x if x.dtype == widest else x.to(widest) for x in tensors], *args, **kwargs)


def _index_add(
    scatter: Callable[..., Tensor],
    sums: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    alpha: float = 1,
) -> Tensor:
    """It would become ScatterND, in which ONNX Runtime's threads lose each other's sums."""
    shape = [-1 if axis == dim % source.ndim else 1 for axis in range(source.ndim)]
    return scatter(sums, dim, index.long().view(shape).expand_as(source), alpha * source)


_STAND_INS: dict[Any, Callable[..., Tensor]] = {
    torch.cat: partial(_join, torch.cat),
    torch.stack: partial(_join, torch.stack),
    torch.index_add: partial(_index_add, Tensor.scatter_add),
    Tensor.index_add: partial(_index_add, Tensor.scatter_add),
    Tensor.index_add_: partial(_index_add, Tensor.scatter_add_),
}


class PortableOperators(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _STAND_INS.get(func, func)(*args, **(kwargs or {}))
