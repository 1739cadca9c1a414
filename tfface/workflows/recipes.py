"""`config`: a recipe that ships with tfface, or the user's own flagfile."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfface import configs
from tfface.core.errors import InputError
from tfface.core.files import iterate_lines
from tfface.core.options import AdaptOptions, AugmenterOptions, EmbedderOptions, LoopOptions, Options, ViewOptions
from tfface.core.runs import Run
from tfface.workflows.keywords import Keyword, Paths, find_keyword, option_keywords

log = logging.getLogger(__name__)


#: What the names of each network's recipe files begin with.
NETWORKS: dict[type[Options], str] = {
    AdaptOptions: "adapt",
    AugmenterOptions: "augmenter",
    EmbedderOptions: "embedder",
    ViewOptions: "views",
}
#: The options that fine-tuning takes from the first model.
NETWORK_SHAPE = ("backbone", "embedding_size")

_FLAG = re.compile(
    r"""--(?P<name>\w+)
    (?:(?:\s*=|\s+(?=[^\s\#])) (?:\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote) | \s*?(?P<bare>|\S.*?)))?
    (?:\s+\#(?P<tight>\S)?.*)?""",
    re.VERBOSE,
)


def _recipe_files(network: type[Options]) -> dict[str, Path]:
    files = Path(configs.__file__).parent.glob(f"{NETWORKS[network]}_*.cfg")
    return {file.stem.partition("_")[2]: file for file in sorted(files)}


def default_recipe(init: object) -> str:
    return "finetune" if init else "cpu"


def _read_line(text: str, keywords: Mapping[str, Keyword]) -> tuple[Keyword, Any]:
    parts = _FLAG.fullmatch(text)
    if not parts or re.search(r"""\s--\w|^["']""", parts["bare"] or ""):
        raise InputError(f"expected one --flag=value; got {text[:80]!r}")
    name, value = parts["name"].lower(), parts["bare"] if parts["quoted"] is None else parts["quoted"]
    negated = value is None and name.removeprefix("no") in keywords.keys() - {name}
    keyword = find_keyword(keywords, name[2:] if negated else name)
    if value is None and keyword.kind is not bool:
        raise InputError(f"--{keyword.name} needs a value")
    if keyword.kind in (Path, Paths, str) and not keyword.choices and parts["quoted"] is None and parts["tight"]:
        raise InputError("a # may start a comment or be part of the value: put a space after it, or quote the value")
    return keyword, keyword.read(not negated if value is None else value)


def _read_flagfile(path: Path, keywords: Mapping[str, Keyword]) -> dict[str, Any]:
    """absl's own reader drops the first flag after a BOM, and takes a trailing comment into the value."""
    values: dict[str, Any] = {}
    for number, line in iterate_lines(path):
        if not (text := line.strip()).startswith("#"):
            try:
                keyword, value = _read_line(text, keywords)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
            values[keyword.name] = values.get(keyword.name, ()) + value if keyword.kind == Paths else value
    return values


def _keywords(network: type[Options]) -> dict[str, Keyword]:
    return {keyword.name: keyword for cls in (network, LoopOptions) for keyword in option_keywords(cls)}


def _stored_options(run: Run, network: type[Options]) -> dict[str, Any]:
    """The options that shape the run's model. A run of another kind, which will be refused, has none of use."""
    settings = run.settings()
    if any(field.name not in settings for field in dataclasses.fields(network)):
        return {}
    return {name: keyword.read(settings[name]) for name, keyword in _keywords(network).items() if name in settings}


def read_config(
    config: str, network: type[Options], keywords: Mapping[str, Keyword], parents: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """What the user's flagfiles set. Its `config`, if any, is the recipe that they build on."""
    if config.lower() in _recipe_files(network):
        return {"config": config.lower()}
    path = (parents[-1].parent if parents else Path()) / os.path.expanduser(config)
    if not path.is_file():
        raise InputError(f"--config={config} is neither a recipe ({', '.join(_recipe_files(network))}) nor a file")
    if path.resolve() in parents:
        raise InputError(f"{path}: includes itself")
    values, run = _read_flagfile(path, keywords), Run(path.parent)
    if path == run.flagfile and run.is_started:
        # A run's own file lacks the options that came after it.
        values = _stored_options(run, network) | values
    base = values.pop("config", None)
    return (read_config(base, network, keywords, (*parents, path.resolve())) if base else {}) | values


class Recipe:
    """One network's options: the caller's, or else those of the run that resumes, or else the recipe's."""

    def __init__(
        self,
        network: type[Options],
        config: str | None,
        given: Mapping[str, Any],
        run: Run | None = None,
        *,
        default: str = "cpu",
        prefix: str = "",
    ) -> None:
        files, keywords, self._prefix = _recipe_files(network), _keywords(network), prefix
        # Fine-tuning an embedder changes nothing about its augmenter.
        self.name = name if (name := config or default) in files else "cpu"
        self.values = _read_flagfile(files[self.name], keywords)
        own = {name: given[prefix + name] for name in keywords if prefix + name in given}
        # Another recipe than the run's own is a flag that differs.
        if run and run.is_started and not (config and run.stored().recipe not in (None, self.name)):
            stored = _stored_options(run, network)
            fresh = {name: keyword.default for name, keyword in keywords.items()} | self.values
            if kept := [f"{name}={stored[name]}" for name in stored if name not in own and stored[name] != fresh[name]]:
                log.info("%s keeps the options that it began with: %s", run.path, ", ".join(kept))
            self.values |= stored
        self.values |= own

    def read[OptionsT: Options](self, cls: type[OptionsT]) -> OptionsT:
        try:
            return cls(**{f.name: self.values[f.name] for f in dataclasses.fields(cls) if f.name in self.values})
        except InputError as error:
            raise InputError(f"{self._prefix.replace('_', ': ')}{error}") from error
