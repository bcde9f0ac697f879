"""A module whose `fit` always starts afresh, and whose fitted state is saved without a pickle."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from functools import partial, wraps
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from lira_pl.adapters import plain_values
from lira_pl.adapters.dataclass_module import Arguments, DataclassModule
from lira_pl.adapters.settings import setting_fields
from lira_pl.errors import LiraError

Part = TypeVar("Part", bound=nn.Module)


class Fitted(DataclassModule):
    """Every attribute that is not a setting is state: a tensor, a child module or a plain value.

    A subclass's `fit` is wrapped in `afresh`, so each call first forgets the last one.
    """

    _names_before_fit: frozenset[str] | None = None  # None until it is first fitted or loaded.
    _is_inside_fit: bool = False
    _has_been_fitted: bool = False
    _bookkeeping: ClassVar[set[str]] = {
        *DataclassModule._bookkeeping,
        *("_names_before_fit", "_is_inside_fit", "_has_been_fitted"),
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (fit := getattr(cls, "fit", None)) and not hasattr(fit, "starts_afresh"):
            cls.fit = afresh(fit)  # type: ignore[attr-defined]

    @property
    def is_fitted(self) -> bool:
        return self._has_been_fitted

    def reset(self) -> None:
        """Forget what was fitted or loaded, and run the constructor again."""
        for name in self._attribute_names() - self._note_names_before_fit():
            self._forget(name)
        self.training, self._has_been_fitted = True, False
        self._construct(self._constructed_with)

    def state(self) -> dict[str, Any]:
        """The state under flat, dotted names. Each value is a tensor or is fit for JSON."""
        return plain_values.unpacked(self.state_dict())

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take on what `state` gave, once it was fitted."""
        self.load_state_dict(state)
        for name, module in self.named_modules():
            has_state = module is self or any(path.startswith(f"{name}.") for path in state)
            if has_state and isinstance(module, Fitted):
                module._has_been_fitted = True
        self._enter_evaluation_mode()

    def new_part(self, name: str) -> nn.Module | None:
        """A blank child to load into, for a class whose `fit` creates children."""
        return None

    @contextmanager
    def _fitting(self, *args: Any, **kwargs: Any) -> Iterator[Arguments]:
        """Surrounds the outermost call of `fit`, and yields the arguments to call it with."""
        if self._names_before_fit is not None:
            self.reset()
        self._note_names_before_fit()
        yield args, kwargs

    def _note_names_before_fit(self) -> frozenset[str]:
        if self._names_before_fit is None:
            self._names_before_fit = frozenset(self._attribute_names())
        return self._names_before_fit

    def _enter_evaluation_mode(self) -> None:
        """`eval()` would call `train`, which a user may have overridden to mean something else."""
        for module in self.modules():
            vars(module)["training"] = False

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        """The entry of plain values, even if it is empty, also marks the module as fitted."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._names_before_fit is None:
            return
        others = {*self._buffers, *self._parameters, *self._modules, *setting_fields(type(self))}
        values = {}
        for name in sorted(self._attribute_names() - others):
            try:
                values[name] = plain_values.to_json(getattr(self, name))
            except TypeError as error:
                if name not in self._names_before_fit:  # The constructor will make the others.
                    raise LiraError(
                        f"{type(self).__name__} cannot be saved, because of `{name}`: {error}. "
                        "Keep only tensors, torch modules and plain values on an adapter."
                    ) from error
        if self.is_fitted or values:
            destination[prefix + plain_values.ENTRY] = plain_values.packed(values)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        """torch copies into tensors that exist, so first make what `fit` would have created."""
        ours = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        state = plain_values.unpacked(ours)
        self._note_names_before_fit()
        if self.is_fitted and _shapes(self.state()) != _shapes(state):
            self.reset()  # It was fitted on a task of another size.
        self._make_children(state)
        own = {name: value for name, value in state.items() if "." not in name}
        for name in own.keys() - {*setting_fields(type(self)), *self._bookkeeping}:
            if not isinstance(own[name], Tensor):
                setattr(self, name, plain_values.from_json(own[name]))
            elif name not in self._parameters:
                setattr(self, name, own[name].clone())
        tensors = {prefix + name: x for name, x in state.items() if isinstance(x, Tensor)}
        super()._load_from_state_dict(tensors, prefix, *args)
        self._has_been_fitted = plain_values.ENTRY in ours
        if self.is_fitted:
            self._enter_evaluation_mode()

    def _make_children(self, state: Mapping[str, Any]) -> None:
        for name in dict.fromkeys(path.partition(".")[0] for path in state if "." in path):
            if name not in self._modules and (child := self.new_part(name)) is not None:
                setattr(self, name, child)


def afresh(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method start from a blank object, unless another such method has called it."""

    @wraps(fit)
    def wrapper(self: Fitted, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside_fit:
            return fit(self, *args, **kwargs)
        self._is_inside_fit = True
        try:
            with self._fitting(*args, **kwargs) as (own_args, own_kwargs):
                result = fit(self, *own_args, **own_kwargs)
                self._has_been_fitted = True
        finally:
            self._is_inside_fit = False
        return result

    wrapper.starts_afresh = True  # type: ignore[attr-defined]
    return wrapper


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in state.items()}


def learned() -> Any:
    """Declare a tensor or a plain value that `fit` sets."""
    return field(init=False, repr=False, compare=False)


def part(kind: Callable[[], Part]) -> Part:
    """Declare a child that is fitted along with its owner."""
    return field(init=False, repr=False, compare=False, default_factory=kind)


class Parts(Fitted, Generic[Part]):
    """Children of one kind whose names only `fit` knows, such as one for each feature set."""

    def __init__(self, kind: Callable[[], Part]):
        self._kind, self.names = kind, list[str]()

    def add(self, name: str) -> Part:
        """Create a blank child, and return it."""
        self._note_names_before_fit()
        child = self._kind()
        setattr(self, str(len(self.names)), child)  # By position, as a name may hold a dot.
        self.names.append(name)
        return child

    def new_part(self, name: str) -> Part:
        return self._kind()

    def items(self) -> list[tuple[str, Part]]:
        return [(name, getattr(self, str(at))) for at, name in enumerate(self.names)]

    def __getitem__(self, name: str) -> Part:
        return dict(self.items())[name]


def parts(kind: Callable[[], Part]) -> Parts[Part]:
    """Declare children of one kind, which `fit` adds by name."""
    return part(partial(Parts, kind))
