"""Turns a workflow's keywords into absl flags, and into its help."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from tfface.core.errors import InputError
from tfface.workflows.keywords import REQUIRED, Keyword, Paths, find_keyword

_DEFINERS: dict[Any, Any] = {bool: flags.DEFINE_boolean, Paths: flags.DEFINE_multi_string}


def parse(keywords: Mapping[str, Keyword], arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the flags that were given, and the other words."""
    values = flags.FlagValues()
    for name, keyword in keywords.items():
        _DEFINERS.get(keyword.kind, flags.DEFINE_string)(name, None, "", flag_values=values, module_name=__name__)
    try:
        words = values(["tfface", *arguments])[1:]
    except flags.Error as error:
        if isinstance(error, flags.UnrecognizedFlagError):
            find_keyword(keywords, error.flagname)
        raise InputError(str(error)) from error
    return {name: values[name].value for name in keywords if values[name].present}, words


def describe(workflow: Any, keywords: Mapping[str, Keyword], given: Mapping[str, Any]) -> str:
    """What the command does, and each flag with the value that the recipe gives it."""
    lines = [textwrap.fill((inspect.getdoc(workflow) or "").partition("Args:")[0].replace("\n\n", " "), 100), ""]
    values = workflow.interface.defaults(given)
    for name, keyword in keywords.items():
        value = ",".join(map(str, values[name])) if isinstance(values[name], tuple) else values[name]
        text = keyword.help + " May be repeated." * (keyword.kind == Paths)
        text += f" One of {', '.join(keyword.choices)}." if keyword.choices else ""
        text += "" if value in (None, "", REQUIRED) else f" [{value}]"
        label = f"--[no]{name}" if keyword.kind is bool else f"--{name}"
        lines.append(textwrap.fill(text, 110, initial_indent=f"  {label:<34} ", subsequent_indent=" " * 37))
    return "\n".join(lines)
