"""Every command: the workflow that it calls, and how its result is shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfface.cli import output


class Command(NamedTuple):
    #: The name in `tfface`. Its module is imported only when the command runs.
    workflow: str
    summary: str
    usage: str
    #: From the result and the flags that were given.
    show: Callable[[Any, dict[str, Any]], str] = lambda result, _: result.table()
    #: The keywords that are given as bare words.
    positional: tuple[str, ...] = ()


_FACES = "--labeled=PATH --unlabeled=PATH"
COMMANDS = {
    "pipeline": Command(
        "run_pipeline",
        "train both networks, export and evaluate",
        f"[{_FACES}] [--init=RUN] [--pairs=PATH --images=DIR] --out=DIR",
        output.pipeline,
    ),
    "align": Command(
        "align_photos", "find the faces in photos, and write aligned crops", "--images=DIR --out=DIR", output.aligned
    ),
    "import": Command(
        "import_weights", "turn InsightFace's PyTorch weights into a run", "--weights=FILE --out=RUN", output.imported
    ),
    "train augmenter": Command(
        "train_augmenter", "learn the styles of unlabeled faces", f"{_FACES} --out=RUN", output.trained
    ),
    "train embedder": Command(
        "train_embedder",
        "train a face embedder",
        "--labeled=PATH [--unlabeled=PATH] [--augmenter=RUN] [--init=RUN] --out=RUN",
        output.trained,
    ),
    "train views": Command("train_views", "train a generator of new views", "--data=PATH --out=RUN", output.trained),
    "generate": Command(
        "generate_images",
        "write faces in new styles or views",
        "--model=MODEL --images=DIR --out=DIR",
        output.generated,
    ),
    "evaluate pairs": Command(
        "evaluate_pairs",
        "verification accuracy, TAR at FAR and ROC",
        "(--model=MODEL [--images=DIR] | --embeddings=FILE.npz) --pairs=PATH [--out=DIR]",
    ),
    "evaluate ijb": Command(
        "evaluate_ijb", "the IJB-B, IJB-C and IJB-S protocols", "(--model=MODEL | --embeddings=FILE.npz) --root=DIR"
    ),
    "evaluate gallery": Command(
        "evaluate_gallery", "identify a folder of probes among a gallery", "--model=MODEL --gallery=DIR --probes=DIR"
    ),
    "evaluate views": Command(
        "evaluate_views", "identity, view and few-shot accuracy of generated views", "--model=RUN --data=PATH"
    ),
    "report": Command(
        "write_report",
        "one HTML page on a run, or on models side by side",
        "--model=MODEL [--model=MODEL ...] --pairs=PATH [--images=DIR ...] --out=FILE.html",
        lambda findings, flags: "\n".join([*findings, f"Wrote {flags['out']}"]),
    ),
    "export": Command("export_model", "write a run as a checked file for devices", "--model=RUN --out=FILE"),
    "embed": Command(
        "embed_images",
        "embed a folder of faces",
        "--model=MODEL --images=DIR [--align] --out=FILE.npz",
        output.embedded,
    ),
    "compare": Command(
        "compare_faces",
        "compare two faces",
        "--model=MODEL [--align] A.jpg B.jpg",
        output.compared,
        ("first", "second"),
    ),
}
