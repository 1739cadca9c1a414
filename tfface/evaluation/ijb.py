"""The IJB protocols: faces are pooled into templates, which are verified and searched for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfface.evaluation.identification import Identification, Search, identify, pool
from tfface.evaluation.verification import METRICS_VERSION, Scores, format_table, pair_cosines

IJB_FARS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


class Subjects(NamedTuple):
    """A gallery or a set of probes: template indices, and whose each one is."""

    templates: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Ijb:
    """`faces`, `landmarks`, `detector_scores`, `templates` and `media` have a row a face."""

    name: str
    faces: list[str]
    landmarks: np.ndarray
    detector_scores: np.ndarray
    #: Indices from 0, in the order of the templates' own numbers.
    templates: np.ndarray
    media: np.ndarray
    #: (pairs, 2) template indices, and whether each pair is of one person. Empty if the set has no pair list.
    pairs: np.ndarray
    same: np.ndarray
    #: None and empty if the set has no 1:N lists.
    probes: Subjects | None
    galleries: list[Subjects]


@dataclass(frozen=True)
class IjbS:
    faces: list[str]
    #: (members, 2): a template, and an index into `faces`. A still may be in two templates, and a template empty.
    members: np.ndarray
    templates: int
    probes: Subjects
    #: Each protocol's two galleries.
    galleries: dict[str, list[Subjects]]


@dataclass(frozen=True)
class IjbResult:
    name: str
    faces: int
    templates: int
    #: None where the set has no 1:1 protocol.
    scores: Scores | None
    searches: dict[str, Search]

    def metrics(self) -> dict[str, Any]:
        metrics = {
            "format_version": METRICS_VERSION,
            "set": self.name,
            "faces": self.faces,
            "templates": self.templates,
        }
        if self.scores:
            genuine, impostor = len(self.scores.genuine), len(self.scores.impostor)
            metrics |= {"pairs": genuine + impostor, "genuine_pairs": genuine, **self.scores.tar_metrics(IJB_FARS)}
        searches = {name.replace(" ", "_"): search.metrics() for name, search in self.searches.items()}
        return {**metrics, "identification": searches}

    def table(self) -> str:
        parts = [format_table([(self.name, f"{self.faces:,} faces in {self.templates:,} templates")])]
        if self.scores:
            counts = f"{len(self.scores.genuine):,} genuine and {len(self.scores.impostor):,} impostor"
            parts.append("1:1\n" + format_table([("pairs", counts), *self.scores.tar_rows(IJB_FARS)]))
        parts += [f"1:N, {name}\n{format_table(search.rows())}" for name, search in self.searches.items()]
        return "\n\n".join(parts)


def pool_ijb(protocol: Ijb, embeddings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Weights each face by its detector score, averages within a media, and sums over a template's media."""
    media = np.unique(protocol.media, return_inverse=True)[1]
    _, clips, frames = np.unique(media * len(media) + protocol.templates, return_inverse=True, return_counts=True)
    weights = protocol.detector_scores / frames[clips]
    return pool(embeddings, rows, protocol.templates, protocol.templates.max() + 1, weights)


def verify_templates(protocol: Ijb, templates: np.ndarray) -> Scores:
    scores = pair_cosines(templates, protocol.pairs)
    return Scores(scores[protocol.same], scores[~protocol.same])


def _search(
    templates: np.ndarray, probes: Subjects, galleries: Sequence[Subjects]
) -> tuple[list[Identification], Identification]:
    """In each gallery alone, and in all of them merged."""
    merged = Subjects(*map(np.concatenate, zip(*galleries, strict=True)))
    queries = templates[probes.templates]
    *alone, together = (
        identify(queries, probes.labels, templates[gallery.templates], gallery.labels)
        for gallery in (*galleries, merged)
    )
    return alone, together


def score_ijb(protocol: Ijb, templates: np.ndarray) -> IjbResult:
    """Takes the result of `pool_ijb`, so that the faces' embeddings can be freed first."""
    searches = {}
    if protocol.probes:
        alone, merged = _search(templates, protocol.probes, protocol.galleries)
        searches = {"each gallery": Search(alone, alone), "merged galleries": Search([merged])}
    scores = verify_templates(protocol, templates) if len(protocol.pairs) else None
    return IjbResult(protocol.name, len(protocol.faces), len(templates), scores, searches)


def score_ijbs(protocol: IjbS, embeddings: np.ndarray, rows: np.ndarray) -> IjbResult:
    """`rows` is each face's row in `embeddings`. Ranks are in both galleries merged, and TPIR in each alone."""
    groups, faces = protocol.members.T
    templates, searches = pool(embeddings, rows[faces], groups, protocol.templates), {}
    for name, galleries in protocol.galleries.items():
        alone, merged = _search(templates, protocol.probes, galleries)
        searches[name] = Search([merged], alone)
    return IjbResult("IJB-S", len(protocol.faces), protocol.templates, None, searches)
