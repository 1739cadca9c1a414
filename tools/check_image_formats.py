"""Embeds a face in every image format: python tools/check_image_formats.py MODEL FACE [DETECTOR]

With a detector, FACE is a photo, and is aligned first. It needs the `heic` extra.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import Image

import tfface

SUFFIXES = (".jpg", ".png", ".webp", ".avif", ".tif", ".gif", ".bmp", ".ppm")


def check(model: Path, face: Path, detector: Path | None, folder: Path) -> None:
    image = Image.open(face).convert("RGB")
    for suffix in SUFFIXES:
        image.save(folder / f"face{suffix}", **({} if suffix == ".tif" else {"quality": 95}))
    pillow_heif.from_pillow(image).save(folder / "face.heic", quality=95)
    for suffix in (".png", ".tif", ".ppm"):
        cv2.imwrite(str(folder / f"ten_bits{suffix}"), np.asarray(image)[..., ::-1] * np.uint16(4))
    whole = (folder / "face.jpg").read_bytes()
    (folder / "zeros.jpg").write_bytes(whole[: len(whole) * 3 // 4].ljust(len(whole), b"\0"))

    embedder, aligner = tfface.Embedder(model), tfface.Aligner(detector) if detector else None
    found = embedder.embed_folder(folder, aligner=aligner)
    worst = embedder.search(found, aligner.align(image) if aligner else image).min()
    print(f"Worst cosine over {len(found.paths)} forms of one face: {worst:.4f}; skipped: {found.skipped}")
    if found.skipped != ["zeros.jpg"] or len(found.paths) != len(SUFFIXES) + 4 or not worst >= 0.98:
        raise SystemExit("a format is not read as it should be")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, count in (("model", None), ("face", None), ("detector", "?")):
        parser.add_argument(name, type=Path, nargs=count)
    with tempfile.TemporaryDirectory() as scratch:
        check(**vars(parser.parse_args()), folder=Path(scratch))
