"""A torch module that is written as a dataclass, fitted afresh, and saved without a pickle."""

import inspect
from abc import ABCMeta
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import FrozenInstanceError, dataclass, field
from functools import partial, wraps
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from lira_pl.adapters import plain_values
from lira_pl.adapters.settings import (
    checked_setting,
    extra_parameters,
    require_setting,
    setting_fields,
    takes,
)
from lira_pl.errors import LiraError

Part = TypeVar("Part", bound=nn.Module)

# The attributes that torch, its tracers and `Fitted` keep for themselves.
_BOOKKEEPING = {
    *vars(nn.Module()),
    *("__dict__", "_compiled_call_impl", "_is_hf_initialized"),
    *("_constructed_with", "_constructed_names", "_is_blank", "_is_inside_fit", "is_fitted"),
    *("_towers", "_is_stale"),  # Of a `TowerAdapter`.
}


class _Constructing(ABCMeta):
    """Only a metaclass can tell when the outermost `__init__` has returned."""

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        module = cls.__new__(cls)
        nn.Module.__init__(module)  # The `__init__` that @dataclass writes would never call it.
        module._constructed_with = args, kwargs
        module.reset()
        return module


@dataclass(eq=False, repr=False)
class Fitted(nn.Module, metaclass=_Constructing):
    """Its settings are its dataclass fields, and the parameters of a hand-written `__init__`.

    A field is checked against its type, and cannot be assigned once the constructor has returned.
    Every other attribute is state: a tensor, which becomes a buffer, a child module or a plain
    value. A subclass's `fit` is wrapped in `afresh`, so each call first forgets the last one.
    """

    is_fitted = False
    _is_blank = True  # Nothing was fitted or loaded since the constructor ran, so no reset is due.
    _is_inside_fit = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # torch keeps modules in sets, and a plain @dataclass would make them unhashable.
        cls.__hash__ = object.__hash__  # type: ignore[method-assign]
        if (fit := getattr(cls, "fit", None)) and not hasattr(fit, "starts_afresh"):
            cls.fit = afresh(fit)  # type: ignore[attr-defined]

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that build an equal module."""
        settings = {name: getattr(self, name) for name in setting_fields(type(self))}
        if extra := extra_parameters(type(self)):
            args, kwargs = vars(self)["_constructed_with"]
            given = inspect.signature(type(self).__init__).bind_partial(self, *args).arguments
            given |= kwargs
            settings |= {name: given.get(name, extra[name].default) for name in extra}
        return settings

    def reset(self) -> None:
        """Forget every attribute, and run the constructor again, on copies of given networks."""
        for name in self._attribute_names():
            self._forget(name)
        vars(self).update(training=True, is_fitted=False, _is_blank=True, _constructed_names=None)
        args, kwargs = vars(self)["_constructed_with"]
        keywords = {name: _own_copy(value) for name, value in kwargs.items()}
        # A hand-written `__init__` need not take the fields that it inherits, such as `epochs`.
        afterwards = {name: keywords.pop(name) for name in kwargs if not takes(type(self), name)}
        for name in afterwards:
            require_setting(type(self), name)
        self.__init__(*map(_own_copy, args), **keywords)  # type: ignore[misc]
        for name, value in afterwards.items():
            setattr(self, name, value)
        self._constructed_names = self._attribute_names()  # None while the constructor runs.

    def state(self) -> dict[str, Any]:
        """The state under flat, dotted names. Each value is a tensor or is fit for JSON."""
        return plain_values.unpacked(self.state_dict())

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take on what `state` gave, once it was fitted."""
        self.load_state_dict(state)
        for name, module in self.named_modules():
            has_state = module is self or any(path.startswith(f"{name}.") for path in state)
            if has_state and isinstance(module, Fitted):
                module.is_fitted = True
        self._enter_evaluation_mode()

    def new_part(self, name: str) -> nn.Module | None:
        """A blank child to load into, for a class whose `fit` creates children."""
        return None

    def _fit_afresh(self, fit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_blank:
            self.reset()
        return fit(self, *args, **kwargs)

    def _enter_evaluation_mode(self) -> None:
        """`eval()` would call `train`, which a user may have overridden to mean something else."""
        for module in self.modules():
            vars(module)["training"] = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BOOKKEEPING:
            return object.__setattr__(self, name, value)
        if name in setting_fields(type(self)):
            if self._constructed_names is not None:
                raise FrozenInstanceError(
                    f"{name} is a setting of {type(self).__name__}, and settings never change. "
                    "Build another one, or keep what `fit` learns under another name."
                )
            value = checked_setting(type(self), name, value)
        self._forget(name)
        if isinstance(value, nn.Parameter):
            self._parameters[name] = value
        elif isinstance(value, Tensor):
            self._buffers[name] = value
        elif isinstance(value, nn.Module):
            self._modules[name] = value
        # A default on the class would hide what torch holds, so the instance keeps that too.
        if not isinstance(value, Tensor | nn.Module) or hasattr(type(self), name):
            object.__setattr__(self, name, value)
        return None

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """`.to()` replaces the buffers, so the instance must follow for those that it keeps too."""
        super()._apply(*args, **kwargs)
        vars(self).update({name: t for name, t in self._buffers.items() if name in vars(self)})
        return self

    def _attribute_names(self) -> set[str]:
        return {*vars(self), *self._buffers, *self._parameters, *self._modules} - _BOOKKEEPING

    def _forget(self, name: str) -> None:
        for store in (vars(self), self._buffers, self._parameters, self._modules):
            store.pop(name, None)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        """The entry of plain values, even if it is empty, also marks the module as fitted."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not self.is_fitted:
            return
        others = {*self._buffers, *self._parameters, *self._modules, *setting_fields(type(self))}
        values = {}
        for name in sorted(self._attribute_names() - others):
            try:
                values[name] = plain_values.to_json(getattr(self, name))
            except TypeError as error:
                if name not in self._constructed_names:  # The constructor will make the others.
                    raise LiraError(
                        f"{type(self).__name__} cannot be saved, because of `{name}`: {error}. "
                        "Keep only tensors, torch modules and plain values on an adapter."
                    ) from error
        destination[prefix + plain_values.ENTRY] = plain_values.packed(values)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        """torch copies into tensors that exist, so first make what `fit` would have created."""
        ours = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        state = plain_values.unpacked(ours)
        if self.is_fitted and _shapes(self.state()) != _shapes(state):
            self.reset()  # It was fitted on a task of another size.
        if not self.is_fitted:
            self._make_children(state)
        own = {name: value for name, value in state.items() if "." not in name}
        for name in own.keys() - {*setting_fields(type(self)), *_BOOKKEEPING}:
            if not isinstance(own[name], Tensor):
                setattr(self, name, plain_values.from_json(own[name]))
            elif name not in self._parameters:
                setattr(self, name, own[name].clone())
        tensors = {prefix + name: x for name, x in state.items() if isinstance(x, Tensor)}
        super()._load_from_state_dict(tensors, prefix, *args)
        self.is_fitted, self._is_blank = plain_values.ENTRY in ours, False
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
            result = self._fit_afresh(fit, *args, **kwargs)
        finally:
            self._is_inside_fit = self._is_blank = False
        self.is_fitted = True
        return result

    wrapper.starts_afresh = True  # type: ignore[attr-defined]
    return wrapper


def _own_copy(argument: Any) -> Any:
    """Training changes a network in place, and the next fit must start from the given weights."""
    return deepcopy(argument) if isinstance(argument, nn.Module | nn.Parameter) else argument


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.shape for name, value in state.items() if isinstance(value, Tensor)}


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
        child, self.is_fitted = self._kind(), True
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
