"""What the commands print. Each function takes a workflow's result and the flags that were given."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfface.core.runs import Run
    from tfface.data.crops.folder import Outcome
    from tfface.runtime.embeddings import Embeddings
    from tfface.workflows.compare import Verdict
    from tfface.workflows.delivery import PipelineResult
    from tfface.workflows.generate import Generated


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
    verdict = (
        "no verdict: no threshold was measured for this model, as it is someone else's or had too few validation faces"
    )
    if result.same_person is not None:
        verdict = "same person" if result.same_person else "different people"
        verdict += f" (threshold {result.threshold:.4f}, measured for FAR {result.far:g})"
    return f"cosine {result.cosine:.4f}\n{verdict}"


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
