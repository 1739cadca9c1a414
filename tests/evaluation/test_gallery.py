import json
import shutil

import numpy as np
import pytest
from identification_reference import ranks_by_loops, tpir_by_loops, write_projection
from PIL import Image

from support import run_cli, unit
from tfface.core.drawn_faces import draw_face
from tfface.core.images import write_image


@pytest.fixture
def sides(tmp_path):
    """People 0 to 5 are enrolled, and 6 to 9 are strangers. Returns each side's embeddings and labels."""
    project, made = write_projection(tmp_path / "model.onnx"), []
    for side, people, shots in (("probes", 10, (2, 3, 4)), ("gallery", 6, (0, 1))):
        embeddings = []
        for person in range(people):
            for number, shot in enumerate(shots):
                face = draw_face(person, shot)
                write_image(tmp_path / side / f"p{person}/{number}.png", face)
                embeddings.append(project(face) + project(face[:, ::-1]))
        made += [np.array(embeddings), np.repeat(range(people), len(shots))]
    return made


def evaluate(root, *flags, probes="probes"):
    paths = [f"--model={root}/model.onnx", f"--gallery={root}/gallery", f"--probes={root}/{probes}"]
    return run_cli("evaluate", "gallery", *paths, *flags)


@pytest.mark.parametrize("enroll", ["best", "mean"])
def test_the_figures_equal_plain_loops(sides, enroll, tmp_path):
    assert evaluate(tmp_path, f"--enroll={enroll}", f"--out={tmp_path}/out") == 0
    if enroll == "mean":
        sides[2:] = sides[2].reshape(6, 2, -1).mean(axis=1), range(6)
    ranks = np.array(ranks_by_loops(*sides)[:18])
    highest = (unit(sides[0][18:]) @ unit(sides[2]).T).max()
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == {
        "format_version": 1,
        "probes": 30,
        "mated": 18,
        "people": [6],
        "rank": {str(k): np.mean(ranks <= k) for k in (1, 5, 10)},
        "strangers": 12,
        "tpir_at_fpir": {"0.1": tpir_by_loops(*sides, 0.1), "0.01": None, "0.001": None},
        "thresholds_at_fpir": {"0.1": [pytest.approx(highest, abs=1e-5)], "0.01": [None], "0.001": [None]},
        "copies": 0,
    }
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"cmc.png", "open_set.png"}


def test_copies_of_gallery_photos_do_not_count(sides, tmp_path, capsys):
    assert evaluate(tmp_path) == 0
    clean = capsys.readouterr().out
    shutil.copy(tmp_path / "gallery/p0/0.png", tmp_path / "probes/p0/copy.png")
    shutil.copy(tmp_path / "gallery/p2/0.png", tmp_path / "probes/p9/misfiled.png")
    Image.open(tmp_path / "gallery/p1/1.png").resize((160, 160)).save(tmp_path / "probes/p1/resaved.jpg")
    assert evaluate(tmp_path) == 0
    assert capsys.readouterr().out == clean + "left out           3 probes that copy a photo in the gallery\n"
    assert evaluate(tmp_path, probes="gallery") == 2
    assert "are all in" in capsys.readouterr().err


def test_one_person_and_no_strangers_give_ranks_only(sides, tmp_path, capsys):
    shutil.copytree(tmp_path / "probes/p3", tmp_path / "one/p3")
    assert evaluate(tmp_path, f"--out={tmp_path}/out", probes="one") == 0
    assert "not measurable with 0 probes of people outside the gallery" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "out").glob("*.png")] == ["cmc.png"]


@pytest.mark.parametrize(
    ("change", "probes", "cause"),
    [
        (lambda root: None, "probes/p0", "needs one folder a person"),
        (lambda root: shutil.copytree(root / "probes/p9", root / "other/p9"), "other", "none of its folders"),
        (lambda root: (root / "probes/p1").rename(root / "probes/P1"), "probes", "only in case"),
        (lambda root: (root / "gallery/p1/0.png").write_bytes(b""), "probes", "p1/0.png: is empty"),
    ],
)
def test_mistakes_are_refused(sides, change, probes, cause, tmp_path, capsys):
    change(tmp_path)
    assert evaluate(tmp_path, probes=probes) == 2
    assert cause in capsys.readouterr().err
