"""The training loop of the baselines whose gradients are known in closed form."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

Batch = TypeVar("Batch")
Schedule = Callable[[int, int], float]  # The rate, from the epoch and the step within it.

_WARM_UP_RATE = 1e-5  # CLAP's.
_NEGLIGIBLE = 1e-20  # Denormal numbers would make the next product many times slower.


def train(
    optimizer: torch.optim.Optimizer,
    gradients: Callable[[Batch, int], Sequence[Tensor]],  # Of a batch and the epoch.
    batches: Callable[[], Iterable[Batch]],  # Of one epoch.
    epochs: int,
    schedule: Schedule,
    after_epoch: Callable[[int], None] = lambda epoch: None,
) -> None:
    """Take a step on each batch. Closed-form gradients are much faster than autograd."""
    (group,) = optimizer.param_groups
    for epoch in range(epochs):
        for step, batch in enumerate(batches()):
            group["lr"] = schedule(epoch, step)
            for parameter, gradient in zip(group["params"], gradients(batch, epoch), strict=True):
                parameter.grad = gradient
            optimizer.step()
        after_epoch(epoch)
    optimizer.zero_grad()


def sgd(parameters: Iterable[Tensor], momentum: float = 0.9, rate: float = 0.0) -> torch.optim.SGD:
    return torch.optim.SGD(parameters, rate, momentum, fused=True)


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def warm_cosine(rate: float, epochs: int) -> Schedule:
    """CLAP's schedule: one epoch of warm-up, then a cosine that is constant within an epoch."""
    return lambda epoch, step: rate * cosine((epoch - 1) / epochs) if epoch else _WARM_UP_RATE


def warm_cosine_scheduler(optimizer: torch.optim.Optimizer, rate: float, epochs: int) -> LambdaLR:
    """For an optimizer that was given this rate."""
    schedule = warm_cosine(rate, epochs)
    return LambdaLR(optimizer, lambda epoch: schedule(epoch, 0) / rate)


def logit_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """The gradient of the mean cross-entropy with respect to rows × C logits."""
    gradient = logits.softmax(1)
    gradient.scatter_add_(1, labels[:, None], gradient.new_full((len(labels), 1), -1))
    return torch.nn.functional.hardshrink(gradient, _NEGLIGIBLE).div_(len(labels))
