"""Measures `enroll`, `identify` and `calibrate`: python tools/benchmark_identify.py --data=DIR [PART ...]

DIR has lfw/, wider/, photos/ and videos/. The parts are `speed`, beside an OpenCV loop; `gallery`, a million faces
beside FAISS, which must be installed; and `rates`, which takes --model. For Linux.
"""

import argparse
import csv
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from benchmark_sface import write_float_model

import tfface
from tfface.core.folders import identity_of, list_images
from tfface.core.images import write_image
from tfface.core.threads import count_cores
from tfface.core.vectors import normalise
from tfface.core.video import read_frames
from tfface.runtime.detector_file import YUNET
from tfface.runtime.quality import FLOOR, discounted, poorness
from tfface.runtime.thresholds import Thresholds

# A thread a core, each with networks of its own, which is faster than OpenCV's own threads. It takes every nth frame.
_OPENCV = """
import sys, threading, concurrent.futures, cv2, numpy as np
detector, model, known, threads, every, *files = sys.argv[1:]
cv2.setNumThreads(1)
gallery, own = np.load(known), threading.local()
names, vectors = gallery["names"], gallery["vectors"]
def faces(image):
    if not hasattr(own, "nets"):
        own.nets = cv2.FaceDetectorYN.create(detector, "", (320, 320), 0.6), cv2.FaceRecognizerSF.create(model, "")
    finder, embedder = own.nets
    finder.setInputSize(image.shape[1::-1])
    found = finder.detect(image)[1]
    for face in [] if found is None else found[found[:, 2] >= 16]:
        vector = embedder.feature(embedder.alignCrop(image, face))[0]
        scores = vectors @ vector / np.linalg.norm(vector)
        yield names[scores.argmax()] if scores.max() > 0.363 else ""
def images(file):
    if file.endswith(".jpg"):
        yield cv2.imread(file)
        return
    video, number = cv2.VideoCapture(file), 0
    step = 1 if every == "all" else round(video.get(cv2.CAP_PROP_FPS) / 4)
    while video.grab():
        if number % step == 0:
            yield video.retrieve()[1]
        number += 1
def rows(file):
    return "".join(f"{file},{name}\\n" for image in images(file) for name in faces(image))
with concurrent.futures.ThreadPoolExecutor(int(threads)) as pool:
    print("source,person", "".join(pool.map(rows, files)), sep="\\n")
"""
_OPEN_GALLERY = """
import sys, time, numpy, tfface
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
opener = tfface.Gallery.load
before, start = peak(), time.perf_counter()
gallery = opener(sys.argv[1])
seconds = time.perf_counter() - start
gallery.nearest(numpy.ones((32, 128)))
print(f"opens in {seconds:.2f} s; with a search, takes {(peak() - before) / gallery.vectors.nbytes:.2f}x its vectors")
"""


