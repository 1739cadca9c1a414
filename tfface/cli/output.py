"""What the commands print. Each function takes a workflow's result and the flags that were given."""

import collections
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfface.core.runs import Run
    from tfface.data.crops.folder import Outcome
    from tfface.runtime.embedder import Verdict
    from tfface.runtime.embeddings import Embeddings
    from tfface.workflows.delivery import PipelineResult
    from tfface.workflows.enroll import Enrolment
    from tfface.workflows.generate import Generated
    from tfface.workflows.identify import Identifications


def aligned(outcome: "Outcome", _: object) -> str:
    return outcome.describe()


def imported(run: "Run", _: object) -> str:
    return f"{run.path}: {run.settings()['backbone']}, with embeddings of {run.info().embedding_size}"


def trained(run: "Run", _: object) -> str:
    advice = {
        "augmenter": f"Look at the sample grids in {run.sample_grids}",
        "embedder": f"Next: tfface export --model={run.path} --out=embedder.tflite",
        "view generator": f"Next: tfface evaluate views --model={run.path} --data={run.data_folders()[0]}",
    }
    return f"Trained {run.path}. {advice[run.info().kind]}"


def generated(result: "Generated", flags: dict[str, Any]) -> str:
    skipped = f"; skipped {len(result.skipped):,} unusable" if result.skipped else ""
    return f"Wrote {len(result.tags)} versions of {len(result.images):,} images to {flags['out']}{skipped}"


def reported(findings: list[str], flags: dict[str, Any]) -> str:
    return "\n".join([*findings, f"Wrote {flags['out']}"])


def embedded(result: "Embeddings", flags: dict[str, Any]) -> str:
    skipped = f"; skipped {len(result.skipped):,} unusable, listed in its `skipped`" if result.skipped else ""
    return f"Wrote {len(result.paths):,} embeddings to {flags['out']}{skipped}"


def compared(result: "Verdict", _: object) -> str:
    if result.threshold is None:
        verdict = "no verdict: no threshold was measured for this model; `tfface calibrate` does that"
    elif result.same_person is None:
        verdict = "no verdict: too poor to judge (quality {:.2f} and {:.2f})".format(*result.qualities)
    else:
        verdict = "same person" if result.same_person else "different people"
        verdict += f" (threshold {result.threshold:.4f}, measured for FAR {result.far:g})"
    return f"cosine {result.cosine:.4f}\n{verdict}"


def _printable(text: str) -> str:
    """A name could move the cursor, or fake a row."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def enrolled(result: "Enrolment", flags: dict[str, Any]) -> str:
    change = f"Added {result.added:,} faces"
    if result.removed:
        change = f"Erased the {result.removed:,} faces of {flags['remove']}; photos and backups are yours to delete"
    lines = [*(f"Not used: {message}" for message in result.unused), *(f"Check: {doubt}" for doubt in result.doubts)]
    lines.append(f"{change}. {flags['gallery']} has {result.faces:,} faces of {result.people:,} people")
    return "\n".join(map(_printable, lines))


def identified(result: "Identifications", _: object) -> str:
    rows = [list(map(_printable, row)) for row in result.rows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    counts = collections.Counter(face.status for face in result.appearances)
    tally = [f"{counts[status]:,} {status}" for status in ("match", "unknown", "unusable")]
    missed = {"with no face": result.no_face, "unreadable": result.unreadable}
    tally += [f"{len(files):,} file(s) {what}" for what, files in missed.items() if files]
    rule = f"threshold {result.threshold:.4f} for a clear face, to name at most {100 * result.fpir:g}% of strangers"
    return "\n".join([*lines, f"{', '.join(tally)} ({rule})"])


def pipeline(result: "PipelineResult | None", _: object) -> str:
    if result is None:
        return "Trained. The worker that writes has the results"
    model, (first, second) = result.model, result.example_faces
    made = {
        result.report: "the report: open it in a browser",
        model: "the embedder, checked against its Keras model",
        result.run.path: "its run, with TensorBoard logs",
        **({result.augmenter.sample_grids: "the augmenter's sample grids"} if result.augmenter else {}),
        result.evaluation: "metrics.json and roc.png",
    }
    commands = [
        ["compare", f"--model={model}", first, second],
        ["embed", f"--model={model}", f"--images={Path(first).parent}", f"--out={model.parent / 'faces.npz'}"],
        *[["pipeline", "--labeled=YOUR_PEOPLE", "--unlabeled=YOUR_FACES", "--out=runs/mine"]] * bool(result.banner),
    ]
    width = max(len(str(path)) for path in made)
    lines = [f"{model} on {result.scored_on}:", result.scores.table(), *result.gains, result.banner, "\nMade:"]
    lines += [f"  {path!s:<{width}}  {what}" for path, what in made.items()]
    return "\n".join(filter(None, [*lines, "\nNext:", *(f"  tfface {shlex.join(words)}" for words in commands)]))
