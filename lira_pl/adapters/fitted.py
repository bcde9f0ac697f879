"""A torch module with frozen settings, whose fitted state is saved without a pickle."""

import json
from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import FrozenInstanceError, dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from lira_pl.adapters.settings import checked_setting, setting_fields
from lira_pl.errors import LiraError

_PLAIN = "_plain_values"  # The entry of a `state_dict` that holds the plain values, as JSON bytes.
_NOT_STATE = {*vars(nn.Module()), "__dict__", "_life", "_compiled_call_impl", "_is_hf_initialized"}


@dataclass
class _Life:
    """How an object was built, and how far it has come."""

    arguments: tuple[tuple, dict[str, Any]] | None = None  # None while it is being built.
    blank: frozenset[str] | None = None  # Its attributes before it was fitted. None until then.
    fitting: bool = False
    fitted: bool = False


class _Sealing(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        built = super().__call__(*args, **kwargs)
        built._life.arguments = args, kwargs
        return built


@dataclass(eq=False, repr=False)
class Fitted(nn.Module, metaclass=_Sealing):
    """The dataclass fields that the constructor takes are settings: checked, and then frozen.

    Every other attribute is state. A tensor becomes a buffer, a module becomes a child, and a
    plain value is kept as JSON. Each call of a subclass's `fit` first forgets the last one.
    """

    if TYPE_CHECKING:  # A real annotation would make it a field.

        @property
        def _life(self) -> _Life: ...

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        nn.Module.__init__(self)  # The `__init__` that @dataclass writes would never call it.
        vars(self)["_life"] = _Life()
        return self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # torch keeps modules in sets, and a plain @dataclass would make them unhashable.
        cls.__hash__ = object.__hash__  # type: ignore[method-assign]
        if (fit := getattr(cls, "fit", None)) and not hasattr(fit, "starts_afresh"):
            cls.fit = afresh(fit)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in setting_fields(type(self)):
            if self._life.arguments is not None:
                raise FrozenInstanceError(
                    f"{name} is a setting of {type(self).__name__}, and settings never change. "
                    "Build another one, or keep what `fit` learns under another name."
                )
            value = checked_setting(type(self), name, value)
        if name not in _NOT_STATE:
            self._forget(name)
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            self._buffers[name] = value
        elif isinstance(value, nn.Parameter):
            self._parameters[name] = value
        elif isinstance(value, nn.Module):
            self._modules[name] = value
        else:
            return object.__setattr__(self, name, value)
        if hasattr(type(self), name):  # A default on the class would hide what torch holds.
            object.__setattr__(self, name, value)
        return None

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)
        vars(self).update({name: t for name, t in self._buffers.items() if name in vars(self)})
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in setting_fields(type(self))}

    @property
    def is_fitted(self) -> bool:
        return self._life.fitted

    def reset(self) -> None:
        """Forget what was fitted or loaded, and run the constructor again."""
        life = self._life
        if life.blank is not None:
            for name in self._names() - life.blank:
                self._forget(name)
        self.training = True
        args, kwargs = life.arguments or ((), {})
        life.arguments, life.fitted = None, False
        try:
            self.__init__(*args, **kwargs)  # type: ignore[misc]
        finally:
            life.arguments = args, kwargs

    def state(self) -> dict[str, Any]:
        """The state under flat, dotted names. Each value is a tensor or is fit for JSON."""
        state: dict[str, Any] = {}
        for path, value in self.state_dict().items():
            state |= _unpacked(path, value)
        return state

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take on what `state` gave. Override this to rename the entries of an older file."""
        self.load_state_dict(state)

    def new_part(self, name: str) -> nn.Module | None:
        """A blank child to load into, for a class whose `fit` creates children."""
        return None

    @contextmanager
    def _fitting(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        """Surrounds the outermost call of `fit`, and gets its arguments."""
        self._begin(rebuild=self._life.blank is not None)
        yield

    def _begin(self, rebuild: bool) -> None:
        if self._life.blank is None:
            self._life.blank = frozenset(self._names())
        if rebuild:
            self.reset()

    def _names(self) -> set[str]:
        return {*vars(self), *self._buffers, *self._parameters, *self._modules} - _NOT_STATE

    def _forget(self, name: str) -> None:
        for store in (vars(self), self._buffers, self._parameters, self._modules):
            store.pop(name, None)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        held = {*self._buffers, *self._parameters, *self._modules, *self.settings}
        plain = {}
        for name in sorted(self._names() - held):
            try:
                plain[name] = json.loads(json.dumps(getattr(self, name)))
            except TypeError as error:
                if self._life.blank is not None and name not in self._life.blank:
                    raise LiraError(
                        f"{type(self).__name__} cannot be saved, because of `{name}`: {error}. "
                        "Keep only tensors, torch modules and plain values on an adapter."
                    ) from error
        if self.is_fitted or (plain and self._life.blank is not None):
            text = bytearray(json.dumps(plain).encode())
            destination[prefix + _PLAIN] = torch.frombuffer(text, dtype=torch.uint8).clone()

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        """torch copies into tensors that exist, so first make room for what `fit` would create."""
        given: dict[str, Any] = {}
        paths = [path for path in state_dict if path.startswith(prefix)]
        for path in paths:
            given |= _unpacked(path.removeprefix(prefix), state_dict[path])
        own = {name: value for name, value in given.items() if "." not in name}
        was_fitted = prefix + _PLAIN in state_dict or not own.keys() <= self._names()
        self._begin(rebuild=self.is_fitted and _shapes(self.state()) != _shapes(given))
        self._make_children(given)
        for name, value in own.items():
            if name in self.settings or name in _NOT_STATE:
                continue
            if not isinstance(value, Tensor):
                setattr(self, name, value)
            elif name not in self._parameters:
                setattr(self, name, value.clone())
        packed = {prefix + name for name in (_PLAIN, *own) if not torch.is_tensor(own.get(name))}
        tensors = {path: state_dict[path] for path in paths if path not in packed}
        super()._load_from_state_dict(tensors, prefix, *args)
        self._life.fitted = was_fitted or (bool(given) and not any(_PLAIN in p for p in paths))
        if self._life.fitted:
            self._evaluating()

    def _make_children(self, state: Mapping[str, Any]) -> None:
        for name in dict.fromkeys(path.partition(".")[0] for path in state if "." in path):
            if name not in self._modules and (child := self.new_part(name)) is not None:
                setattr(self, name, child)

    def _evaluating(self) -> None:
        for module in self.modules():
            vars(module)["training"] = False


def afresh(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method start from a blank object, unless another such method has called it."""

    @wraps(fit)
    def wrapper(self: Fitted, *args: Any, **kwargs: Any) -> Any:
        life = self._life
        if life.fitting:
            return fit(self, *args, **kwargs)
        life.fitting = True
        try:
            with self._fitting(*args, **kwargs):
                result = fit(self, *args, **kwargs)
                life.fitted = True
        finally:
            life.fitting = False
        return result

    wrapper.starts_afresh = True  # type: ignore[attr-defined]
    return wrapper


def _unpacked(path: str, value: Any) -> dict[str, Any]:
    if not path.endswith(_PLAIN):
        return {path: value}
    plain = json.loads(value.cpu().numpy().tobytes())
    return {path.removesuffix(_PLAIN) + name: item for name, item in plain.items()}


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in state.items()}


Part = TypeVar("Part", bound=nn.Module)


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
        self._begin(rebuild=False)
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
    return part(partial(Parts, kind))
