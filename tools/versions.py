"""Runs the tfface of any commit, with this environment's libraries, on a few drawn faces."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tfface.core.images import write_image
from tfface.data.sources.synthetic import draw_face, write_sample_set

CHECKOUT = Path(__file__).resolve().parent.parent
PEOPLE = 40

_FACES = ["--labeled=../labeled", "--unlabeled=../unlabeled"]
#: Short runs, whose paths are right in a `Version`'s folder.
TRAIN = {
    "augmenter": ["train", "augmenter", *_FACES, "--crop=32", "--reports=1"],
    "embedder": ["train", "embedder", *_FACES, "--augmenter=augmenter", "--batch_size=16", "--reports=1", "--far=0.2"],
    "views": ["train", "views", "--data=../views.csv", "--batch_size=4", "--cnc_size=14", "--reports=1"],
}

# `python -m tfface` for each command in turn, without starting TensorFlow anew for each.
_COMMANDS = """
import json, runpy, sys
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        runpy.run_module("tfface", run_name="__main__")
    except SystemExit as end:
        if end.code:
            sys.exit(f"tfface {' '.join(sys.argv[1:])}: status {end.code}")
"""


def draw_data(root: Path) -> None:
    write_sample_set(root, people=PEOPLE, shots=4, unlabeled=40)
    shots = [(person, view) for person in range(10) for view in range(3)]
    for person, view in shots:
        write_image(root / f"views/{person}_{view}.jpg", draw_face(person, view))
    rows = "".join(f"views/{person}_{view}.jpg,{person},{view}\n" for person, view in shots)
    (root / "views.csv").write_text("path,identity,view\n" + rows, encoding="utf-8")


class Version:
    """A commit's code, or with None the working tree's. It works in `folder`, which lies beside the data."""

    def __init__(self, commit: str | None, folder: Path) -> None:
        self.folder, self._name = folder, commit or "the working tree"
        source = Path(tempfile.mkdtemp(dir=folder.parent))
        folder.mkdir(exist_ok=True)
        if commit:
            archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(source / "tree", filter="data")
        # Laid out as installed, and so found before the tfface that is.
        for name, place in {"tfface": "tfface", "export": "tfface/export", "configs": "tfface/configs"}.items():
            shutil.copytree((source / "tree" if commit else CHECKOUT) / name, source / place)
        self._options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(source)}, "text": True}
        assert self.python("-c", "import tfface; print(tfface.__file__)").startswith(str(source))

    def start(self, *arguments: str) -> subprocess.Popen:
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **self._options)

    def python(self, *arguments: str) -> str:
        """Returns all that it printed, or ends the program with that."""
        with self.start(*arguments) as process:
            output = process.communicate()[0]
        if process.returncode:
            raise SystemExit(f"{output[-3000:]}\nFAILED under {self._name}")
        return output

    def tfface(self, *commands: list[str]) -> str:
        return self.python("-c", _COMMANDS, json.dumps(commands))
