"""The folder that an evaluation writes: metrics.json, and pictures."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfface.core.files import MAX_TEXT_BYTES, write_json
from tfface.core.outputs import Outputs
from tfface.report.plots import can_plot
from tfface.workflows.common import check_output

_METRICS = "metrics.json"
# For each evaluation: a key that only its metrics have, and its pictures.
_CONTENTS = {
    "pairs": ("folds", ["roc.png"]),
    "gallery": ("copies", ["cmc.png", "open_set.png"]),
    "ijb": ("templates", ["roc.png", "cmc.png", "open_set.png"]),
    "views": ("generated_images", ["views.png", "attention.png", "tsne.png"]),
}


class ScoresFolder:
    """Making one checks the folder, if there is one, so that a mistake shows before the work."""

    def __init__(self, folder: Path | None, evaluation: str, command: str = "") -> None:
        self._key, pictures = _CONTENTS[evaluation]
        self._outputs = None
        if folder:
            check_output(folder)
            self._outputs = Outputs(
                folder, command or f"evaluate {evaluation}", [_METRICS, *pictures], self._has_metrics
            )

    def _has_metrics(self, beside: Path) -> bool:
        try:
            with beside.with_name(_METRICS).open("rb") as file:
                return {"format_version", self._key} <= json.loads(file.read(MAX_TEXT_BYTES)).keys()
        except (OSError, ValueError, AttributeError):
            return False

    def save(self, metrics: Callable[[], dict[str, Any]], draw: Callable[[Path], object]) -> None:
        """`draw` takes the folder to put the pictures in."""
        if self._outputs:
            with self._outputs.writing() as folder:
                write_json(folder / _METRICS, metrics())
                if can_plot():
                    draw(folder)
