"""Tries the last commit as users get it, outside the checkout: `make install-check`.

The pipeline runs from a built wheel. The base install, which has no TensorFlow, must then embed as the Keras model
does in an install from a git URL, and work with the oldest libraries that setup.cfg admits.
"""

import argparse
import configparser
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CHECKOUT = Path(__file__).resolve().parent.parent
SHORT_RUN = ["--steps=20", "--augmenter_steps=5", "--reports=1"]


def run(folder: Path, *command: object) -> str:
    print("+", *command, flush=True)
    return subprocess.run(list(map(str, command)), cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout


def make_environment(folder: Path, name: str, *requirements: str) -> Path:
    run(folder, sys.executable, "-m", "venv", name)
    run(folder, folder / name / "bin/pip", "install", "--quiet", *requirements)
    return folder / name / "bin"


def check_minimums(folder: Path, wheel: Path, model: Path, crop: Path) -> None:
    setup = configparser.ConfigParser()
    setup.read(folder / "source/setup.cfg")
    bounds = (setup["options"]["install_requires"] + setup["options.extras_require"]["heic"]).split()
    oldest = make_environment(folder, "oldest", str(wheel), *(bound.replace(">=", "==") for bound in bounds))
    if data := os.environ.get("TFFACE_TEST_DATA"):
        root = Path(data).resolve()
        face = [min(root.glob("photos/people/*/*.jpg")), root / "models/face_detection_yunet_2023mar.onnx"]
    else:
        face = [crop]
        print("Not aligning with the oldest libraries, as that needs a photo and the detector: set TFFACE_TEST_DATA")
    print(run(folder, oldest / "python", "source/tools/check_image_formats.py", model, *face))


def check(folder: Path) -> None:
    # From a clone, so that files which are not committed cannot hide a gap in the package.
    run(folder, "git", "clone", "--quiet", CHECKOUT, "source")
    run(folder, sys.executable, "-m", "build", "--outdir=dist", "source")
    (wheel,) = folder.glob("dist/*.whl")

    full = make_environment(folder, "full", f"{wheel}[train]")
    run(folder, full / "tfface", "pipeline", *SHORT_RUN, "--out=from_wheel")
    run(folder, full / "pip", "uninstall", "--quiet", "--yes", "tfface")
    run(folder, full / "pip", "install", "--quiet", f"git+{(folder / 'source').as_uri()}")

    base = make_environment(folder, "base", str(wheel))
    if "tensorflow" in run(folder, base / "pip", "freeze").lower():
        raise SystemExit("the base install brings TensorFlow")
    images = "--images=from_wheel/drawn_faces/unlabeled"
    run(folder, base / "tfface", "embed", "--model=from_wheel/embedder.tflite", images, "--out=device.npz")
    run(folder, full / "tfface", "embed", "--model=from_wheel/embedder", images, "--out=keras.npz")
    device, keras = (np.load(folder / name)["embeddings"].astype(float) for name in ("device.npz", "keras.npz"))
    worst = np.min((device * keras).sum(1) / np.linalg.norm(device, axis=1) / np.linalg.norm(keras, axis=1))
    print(f"Worst cosine between the base install and Keras, over {len(device)} faces: {worst:.7f}")
    if not worst >= 0.9999:
        raise SystemExit("the base install does not match the Keras model")
    made = folder / "from_wheel"
    check_minimums(folder, wheel, made / "embedder.tflite", min(made.glob("drawn_faces/labeled/*/*.jpg")))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
