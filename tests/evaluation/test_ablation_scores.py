import importlib
from pathlib import Path

import pytest

from tfface.core.runs import Run


def test_rows_that_differ_after_a_dot_get_their_own_exports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    scores = importlib.import_module("ablation_scores")

    def stop_at_export(out, **_):
        raise InterruptedError(out.name)

    monkeypatch.setattr(scores.tfface, "export_model", stop_at_export)
    for name in ("labeled_0.25-960-0", "labeled_0.5-960-1"):
        with pytest.raises(InterruptedError) as stopped:
            scores.score(Run(tmp_path / name), tmp_path, tmp_path, tmp_path)
        assert str(stopped.value) == f"{name}.tflite"
