"""Lists of faces: a table of paths and, for a labeled set, identities."""

import logging
from pathlib import Path

from tfface.core.errors import InputError, first_few
from tfface.data.tables import read_table, tidy_name

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv", ".txt")

_COLUMNS = ("path", "identity")


def read_list(path: Path, labeled: bool) -> tuple[list[str], list[str]]:
    """Returns the paths, with forward slashes, and if `labeled` their identities. An image counts once."""
    identity_of: dict[str, str] = {}
    people: dict[str, str] = {}
    repeated = []
    for number, cells in read_table(path, _COLUMNS[: 1 + labeled], implied=_COLUMNS):
        name, written = cells["path"].replace("\\", "/"), cells.get("identity", "")
        if written not in people:
            people[written] = tidy_name(written)
        if name not in identity_of:
            identity_of[name] = people[written]
        elif identity_of[name] == people[written]:
            repeated.append(name)
        else:
            raise InputError(f"{path}, line {number}: gives {name} to {written}, and earlier to {identity_of[name]}")
    if not identity_of:
        raise InputError(f"{path}: lists no images")
    if repeated:
        log.warning("%s: using once the images that it lists again: %s", path, first_few(repeated))
    return list(identity_of), list(identity_of.values()) if labeled else []
