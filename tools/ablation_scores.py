"""Scores a finished run through its exported .tflite, and keeps the figures of all runs in one CSV."""

import csv
from pathlib import Path

import filelock
import numpy as np

import tfface
from tfface.core.files import atomic
from tfface.core.folders import identity_of
from tfface.core.runs import Run
from tfface.core.vectors import normalise
from tfface.data.protocols.pairs import read_pairs
from tfface.evaluation.identification import identify
from tfface.evaluation.verification import Scores, verify
from tfface.runtime.embedder import Embedder

FAR = 1e-3
KEYS = ("backend", "samples", "row", "seed")
FIGURES = ("accuracy", "hard_accuracy", "tar", "hard_tar", "rank1")


def score(run: Run, pairs: Path, clean: Path, hard: Path) -> dict[str, str]:
    """Percentages. `hard` holds changed copies of `clean`'s files; images of `clean` without one are left out."""
    # A row's name may hold a dot, which with_suffix would cut at.
    model = run.path.with_name(f"{run.path.name}.tflite")
    if not model.exists():
        tfface.export_model(model=run, calibration=hard, out=model)
    embedder, figures = Embedder(model), {}
    hard_set = embedder.embed_folder(hard, mirror=True)
    names = hard_set.paths
    twins = [next(clean.glob(f"{Path(name).with_suffix('')}.*")) for name in names]
    embeddings = {"": embedder.embed(twins, mirror=True), "hard_": hard_set.embeddings}

    protocol, row_of = read_pairs(pairs, names, hard), {name: row for row, name in enumerate(names)}
    _, firsts, labels = np.unique([identity_of(name) for name in names], return_index=True, return_inverse=True)
    same, different = np.triu(labels[:, None] == labels, 1), np.triu(labels[:, None] != labels)
    for prefix, vectors in embeddings.items():
        listed = vectors[[row_of[name] for name in protocol.images]]
        figures[f"{prefix}accuracy"] = verify(listed, protocol.indices, protocol.same, protocol.folds).accuracy
        units = normalise(vectors, np.float32)
        cosines = units @ units.T
        figures[f"{prefix}tar"] = Scores(cosines[same], cosines[different]).tar(FAR)
    # Each person's first photo is the gallery, so its own hard copy may not be a probe.
    probes = np.setdiff1d(np.arange(len(names)), firsts)
    found = identify(embeddings["hard_"][probes], labels[probes], embeddings[""][firsts], labels[firsts])
    return {name: f"{100 * value:.2f}" for name, value in (figures | {"rank1": found.rate(1)}).items()}


def read_results(path: Path) -> dict[tuple[str, ...], dict[str, str]]:
    lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
    return {tuple(result[key] for key in KEYS): result for result in csv.DictReader(lines)}


def record(path: Path, key: tuple[str, ...], figures: dict[str, str], lock: Path) -> None:
    with filelock.FileLock(lock), atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        results = read_results(path) | {key: dict(zip(KEYS, key, strict=True)) | figures}
        writer = csv.DictWriter(file, KEYS + FIGURES, lineterminator="\n")
        writer.writeheader()
        writer.writerows(results[key] for key in sorted(results))


def table(path: Path, backend: str, samples: int, rows: list[str]) -> str:
    """Means over the seeds, with their standard deviation."""
    results = read_results(path)
    lines = ["| row | seeds | accuracy | hard accuracy | TAR | hard TAR | rank-1 |", "| --- " * 7 + "|"]
    for row in rows:
        found = [result for key, result in results.items() if key[:3] == (backend, str(samples), row)]
        columns = np.array([[float(result[name]) for result in found] for name in FIGURES])
        if found:
            cells = (f"{c.mean():.1f}" + (f" ± {c.std(ddof=1):.1f}" if len(c) > 1 else "") for c in columns)
            lines.append(f"| {row} | {len(found)} | {' | '.join(cells)} |")
    return "\n".join(lines)
