"""A command's flags: absl's, with recipes, one FlagValues a command, and errors that exit 2."""

import dataclasses
import difflib
import textwrap
import typing
from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from tfface.core.errors import InputError
from tfface.core.options import Options

OptionsT = TypeVar("OptionsT", bound=Options)

_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple[float, ...]: flags.DEFINE_list,
}


class Flags:
    """Declare flags, `parse`, then read each as an attribute."""

    def __init__(self, usage: str, summary: str) -> None:
        self._values = flags.FlagValues()
        self._usage = usage
        self._summary = summary
        self._declared: list[str] = []
        self._paths: set[str] = set()
        self._required: list[str] = []

    def _declare(self, definer: Any, name: str, default: Any, description: str, **extra: Any) -> None:
        definer(name, default, help=description, flag_values=self._values, module_name=__name__, **extra)
        self._declared.append(name)

    def path(self, name: str, description: str, *, required: bool = False, repeats: bool = False) -> None:
        """Reads as a Path or None; if it `repeats`, as a list of paths."""
        definer = flags.DEFINE_multi_string if repeats else flags.DEFINE_string
        self._declare(definer, name, [] if repeats else None, description + " May be repeated." * repeats)
        self._paths.add(name)
        if required:
            self._required.append(name)

    def value(self, name: str, default: bool | int | float | str, description: str) -> None:
        limits = {"lower_bound": 0} if type(default) in (int, float) else {}
        self._declare(_DEFINERS[type(default)], name, default, description, **limits)

    def choice(self, name: str, choices: Sequence[str], default: str | None, description: str) -> None:
        description = f"{description} One of {', '.join(choices)}."
        self._declare(flags.DEFINE_enum, name, default, description, enum_values=choices, case_sensitive=False)

    def options(self, cls: type[Options], prefix: str = "") -> None:
        """Declares a flag for each field of a dataclass."""
        types = typing.get_type_hints(cls)
        for field in dataclasses.fields(cls):
            name, default, description = prefix + field.name, field.default, field.metadata["help"]
            if field.metadata["choices"]:
                self.choice(name, field.metadata["choices"], str(default), description)
            else:
                shown = [str(item) for item in default] if isinstance(default, tuple) else default
                self._declare(_DEFINERS[types[field.name]], name, shown, description)

    def reset(self, cls: type[Options]) -> None:
        """Undoes what recipes have done to these options."""
        for field in dataclasses.fields(cls):
            self._values[field.name].unparse()

    def read(self, cls: type[OptionsT], prefix: str = "") -> OptionsT:
        values = {field.name: self._values[prefix + field.name].value for field in dataclasses.fields(cls)}
        for name, value in values.items():
            if isinstance(value, list):
                try:
                    values[name] = tuple(map(float, value))
                except ValueError as error:
                    raise InputError(f"--{prefix}{name} takes numbers; got {','.join(value)}") from error
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"{prefix.replace('_', ': ')}{error}") from error

    def __getattr__(self, name: str) -> Any:
        value = self._values[name].value
        if name not in self._paths or value is None:
            return value
        if "" in (value if isinstance(value, list) else [value]):
            raise InputError(f"--{name} is empty")
        # A shell leaves the ~ in --flag=~/path as it is.
        return [Path(expanduser(item)) for item in value] if isinstance(value, list) else Path(expanduser(value))

    def apply(self, arguments: Sequence[str], source: str = "") -> list[str]:
        """Sets flags over earlier ones, and returns the other words. `source` opens any error message."""
        earlier = {name: list(value) for name in self._paths if isinstance(value := self._values[name].value, list)}
        for name in earlier:
            self._values[name].unparse()
        try:
            words = self._values(["tfface", *arguments])[1:]
        except flags.UnrecognizedFlagError as error:
            close = difflib.get_close_matches(error.flagname, self._declared, 1)
            hint = f"did you mean --{close[0]}?" if close else "--help lists the flags"
            raise InputError(f"{source}unknown flag --{error.flagname}; {hint}") from error
        except flags.Error as error:
            raise InputError(f"{source}{error}") from error
        # absl would append to a repeated flag; here a later source replaces it, like any other flag.
        for name, value in earlier.items():
            if not self._values[name].present:
                self._values[name].value = value
        return words

    def parse(self, arguments: Sequence[str], positional: int = 0) -> list[str]:
        """Applies the command line last, or prints the help and exits."""
        if {"--help", "-h"} & set(arguments):
            print(self._help())
            raise SystemExit(0)
        words = self.apply(arguments)
        if len(words) != positional:
            got = f"got {' '.join(words)}" if words else "got none"
            raise InputError(f"expected {positional or 'no'} arguments besides flags; {got}\nUsage: {self._usage}")
        if missing := [f"--{name}" for name in self._required if not getattr(self, name)]:
            raise InputError(f"missing {' and '.join(missing)}\nUsage: {self._usage}")
        return words

    def _help(self) -> str:
        lines = [f"Usage: {self._usage}", "", textwrap.fill(self._summary, 100), ""]
        for name in self._declared:
            flag = self._values[name]
            value = ",".join(flag.value) if isinstance(flag.value, list) else flag.value
            text = flag.help.partition(">: ")[2] or flag.help.partition(";\n")[0]
            text += "" if value in (None, "") else f" [{value}]"
            label = f"--[no]{name}" if flag.boolean else f"--{name}"
            lines.append(textwrap.fill(text, 110, initial_indent=f"  {label:<34} ", subsequent_indent=" " * 37))
        return "\n".join(lines)
