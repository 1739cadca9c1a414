"""Makes a function a workflow: one that takes its command's flags as keywords, from Python or as text."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tfface.core.errors import InputError
from tfface.core.options import Options
from tfface.workflows.keywords import REQUIRED, UsageError, find_keyword, function_keywords, option_keywords
from tfface.workflows.recipes import NETWORK_SHAPE, NETWORKS, Recipe, default_recipe, read_config


class Interface:
    """A workflow's keywords. `groups` has the prefix of each class whose fields it takes as `**options`."""

    def __init__(self, function: Callable[..., Any], groups: Mapping[type[Options], str]) -> None:
        self._own = list(function_keywords(function))
        options = [keyword for cls, prefix in groups.items() for keyword in option_keywords(cls, prefix)]
        self.keywords = {keyword.name: keyword for keyword in (*self._own, *options)}
        self._networks = {cls: prefix for cls, prefix in groups.items() if cls in NETWORKS}

    def _read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The values over those of the user's flagfiles. `config` is then a recipe's name, or absent."""
        values = {
            name: find_keyword(self.keywords, name).read(given[name]) for name in given if given[name] is not None
        }
        if "config" not in values:
            return values
        filed = read_config(values.pop("config"), next(iter(self._networks)), self.keywords)
        init = (filed | values).get("init")
        kept = {name: value for name, value in filed.items() if not (init and name in NETWORK_SHAPE)}
        return {"config": default_recipe(init)} | kept | values

    def defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every keyword's value, as far as it is known before the work starts."""
        values = self._read(given)
        for network, prefix in self._networks.items():
            recipe = Recipe(
                network, values.setdefault("config", default_recipe(values.get("init"))), values, prefix=prefix
            )
            values |= {prefix + name: value for name, value in recipe.values.items()}
        return {name: values.get(name, keyword.default) for name, keyword in self.keywords.items()}

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = self._read(given)
        if missing := [f"--{own.name}" for own in self._own if own.default is REQUIRED and not values.get(own.name)]:
            raise UsageError(f"missing {' and '.join(missing)}")
        for own in self._own:
            if own.kind in (int, float) and not values.get(own.name, 0) >= 0:
                raise InputError(f"--{own.name} must be at least 0; got {values[own.name]}")
        return values


def workflow[ResultT](
    *options: type[Options], **prefixed: type[Options]
) -> Callable[[Callable[..., ResultT]], Callable[..., ResultT]]:
    """The function gets each value in its declared type, such as a Path for a str. None stands for the default."""

    def decorate(function: Callable[..., ResultT]) -> Callable[..., ResultT]:
        interface = Interface(function, dict.fromkeys(options, "") | {cls: name for name, cls in prefixed.items()})
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*positional: Any, **given: Any) -> ResultT:
            given |= signature.bind_partial(*positional).arguments
            hooks = {
                name: given.pop(name) for name in signature.parameters.keys() - interface.keywords if name in given
            }
            return function(**interface.arguments(given), **hooks)

        call.interface = interface  # type: ignore[attr-defined]
        return call

    return decorate
