"""Measures how well faces are found and aligned, and times `tfface align` beside a plain OpenCV loop. For Linux.

python tools/benchmark_align.py --data=DIR --model=FILE.tflite

DIR has models/ with YuNet; photos/people, LFW photos whose crops are in lfw/test; and photos/scenes, WIDER FACE
scenes whose boxes are in photos/scenes_label.txt.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from tfface import Aligner, Embedder, InputError
from tfface.core.folders import identity_of, list_images
from tfface.core.images import read_photo
from tfface.core.vectors import cosines, normalise
from tfface.runtime.detector_file import NAME
from tfface.workflows.align import align_folder

ORIENTATION = 0x0112
PHONE = (8000, 6000)

# What one writes after OpenCV's tutorial. OpenCV spreads each call over the cores itself.
_PLAIN = """
import os, sys, cv2
from tfface.runtime.alignment import align_face
images, out, detector, which = (argument.partition("=")[2] for argument in sys.argv[1:])
network = cv2.FaceDetectorYN.create(detector, "", (320, 320), 0.6 if which == "main" else 0.4)
os.mkdir(out)
for name in os.listdir(images):
    photo = cv2.imread(f"{images}/{name}")
    # In full, a 48-megapixel photo would take 4 GB, and its faces would be too large to be found.
    scale = min(1, 1920 / max(photo.shape))
    small = photo if scale == 1 else cv2.resize(photo, None, fx=scale, fy=scale)
    network.setInputSize(small.shape[1::-1])
    faces = network.detect(small)[1]
    faces = [] if faces is None else sorted(faces, key=lambda face: -face[2] * face[3])
    for number, face in enumerate(faces[:1] if which == "main" else faces):
        cv2.imwrite(f"{out}/{number}_{name}", align_face(photo, face[4:14].reshape(5, 2) / scale))
"""
_OURS = "import sys; from tfface.cli.main import main; assert main(['align', *sys.argv[1:]]) == 0"
_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def save_sideways(photo: Image.Image, path: Path) -> None:
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)


def as_from_a_phone(photo: Image.Image, path: Path) -> None:
    """The photo in the middle of 48 megapixels, with a sensor's noise, which is what makes such files slow."""
    canvas = Image.new("RGB", PHONE, "grey")
    canvas.paste(photo.resize((4000, 4000), Image.Resampling.BILINEAR), (2000, 1000))
    noise = np.tile(np.random.default_rng(0).integers(0, 14, (500, 500, 1), np.uint8), (12, 16, 1))
    save_sideways(Image.fromarray(np.minimum(np.asarray(canvas), 242) + noise), path)


def report_people(aligner: Aligner, embedder: Embedder, data: Path, scratch: Path) -> None:
    names = list_images(data / "photos/people")
    forms: dict[str, tuple[str, list[str], Callable[[Image.Image, Path], object] | None]] = {
        "as they are": ("photos/people", names, None),
        "sideways": ("photos/people", names, save_sideways),
        "tilted by 25 degrees": (
            "photos/people",
            names,
            lambda photo, path: photo.rotate(25, Image.Resampling.BICUBIC).save(path, quality=95),
        ),
        "tight crops": ("lfw/test", names, None),
        "48 megapixels": ("photos/people", names[::20], as_from_a_phone),
    }
    for label, (folder, chosen, save) in forms.items():
        images, out = scratch / label, scratch / f"{label} aligned"
        for name in chosen:
            (images / name).parent.mkdir(parents=True, exist_ok=True)
            if save:
                save(Image.open(data / folder / name), images / name)
            else:
                os.symlink(data / folder / name, images / name)
        align_folder(aligner, images, out, "main")
        found = list_images(out)
        scores = cosines(*(embedder.embed([root / name for name in found]) for root in (out, data / "lfw/test")))
        print(f"people, {label}: {len(found)} of {len(chosen)}; cosine {scores.mean():.4f}, worst {scores.min():.3f}")


