import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from support import run_python
from tfface.evaluation.identification import Identification, Search
from tfface.evaluation.verification import Scores
from tfface.report import charts
from tfface.report.plots import plot_searches


def test_the_roc_passes_through_scikit_learns_points():
    rng = np.random.default_rng(0)
    genuine, impostor = rng.normal(1, 1, 50), rng.normal(0, 1, 200)
    x, y = charts.roc([Scores(genuine, impostor)]).lines[0].get_data()
    far, tar, _ = roc_curve(np.arange(250) < 50, np.r_[genuine, impostor])
    for rate in np.arange(1, 201) / 200 + 1e-9:
        assert y[x <= rate][-1] == tar[far <= rate].max()


def test_a_png_has_its_names_as_plain_text(tmp_path, monkeypatch):
    names, legends, save = ["_first", "$\\frac$ and $x^$"], [], Figure.savefig

    def watch(figure, *arguments, **options):
        legends.append([text.get_text() for text in figure.axes[0].get_legend().get_texts()])
        save(figure, *arguments, **options)  # mathtext would raise here

    monkeypatch.setattr(Figure, "savefig", watch)
    found = Identification(np.array([1, 2, 0]), np.array([0.9, 0.5, 0.4]), 2)
    plot_searches(dict.fromkeys(names, Search([found], [found])), tmp_path)
    assert legends == [names, names]
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("cmc.png", "open_set.png"))


def test_the_base_install_can_import_the_report():
    code = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "jinja2", "scipy", "sklearn"]))
from tfface.report import page, plots, view_plots
print(plots.can_plot())
"""
    result = run_python(code)
    assert result.stdout == "False\n"
    assert "pip install matplotlib" in result.stderr