def in_turns(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def enroll_some(data: Path, scratch: Path) -> Path:
    """One photo of 20 people, and one frame of three."""
    for person in sorted((data / "photos/people").iterdir())[:20]:
        (scratch / "known" / person.name).mkdir(parents=True)
        shutil.copy(min(person.iterdir()), scratch / "known" / person.name)
    for person in sorted((data / "videos/people").iterdir())[:3]:
        write_image(scratch / "known" / person.name / "1.jpg", next(read_frames(min(person.iterdir()))).pixels)
    tfface.enroll(images=scratch / "known", gallery=scratch / "gallery")
    gallery = tfface.Gallery.load(scratch / "gallery")
    np.savez(scratch / "gallery.npz", names=list(map(gallery.person_at, range(len(gallery)))), vectors=gallery.vectors)
    return scratch / "gallery"


def answers(table: Path) -> str:
    rows = list(csv.DictReader(table.read_text().splitlines()))
    named = {(row["source"], row["person"]) for row in rows if row["person"]}
    right = sum(Path(source).parent.name == person for source, person in named)
    return f"{len(rows):,} rows, {right} files named rightly, {len(named) - right} wrong names"


def report_speed(data: Path, scratch: Path, rounds: int) -> None:
    gallery = enroll_some(data, scratch)
    write_float_model(scratch / "float.onnx")
    loop = [sys.executable, "-c", _OPENCV, YUNET.cache_path, scratch / "float.onnx", f"{gallery}.npz", count_cores()]
    jobs = {
        "portraits": sorted(data.glob("photos/people/*/*.jpg")),
        "crowds": sorted(data.glob("photos/scenes/**/*.jpg")),
        "clips": sorted(data.glob("videos/people/*/*")),
        "turned_away.mp4": [data / "videos/turned_away.mp4"],
    }

    def command(name: str, *words: object) -> Callable[[], object]:
        def call() -> None:
            shown = subprocess.run(list(map(str, words)), check=True, capture_output=True).stdout
            if name != "tfface":
                (scratch / name).with_suffix(".csv").write_bytes(shown)

        return call

    for label, files in jobs.items():
        ours = [sys.executable, "-m", "tfface", "identify", f"--gallery={gallery}", f"--out={scratch / 'tfface.csv'}"]
        commands = {"tfface": [*ours, *files], "OpenCV": [*loop, "all", *files]}
        if files[0].suffix != ".jpg":
            commands["OpenCV at 4 frames a second"] = [*loop, "some", *files]
        seconds = in_turns({name: command(name, *words) for name, words in commands.items()}, rounds)
        for name, taken in seconds.items():
            found = answers((scratch / name).with_suffix(".csv"))
            print(f"{len(files)} {label}, {name}: {taken:.2f} s, {taken / seconds['tfface']:.2f}x; {found}", flush=True)


def report_gallery(scratch: Path, count: int = 1_000_000) -> None:
    import faiss

    rng, gallery, index = np.random.default_rng(0), tfface.Gallery("", 128), faiss.IndexFlatIP(128)
    gallery.add([f"person {number}" for number in range(count)], rng.standard_normal((count, 128), np.float32))
    gallery.save(scratch / "million")
    subprocess.run([sys.executable, "-c", _OPEN_GALLERY, scratch / "million"], check=True)
    index.add(gallery.vectors)
    for size in (1, 32):
        queries = normalise(rng.standard_normal((size, 128)), np.float32)
        if gallery.nearest(queries)[0].tolist() != index.search(queries, 1)[1][:, 0].tolist():
            raise SystemExit("FAISS finds other faces")
        calls = {"tfface": lambda q=queries: gallery.nearest(q), "FAISS": lambda q=queries: index.search(q, 1)}
        ours, theirs = in_turns(calls, 9).values()
        print(f"{size} queries: {1000 * ours:.0f} ms, FAISS {1000 * theirs:.0f} ms, {ours / theirs:.2f}x its time")


class Faces:
    def __init__(self, embedder: tfface.Embedder, folder: Path, names: list[str]) -> None:
        embeddings, self.qualities = embedder.assess([folder / name for name in names])
        self.vectors, self.people = normalise(embeddings, np.float32), np.array(list(map(identity_of, names)))
        self.usable = self.qualities >= FLOOR

    def scores(self, other: "Faces") -> np.ndarray:
        """What must exceed a threshold. -1 where there is no verdict."""
        shared = np.outer(poorness(self.qualities), poorness(other.qualities)).astype(np.float32)
        return np.where(np.outer(self.usable, other.usable), discounted(self.vectors @ other.vectors.T, shared), -1)


def report_search(clean: Faces, probes: Faces, thresholds: Thresholds) -> None:
    people, firsts = np.unique(clean.people, return_index=True)
    scores, rng = probes.scores(clean), np.random.default_rng(0)
    for size in (20, 600):
        strangers, found, limits = [], [], [thresholds.for_search(0.01, size, one) for one in probes.qualities]
        for _ in range(20):
            rows = rng.choice(firsts[clean.usable[firsts]], size, replace=False)
            named = scores[:, rows].max(1) > limits
            is_right = clean.people[rows][scores[:, rows].argmax(1)] == probes.people
            mated = np.isin(probes.people, clean.people[rows])
            strangers.append(named[~mated].mean())
            found += (named & is_right)[mated & ~np.isin(np.arange(len(mated)), rows)].tolist()
        print(
            f"  {size} of {len(people):,} enrolled, 20 draws: {np.mean(strangers):.2%} of strangers named "
            f"(at worst {max(strangers):.2%}), and {np.mean(found):.1%} of the enrolled"
        )


def report_misses(faces: Faces) -> None:
    cosines, same = faces.vectors @ faces.vectors.T, faces.people[:, None] == faces.people
    genuine = np.triu(same, 1)
    missed = cosines[genuine] <= np.quantile(cosines[~same], 0.999)
    quality = np.minimum.outer(faces.qualities, faces.qualities)[genuine]
    kept = missed[quality > np.quantile(quality, 0.2)]
    print(f"  misses at FAR 0.1%: {missed.mean():.1%}, and {kept.mean():.1%} without the poorest fifth of the pairs")


def report_rates(data: Path, model: Path | None, scratch: Path) -> None:
    embedder = tfface.Embedder(model, int8=True)
    if not (own := embedder.thresholds):
        raise SystemExit("the model has no threshold")
    names = list_images(data / "lfw/test")
    sets = {part: Faces(embedder, data / "lfw" / part, names) for part in ("test", "test_hard")}
    for part, faces in sets.items():
        matches, same = faces.scores(faces) > own.at(1e-3), faces.people[:, None] == faces.people
        print(f"{part}: {np.mean(~faces.usable):.2%} unusable; {matches[~same].mean():.3%} of impostor pairs match,")
        print(f"  and {matches[np.triu(same, 1)].mean():.2%} of genuine ones")
        report_search(sets["test"], faces, own)
        report_misses(faces)

    # A name starts with its event's number, and people of two events are strangers.
    event_of = {name: int(name.partition("_")[0]) for name in list_images(data / "wider")}
    (scratch / "half").mkdir()
    for name in (name for name, event in event_of.items() if event % 2):
        os.symlink(data / "wider" / name, scratch / "half" / name)
    measured = tfface.calibrate(model=model, unlabeled=scratch / "half", out=scratch / "half.json").thresholds
    others = [name for name, event in event_of.items() if not event % 2]
    faces, events = Faces(embedder, data / "wider", others), np.array([event_of[name] for name in others])
    strangers = events[:, None] != events
    cosines = (faces.vectors @ faces.vectors.T)[strangers]
    judged = faces.scores(faces)[strangers & np.outer(faces.usable, faces.usable)]
    print(f"wider: {np.mean(~faces.usable):.0%} unusable. FAR between the other events' usable faces:")
    for far in (1e-2, 1e-3, 1e-4):
        before, after = (np.mean(judged > thresholds.at(far)) / far for thresholds in (own, measured))
        print(f"  stated {far:g}: {after:.2f}x calibrated, {before:.2f}x uncalibrated")
    print(f"  stated 0.001, by cosine alone, with the unusable: {np.mean(cosines > measured.at(1e-3)) / 1e-3:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "gallery", "rates"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "speed" in flags.parts:
            report_speed(flags.data.resolve(), Path(scratch), flags.rounds)
        if "gallery" in flags.parts:
            report_gallery(Path(scratch))
        if "rates" in flags.parts:
            report_rates(flags.data.resolve(), flags.model, Path(scratch))


if __name__ == "__main__":
    main()
