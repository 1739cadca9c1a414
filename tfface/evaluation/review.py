"""What `adapt` found, and the file in which its run keeps that."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from tfface.core.errors import InputError
from tfface.core.files import check_version, write_json
from tfface.evaluation.gate import Gate, Misses

FORMAT_VERSION = 1


def _change(misses: Misses) -> str:
    return f"{misses.before:.1%} before, {misses.after:.1%} after, in {misses.pairs:,} set-aside pairs"


@dataclass(frozen=True)
class Review:
    #: Usable faces of the footage, and their people as clustering counts them.
    faces: int
    people: int
    junk: int
    clean: int = 0
    #: The share of the footage in clusters.
    coverage: float | None = None
    #: The mean amount of each of the camera's faults.
    camera: dict[str, float] = field(default_factory=dict)
    told_apart: tuple[float, float] | None = None
    gate: Gate | None = None
    #: Why there is no trained model to judge.
    failure: str | None = None

    @property
    def objection(self) -> str | None:
        return self.gate.objection if self.gate else self.failure

    @property
    def verdict(self) -> str:
        if self.objection:
            return f"Kept the old model: {self.objection}."
        return "Adapted: on faces that were set aside, the new model is better."

    def rows(self) -> list[tuple[str, str]]:
        rows = [("footage", f"{self.faces:,} faces of about {self.people:,} people; {self.junk:,} more were unusable")]
        if self.coverage is not None:
            rows += [("in clusters", f"{self.coverage:.0%} of them"), ("clean faces", f"{self.clean:,}")]
        if self.told_apart:
            strongest = sorted(self.camera, key=lambda name: -abs(self.camera[name]))[:5]
            rows.append(
                ("camera", ", ".join(f"{name.replace('_', ' ')} {self.camera[name]:.2f}" for name in strongest))
            )
            shares = "clean faces {:.0%} of the time, imitated ones {:.0%} (chance is 50%)".format(*self.told_apart)
            rows.append(("told from footage", shares))
        if gate := self.gate:
            rows.append(("misses, footage", _change(gate.real)))
            rows += [("misses, imitated", _change(gate.imitated))] if gate.imitated else []
            faces, note = ("clean faces", "") if self.clean else ("the best faces", "; no portraits were checked")
            rows.append(("old space", f"{faces} keep a cosine of {gate.loyalty:.3f} to their old embeddings{note}"))
        return rows

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def load(cls, path: Path) -> "Review":
        try:
            stored = json.loads(path.read_bytes())
            check_version(path, stored.pop("format_version"), FORMAT_VERSION)
            gate = stored["gate"]
            misses = {name: gate[name] and Misses(*gate[name]) for name in ("real", "imitated")}
            return cls(**stored | {"gate": Gate(**gate | misses)})
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: is damaged ({error})") from error
