"""The keywords of a workflow, which are also its command's flags. A signature or an option declares each, once."""

import dataclasses
import difflib
import inspect
import os
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from absl import flags

from tfface.core.errors import InputError
from tfface.core.options import Options

Paths = Sequence[Path]
REQUIRED = inspect.Parameter.empty

_FORMS = {bool: "true or false", int: "a whole number", float: "a number", Path: "a path", Paths: "paths"}


class UsageError(InputError):
    """Keywords or flags are missing, or do not exist."""


@dataclass(frozen=True)
class Keyword:
    name: str
    #: bool, int, float, str, Path, Paths, or a tuple of numbers or text.
    kind: Any
    default: Any
    help: str
    choices: tuple[str, ...] = ()

    def read(self, value: Any) -> Any:
        """Takes a Python value, or a flag's text."""
        if self.kind in (Path, Paths) and "" in map(str, value if isinstance(value, list) else [value]):
            raise InputError(f"--{self.name} is empty")
        try:
            if self.choices:
                return flags.EnumParser(self.choices, case_sensitive=False).parse(str(value))
            return _convert(self.kind, value)
        except (ValueError, TypeError) as error:
            form = f"one of {', '.join(self.choices)}" if self.choices else _FORMS.get(self.kind, "numbers, as in 2,5")
            raise InputError(f"--{self.name}={str(value)[:80]}: expected {form}") from error


def _convert(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind):
        if isinstance(value, str) and kind != Paths:
            value = flags.ListParser().parse(value)
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return tuple(_convert(typing.get_args(kind)[0], item) for item in items)
    if kind is Path:
        # A shell leaves the ~ in --flag=~/path as it is.
        return Path(os.path.expanduser(value))
    return flags.BooleanParser().parse(str(value)) if kind is bool else kind(str(value))


def find_keyword(keywords: Mapping[str, Keyword], name: str) -> Keyword:
    if name not in keywords:
        close = difflib.get_close_matches(name, keywords, 1)
        raise InputError(
            f"unknown flag --{name}; {f'did you mean --{close[0]}?' if close else '--help lists the flags'}"
        )
    return keywords[name]


def option_keywords(cls: type[Options], prefix: str = "") -> Iterator[Keyword]:
    for field in dataclasses.fields(cls):
        yield Keyword(prefix + field.name, field.type, field.default, field.metadata["help"], field.metadata["choices"])


def function_keywords(function: Callable[..., Any]) -> Iterator[Keyword]:
    """The docstring's Args section gives their help. A parameter that takes a function is for Python alone."""
    described = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(function) or "", re.MULTILINE))
    for name, parameter in inspect.signature(function).parameters.items():
        kind, choices = getattr(parameter.annotation, "__value__", parameter.annotation), ()
        if parameter.default is None:
            kind = typing.get_args(kind)[0]
        if typing.get_origin(kind) is Literal:
            kind, choices = str, typing.get_args(kind)
        if parameter.kind is not parameter.VAR_KEYWORD and typing.get_origin(kind) is not Callable:
            yield Keyword(name, kind, parameter.default, " ".join(described.get(name, "").split()), choices)
