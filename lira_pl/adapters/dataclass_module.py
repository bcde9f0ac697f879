"""A torch module that is written as a dataclass, and whose settings never change."""

import inspect
from abc import ABCMeta
from copy import deepcopy
from dataclasses import FrozenInstanceError, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from lira_pl.adapters.settings import (
    checked_setting,
    extra_parameters,
    require_setting,
    setting_fields,
    takes,
)

Arguments = tuple[tuple, dict[str, Any]]


class _Constructing(ABCMeta):
    """Only a metaclass can tell when the outermost `__init__` has returned."""

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        module = cls.__new__(cls)
        module._construct((args, kwargs))
        return module


@dataclass(eq=False, repr=False)
class DataclassModule(nn.Module, metaclass=_Constructing):
    """Its settings are its dataclass fields, and the parameters of a hand-written `__init__`.

    A field is checked against its type, and cannot be assigned once the constructor has returned.
    Any tensor that is assigned becomes a buffer, so `.to()` and `state_dict()` include it.
    """

    # The attributes that torch, its tracers and this class keep for themselves.
    _bookkeeping: ClassVar[set[str]] = {
        *vars(nn.Module()),
        *("__dict__", "_compiled_call_impl", "_is_hf_initialized", "_constructed_with"),
    }

    if TYPE_CHECKING:  # A real annotation would make it a field.

        @property
        def _constructed_with(self) -> Arguments: ...

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        nn.Module.__init__(self)  # The `__init__` that @dataclass writes would never call it.
        return self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # torch keeps modules in sets, and a plain @dataclass would make them unhashable.
        cls.__hash__ = object.__hash__  # type: ignore[method-assign]

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that build an equal module."""
        settings = {name: getattr(self, name) for name in setting_fields(type(self))}
        if extra := extra_parameters(type(self)):
            args, kwargs = self._constructed_with
            given = inspect.signature(type(self).__init__).bind_partial(self, *args).arguments
            given |= kwargs
            settings |= {name: given.get(name, extra[name].default) for name in extra}
        return settings

    def _construct(self, arguments: Arguments) -> None:
        """Run the constructor, on copies of any networks, so that it can be run again later."""
        kind, (args, kwargs) = type(self), arguments
        keywords = {name: _own_copy(value) for name, value in kwargs.items()}
        # A hand-written `__init__` need not take the fields that it inherits, such as `epochs`.
        afterwards = {name: keywords.pop(name) for name in kwargs if not takes(kind, name)}
        for name in afterwards:
            require_setting(kind, name)
        vars(self).pop("_constructed_with", None)  # The fields can be assigned while it is absent.
        try:
            self.__init__(*map(_own_copy, args), **keywords)  # type: ignore[misc]
            for name, value in afterwards.items():
                setattr(self, name, value)
        finally:
            vars(self)["_constructed_with"] = arguments

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._bookkeeping:
            return object.__setattr__(self, name, value)
        if name in setting_fields(type(self)):
            if "_constructed_with" in vars(self):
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
        return {*vars(self), *self._buffers, *self._parameters, *self._modules} - self._bookkeeping

    def _forget(self, name: str) -> None:
        for store in (vars(self), self._buffers, self._parameters, self._modules):
            store.pop(name, None)


def _own_copy(argument: Any) -> Any:
    """Training changes a network in place, and the next fit must start from the given weights."""
    return deepcopy(argument) if isinstance(argument, nn.Module | nn.Parameter) else argument