def report_strangers(embedder: Embedder, data: Path, threshold: float | None) -> None:
    """One photo of each person, with no flag that says what they are."""

    def units(images: Sequence[Path | np.ndarray]) -> np.ndarray:
        results = embedder.stream(images)
        return normalise(np.array([np.zeros(embedder.size) if isinstance(row, InputError) else row for row in results]))

    if not threshold:
        names = list_images(data / "lfw/test")
        crops, people = units([data / "lfw/test" / name for name in names]), np.array(list(map(identity_of, names)))
        threshold = float(np.quantile((crops @ crops.T)[people[:, None] != people], 0.999))
    photos = [read_photo(min(person.iterdir())) for person in sorted((data / "photos/people").iterdir())]
    upright = units(photos)
    forms = {
        "square": photos,
        "upside down": [photo[::-1, ::-1] for photo in photos],
        "sideways": list(map(np.rot90, photos)),
        "tight": [
            cv2.resize(photo[72:190, 80:170], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC) for photo in photos
        ],
    }
    for label, images in forms.items():
        found = units(images)
        accepted = (found @ found.T)[np.triu_indices(len(found), 1)] > threshold
        matched = np.sum(np.sum(found * upright, 1) > threshold)
        print(
            f"strangers, {label}: {accepted.sum()} of {len(accepted)} pairs pass {threshold:.3f}; "
            f"{matched} of {len(found)} match the whole, upright photo"
        )


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of every two (left, top, width, height) boxes."""
    first = first[:, None]
    ends = np.minimum(first[..., :2] + first[..., 2:], second[:, :2] + second[:, 2:])
    shared = np.maximum(ends - np.maximum(first[..., :2], second[:, :2]), 0).prod(-1)
    return shared / (first[..., 2:].prod(-1) + second[:, 2:].prod(-1) - shared)


def report_scenes(detector: Path, data: Path) -> None:
    scenes = [part.splitlines() for part in (data / "photos/scenes_label.txt").read_text().split("# ")[1:]]
    for min_score in (None, 0.6):
        aligner, wide, hits, crops, strays = Aligner(detector, min_score=min_score), 0, 0, 0, 0
        for name, *rows in scenes:
            truth = np.loadtxt(rows, ndmin=2)
            boxes = np.reshape([face.box for face in aligner.faces(data / "photos/scenes" / name)], (-1, 4))
            table = overlaps(truth, boxes)
            best = table.max(1, initial=0)[truth[:, 2] >= 32]
            wide, hits = wide + len(best), hits + np.sum(best >= 0.5)
            crops, strays = crops + len(boxes), strays + np.sum(table.max(0) < 0.3)
        print(
            f"scenes, min_score {min_score or 'as by default'}: {hits} of {wide} boxes 32 px or wider "
            f"({hits / wide:.1%}) at IoU 0.5; {strays} of {crops} crops match no box at IoU 0.3"
        )


def run(code: str, *arguments: str) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes, from a cold start."""
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = subprocess.run([sys.executable, "-c", code + _PEAK, *arguments], check=True, capture_output=True)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return time.perf_counter() - start, cpu, int(result.stdout.split()[-1]) * 1024 / 1e6


def report_speed(detector: Path, data: Path, scratch: Path) -> None:
    (scratch / "portraits").mkdir()
    for number, name in enumerate(list_images(data / "photos/people")[::2]):
        portrait = Image.open(data / "photos/people" / name).resize((600, 600)).crop((-212, -84, 812, 684))
        portrait.save(scratch / "portraits" / f"{number}.jpg", quality=90)
    jobs = [
        ("250x250", data / "photos/people", 6, "main"),
        ("1024x768 portraits", scratch / "portraits", 2, "main"),
        ("scenes", data / "photos/scenes", 2, "main"),
        ("scenes", data / "photos/scenes", 2, "all"),
        ("48 megapixels", scratch / "48 megapixels", 1, "main"),
    ]
    for label, source, copies, which in jobs:
        images, names = Path(tempfile.mkdtemp(dir=scratch)), list_images(source) * copies
        for number, name in enumerate(names):
            os.symlink(source / name, images / f"{number}.jpg")
        for contender, code in (("plain", _PLAIN), ("tfface", _OURS)):
            flags = f"--images={images}", f"--out={images}_{contender}", f"--detector={detector}", f"--faces={which}"
            seconds, cpu, peak = run(code, *flags)
            print(
                f"{len(names)} of {label}, {which}, {contender}: {len(names) / seconds:.1f} photos/s, "
                f"{cpu / len(names) * 1000:.1f} ms of CPU each, peak {peak:.0f} MB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--threshold", type=float, help="by default, the cosine for FAR 0.1%% over lfw/test")
    flags = parser.parse_args()
    data = flags.data.resolve()
    detector = data / "models" / NAME

    with tempfile.TemporaryDirectory() as scratch:
        report_people(Aligner(detector), Embedder(flags.model), data, Path(scratch))
        report_strangers(Embedder(flags.model, detector=detector), data, flags.threshold)
        report_scenes(detector, data)
        report_speed(detector, data, Path(scratch))


if __name__ == "__main__":
    main()
