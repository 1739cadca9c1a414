"""Runs every Python block of the manual, in a folder that has the files it names."""

import re
import shutil
from pathlib import Path

import pytest

import tfface
from tfface.workflows import recipes

ROOT = Path(__file__).parents[1]
BLOCKS = {
    f"{page.name}:{number}": block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S), 1)
}
DETECTOR = "face_detection_yunet_2023mar.onnx"


@pytest.fixture(scope="module")
def folder(drawn, trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("manual")
    shutil.copytree(trained, root / "runs/mine")
    shutil.copy(trained / "embedder.tflite", root)
    tfface.export_model(model=trained / "augmenter", out=root / "augmenter.tflite")
    shutil.copytree(drawn / "unlabeled", root / "unlabeled")
    for name, left_out in {"people": "none", "enrolled": "*[34].jpg", "seen": "*[12].jpg"}.items():
        shutil.copytree(drawn / "labeled", root / name, ignore=shutil.ignore_patterns(left_out))
    first, second, *_, other = sorted(root.glob("people/*/*"))
    shutil.copy(first, root / "a.jpg")
    shutil.copy(second, root / "b.jpg")
    (root / "pairs.csv").write_text(f"a.jpg,b.jpg,1\na.jpg,{other},0\n" * 10)
    return root


def add_photos(folder, real_data, monkeypatch):
    """Real photos in the place of the drawn faces, and the published models in the cache."""
    shutil.copytree(real_data / "models", folder / "cache/tfface")
    shutil.copy(real_data / "models" / DETECTOR, folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    for person in sorted((real_data / "photos/people").iterdir())[:2]:
        shutil.copytree(person, folder / "photos/people" / person.name)
    photos = sorted(folder.glob("photos/people/*/*"))
    shutil.copy(photos[0], folder / "photo.jpg")
    shutil.copy(photos[-1], folder / "party.jpg")
    return photos


@pytest.mark.parametrize("place", BLOCKS)
def test_a_python_block_runs(place, folder, tmp_path, monkeypatch, request):
    code, here = BLOCKS[place], shutil.copytree(folder, tmp_path / "here")
    monkeypatch.chdir(here)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if re.search(r"Aligner\(|align_photos|align=True|detector=|Embedder\(\)|Identifier|photo\.jpg", code):
        photos = add_photos(here, request.getfixturevalue("real_data"), monkeypatch)
        if 'align(["a.jpg"' in code:
            shutil.copy(photos[0], "a.jpg")
            shutil.copy(photos[1], "b.jpg")

    read = recipes.Recipe.read

    def read_shortened(recipe, cls):
        recipe.values |= {"steps": 2, "batch_size": 16, "crop": 24, "reports": 1, "fit_camera": False}
        return read(recipe, cls)

    monkeypatch.setattr(recipes.Recipe, "read", read_shortened)
    exec(compile(code, place, "exec"), {})


def test_the_blocks_were_found():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert len(BLOCKS) == sum(page.read_text("utf-8").count("```py") for page in pages) > 5
