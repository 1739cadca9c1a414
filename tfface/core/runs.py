"""A RUN: the folder that one training writes. Reading one needs no TensorFlow."""

import contextlib
import dataclasses
import json
import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError
from tfface.core.files import atomic, check_version, iterate_lines, write_json, write_text
from tfface.core.metadata import ModelInfo
from tfface.core.options import BACKBONES, IMPORTED, Options

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
# What runs of each kind did before they had these settings. A new option adds its old value here.
_UNSTORED: dict[str, dict[str, Any]] = {
    "embedder": {"augment_from": 0.0, "reuse": 1, "handwritten": False, "class_share": 0.0, "init": None},
    "augmenter": {"fit_camera": False},
    "view generator": {"cnc_positions": False, "adversarial_weight": 1.0},
}


def _as_flag(name: str, value: object) -> str:
    return f"--{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"


@dataclasses.dataclass(frozen=True)
class RunPlan:
    """Everything that decides a run's model: the method, its options, and fingerprints of its data."""

    kind: str
    options: tuple[Options, ...]
    data: dict[str, str | None]
    #: Where the faces are now. An export looks there for images to check itself on.
    folders: tuple[Path, ...]
    #: Options that have no effect on this run, and so may change when it resumes.
    idle: tuple[str, ...] = ()
    recipe: str | None = None

    def _values(self) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
        return ((field, getattr(group, field.name)) for group in self.options for field in dataclasses.fields(group))

    def settings(self) -> dict[str, Any]:
        options = {field.name: value for field, value in self._values() if field.metadata["shapes_model"]}
        # Through JSON, so that tuples compare equal to the lists that were stored.
        return json.loads(json.dumps({"kind": self.kind, **options, **self.data}))

    def flagfile(self) -> str:
        return "".join(_as_flag(field.name, value) + "\n" for field, value in self._values())


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """A run.json of any version, in today's terms."""

    settings: dict[str, Any]
    folders: list[Path]
    #: None if it is not known.
    recipe: str | None
    #: Version 1 chose its faces by other rules.
    begun_at_version: int
    #: Settings that resuming does not compare.
    outdated: tuple[str, ...] = ()

    @classmethod
    def migrate(cls, stored: dict[str, Any]) -> "StoredRun":
        settings, folders = {**stored["settings"]}, [Path(folder) for folder in stored["folders"]]
        settings = _UNSTORED.get(settings.get("kind", ""), {}) | settings
        if stored["format_version"] == 1:
            # Its fingerprint of the validation pairs depends on their order, and they never touch the weights.
            return cls(settings, folders, None, 1, ("validation",))
        return cls(settings, folders, stored["recipe"], stored["begun_at_version"])


