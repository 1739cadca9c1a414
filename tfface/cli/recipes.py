"""Applies --config: a recipe that ships with tfface, or the user's own flagfile."""

import re
from collections.abc import Sequence
from importlib import resources
from os.path import expanduser
from pathlib import Path

from tfface.cli.flags import Flags
from tfface.core.errors import InputError
from tfface.core.files import read_lines
from tfface.core.options import AugmenterOptions, EmbedderOptions, Options, ViewOptions
from tfface.core.runs import Run

DEFAULT_RECIPE = "cpu"
_OPTIONS: dict[str, type[Options]] = {"augmenter": AugmenterOptions, "embedder": EmbedderOptions, "views": ViewOptions}


def _recipes(network: str) -> list[str]:
    names = (file.name.removesuffix(".cfg") for file in resources.files("tfface.configs").iterdir())
    return sorted(name.partition("_")[2] for name in names if name.startswith(f"{network}_"))


def declare_config(flags: Flags, network: str) -> None:
    description = f"A recipe ({', '.join(_recipes(network))}) or a flagfile. Other flags win over it."
    flags.value("config", DEFAULT_RECIPE, description)


def find_flag(arguments: Sequence[str], name: str) -> str | None:
    """The last value given to a flag, before anything is parsed."""
    value = None
    for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
        flag, equals, attached = argument.partition("=")
        if flag in (f"--{name}", f"-{name}"):
            value = attached if equals else following
    return value


def _read_flagfile(path: Path) -> list[tuple[str, str]]:
    """Returns (place, flag) for each flag. absl's own reader trips on a BOM and on trailing comments."""
    found = []
    for number, line in read_lines(path):
        if text := re.sub(r"(^|\s)#.*", "", line).strip():
            parts = re.fullmatch(r"""(--\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*)\2)?""", text)
            if not parts or re.search(r"\s--\w", parts[3] or ""):
                raise InputError(f"{path}, line {number}: expected one --flag=value; got {text[:80]!r}")
            found.append((f"{path}, line {number}: ", parts[1].lower() + ("" if parts[3] is None else f"={parts[3]}")))
    return found


def _base_recipe(arguments: Sequence[str], prefixes: dict[str, str], otherwise: str) -> str:
    return "finetune" if "embedder" in prefixes and find_flag(arguments, "init") else otherwise


def _apply(flags: Flags, config: str, prefixes: dict[str, str], default: str, parents: tuple[Path, ...]) -> None:
    recipes = _recipes(next(iter(prefixes)))
    if config.lower() in recipes:
        for network, prefix in prefixes.items():
            # Fine-tuning an embedder changes nothing about its augmenter.
            name = config.lower() if config.lower() in _recipes(network) else DEFAULT_RECIPE
            with resources.as_file(resources.files("tfface.configs") / f"{network}_{name}.cfg") as path:
                flags.apply([flag.replace("--", f"--{prefix}", 1) for _, flag in _read_flagfile(path)])
        return
    path = (parents[-1].parent if parents else Path()) / expanduser(config)
    if not path.is_file():
        raise InputError(f"--config={config} is neither a recipe ({', '.join(recipes)}) nor a file")
    if path.resolve() in parents:
        raise InputError(f"{path}: includes itself")
    lines = _read_flagfile(path)
    arguments = [flag for _, flag in lines]
    default = _base_recipe(arguments, prefixes, default)
    _apply(flags, find_flag(arguments, "config") or default, prefixes, default, (*parents, path.resolve()))
    run = Run(path.parent)
    if path == run.flagfile and run.is_started:
        # What a run's own file lacks did not exist yet, and so had its default, whatever the recipe says now.
        flags.reset(_OPTIONS[next(iter(prefixes))])
    # One at a time, so that an error has its line; then together, so that a repeated flag keeps every value.
    for place, flag in lines:
        flags.apply([flag], place)
    flags.apply(arguments)


def apply_recipe(flags: Flags, arguments: Sequence[str], prefixes: dict[str, str], recipe: str | None = None) -> None:
    """Call before `flags.parse`, so that the command line wins wherever --config stands on it.

    `prefixes` maps each network that the command trains to the prefix of its flags. `recipe` stands in for --config.
    """
    default = _base_recipe(arguments, prefixes, DEFAULT_RECIPE)
    _apply(flags, find_flag(arguments, "config") or recipe or default, prefixes, default, ())
