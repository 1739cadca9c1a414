"""Every command: the workflow that it calls, and how its result is shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfface.cli import output


class Command(NamedTuple):
    #: The name in `tfface`. Its module is imported only when the command runs.
    workflow: str
    summary: str
    #: From the result and the flags that were given.
    show: Callable[[Any, dict[str, Any]], str] = lambda result, _: result.table()
    #: The keywords that are given as bare words. One that takes several paths takes them all.
    positional: tuple[str, ...] = ()


COMMANDS = {
    "enroll": Command("enroll", "add people to a gallery, or erase one", output.enrolled),
    "identify": Command("identify", "say who is in photos and videos", output.identified, ("paths",)),
    "calibrate": Command("calibrate", "measure thresholds on your own faces"),
    "adapt": Command("adapt", "teach a trained model your cameras, with no labels"),
    "pipeline": Command("run_pipeline", "train both networks, export and evaluate", output.pipeline),
    "align": Command("align_photos", "find the faces in photos and videos, and write aligned crops", output.aligned),
    "import": Command("import_weights", "turn SFace, an ONNX embedder or PyTorch weights into a run", output.imported),
    "train augmenter": Command("train_augmenter", "learn the styles of unlabeled faces", output.trained),
    "train embedder": Command("train_embedder", "train a face embedder", output.trained),
    "train views": Command("train_views", "train a generator of new views", output.trained),
    "generate": Command("generate_images", "write faces in new styles or views", output.generated),
    "evaluate pairs": Command("evaluate_pairs", "verification accuracy, TAR at FAR and ROC"),
    "evaluate ijb": Command("evaluate_ijb", "the IJB-B, IJB-C and IJB-S protocols"),
    "evaluate gallery": Command("evaluate_gallery", "identify a folder of probes among a gallery"),
    "evaluate views": Command("evaluate_views", "identity, view and few-shot accuracy of generated views"),
    "report": Command("write_report", "one HTML page on a run, or on models side by side", output.reported),
    "export": Command("export_model", "write a run as a checked file for devices"),
    "embed": Command("embed_images", "embed a folder of faces", output.embedded),
    "compare": Command("compare_faces", "compare two faces", output.compared, ("first", "second")),
}