class Run:
    """It stands for its folder wherever a path is taken."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.npz"
        self.logs = path / "logs"
        self.sample_grids = path / "sheets"
        self.model = path / "model.keras"
        self.flagfile = path / "flags.cfg"
        self.trained_on = path / "trained_on.npz"
        self.review = path / "review.json"
        self._settings = path / "run.json"
        # Written last, so it marks the run as finished.
        self._info = path / "model.json"

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def is_started(self) -> bool:
        return self._settings.exists()

    @property
    def began_at_version_1(self) -> bool:
        return self.is_started and self.stored().begun_at_version == 1

    @property
    def is_finished(self) -> bool:
        return self._info.exists()

    def info(self) -> ModelInfo:
        if self.is_finished:
            return ModelInfo.from_json(self._info.read_bytes(), self._info)
        if self.is_started:
            raise InputError(f"{self.path}: has not finished training; run its command again to resume")
        inside = [str(found.parent) for found in sorted(self.path.glob(f"*/{self._info.name}"))]
        hint = f"; did you mean {' or '.join(inside)}?" if inside else ""
        raise InputError(f"{self.path}: {'is not a tfface run' if self.path.exists() else 'no such run'}{hint}")

    def finish(self, info: ModelInfo) -> None:
        with atomic(self._info) as draft:
            draft.write_text(info.to_json() + "\n", encoding="utf-8")

    def stored(self) -> StoredRun:
        try:
            stored = json.loads(self._settings.read_bytes())
            check_version(self._settings, stored["format_version"], FORMAT_VERSION)
            return StoredRun.migrate(stored)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{self._settings}: is damaged ({error})") from error

    def settings(self) -> dict[str, Any]:
        return self.stored().settings

    def backbone(self) -> str:
        """The name of a finished embedder's network, as --backbone takes it."""
        self.info().expect("embedder", self.path)
        try:
            with zipfile.ZipFile(self.model) as archive:
                stored = json.loads(archive.read("config.json"))
            if stored["class_name"] == "ImportedNet":
                return IMPORTED
            for name, (path, arguments) in json.loads(json.dumps(BACKBONES)).items():
                if path.endswith(f".{stored['class_name']}") and stored["config"] | arguments == stored["config"]:
                    return name
            raise KeyError(stored["class_name"])
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.model}: is damaged, or not a tfface model ({error})") from error

    def data_folders(self) -> list[Path]:
        """The folders or manifests that the run trained on, of those that are still there."""
        return [folder for folder in self.stored().folders if folder.exists()]

    def check(self, plan: RunPlan) -> None:
        """Raises unless the folder is new, or holds this run. What `plan` leaves out is not compared."""
        if not self.is_started:
            if self.path.is_file() or any(not item.name.startswith(".") for item in self.path.glob("*")):
                raise InputError(f"{self.path}: is neither a tfface run nor empty; choose another --out")
            return
        stored = self.stored()
        settings = stored.settings
        if settings.get("kind") != plan.kind:
            raise InputError(f"{self.path}: holds a run of the {settings.get('kind')}; choose another --out")
        changes = [
            f"{name} was {settings.get(name)} and is now {value}"
            for name, value in plan.settings().items()
            if settings.get(name) != value and name not in plan.idle + stored.outdated
        ]
        if changes:
            raise InputError(
                f"{self.path}: holds another run: {'; '.join(changes)}. "
                "Resume it with its own data and no such flags, or choose another --out"
            )

    @contextlib.contextmanager
    def claim(self, plan: RunPlan, *unreadable: dict[str, str]) -> Iterator[None]:
        """Starts or resumes the run, and keeps other processes out of the folder meanwhile.

        However the block ends, the messages that `unreadable` holds by then are recorded.
        """
        import filelock

        self.check(plan)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"{self.path}: another process is training in this folder") from error
        with held:
            # Another process may have trained here since the first look.
            self.check(plan)
            if self.is_finished:
                raise InputError(f"{self.path}: another process has just finished this run")
            for leftover in self.path.glob(".*.draft.*"):
                leftover.unlink()
            begun = self.stored() if self.is_started else StoredRun({}, [], plan.recipe, FORMAT_VERSION)
            record = {"format_version": FORMAT_VERSION, "begun_at_version": begun.begun_at_version}
            folders = [str(folder.resolve()) for folder in plan.folders]
            write_json(
                self._settings, record | {"recipe": begun.recipe, "settings": plan.settings(), "folders": folders}
            )
            write_text(self.flagfile, plan.flagfile())
            try:
                yield
            finally:
                self._record_unreadable([fault for faults in unreadable for fault in list(faults.values())])

    def _record_unreadable(self, faults: list[str]) -> None:
        """Adds to the list of skipped images, which outlives a resume, and says how long it is."""
        listing = self.path / "unreadable.txt"
        earlier = [line for _, line in iterate_lines(listing)] if listing.exists() else []
        if lines := sorted({*earlier, *(fault.encode(errors="backslashreplace").decode() for fault in faults)}):
            write_text(listing, "\n".join(lines) + "\n")
            log.warning("Skipped %d unusable image(s), listed in %s", len(lines), listing)
