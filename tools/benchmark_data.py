"""Times opening and reading a large .rec, folder and list, which it makes from drawn faces and deletes. For Linux.

python tools/benchmark_data.py [--records=5000000] [--files=1000000] [--threads=2] [--cold] [--scratch=DIR]

A million records take 2.2 GB of disk. "ready" adds the holdout and the fingerprints to "open": it is all that training
does with the data before TensorFlow starts.
"""

import argparse
import io
import multiprocessing
import os
import re
import struct
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from tfface.core.drawn_faces import draw_face
from tfface.core.options import EmbedderOptions
from tfface.data.sources.faces import load_labeled
from tfface.data.sources.recordio import MAGIC
from tfface.workflows.validation import split_faces

FACES_EACH = 50
DRAWN_PEOPLE = 20
BATCH = 128
READ = 100 * BATCH


def drawn_jpegs() -> list[bytes]:
    jpegs = []
    for index in range(DRAWN_PEOPLE * FACES_EACH):
        Image.fromarray(draw_face(*divmod(index, FACES_EACH))).save(file := io.BytesIO(), "JPEG")
        jpegs.append(file.getvalue())
    return jpegs


def record(labels: tuple[int, ...], image: bytes = b"") -> bytes:
    data = struct.pack(f"<If16x{len(labels)}f", len(labels), 0, *labels) + image
    return struct.pack("<II", MAGIC, len(data)) + data + bytes(-len(data) % 4)


def write_index(path: Path, keys: list[int], offsets: list[int]) -> None:
    with path.open("w") as file:
        file.writelines(map("{}\t{}\n".format, keys, offsets))


def write_images(rec: Path, jpegs: list[bytes], count: int) -> list[int]:
    """Writes the drawn faces over and over under new identities. Returns the records' offsets."""
    records = [record((0,), jpeg) for jpeg in jpegs]
    block = np.frombuffer(bytearray(b"".join(records)), "<f4")
    starts = np.cumsum([0, *map(len, records[:-1])])
    with rec.open("wb") as file:
        for first in range(0, count, len(jpegs)):
            block[starts // 4 + 8] = np.arange(first, first + len(jpegs)) // FACES_EACH
            file.write(block)
    return (np.arange(count // len(jpegs))[:, None] * block.nbytes + starts).ravel().tolist()


def append_identity_records(rec: Path, offsets: list[int]) -> None:
    count = len(offsets)
    ranges = [(key, key + FACES_EACH) for key in range(1, count + 1, FACES_EACH)]
    with rec.open("ab") as file:
        for labels in [*ranges, (count + 1, count + 1 + len(ranges))]:
            offsets.append(file.tell())
            file.write(record(labels))
    write_index(rec.with_suffix(".idx"), [*range(1, len(offsets)), 0], offsets)


def write_folder(root: Path, jpegs: list[bytes], count: int) -> None:
    """Writes people/, of hard links, and list.csv."""
    for index, jpeg in enumerate(jpegs):
        (root / f"{index}.jpg").write_bytes(jpeg)
    with (root / "list.csv").open("w") as listing:
        listing.write("path,identity\n")
        for index in range(count):
            person = f"person_{index // FACES_EACH:07d}"
            if index % FACES_EACH == 0:
                (root / "people" / person).mkdir(parents=True)
            name = f"people/{person}/{index:08d}.jpg"
            os.link(f"{root}/{index % len(jpegs)}.jpg", f"{root}/{name}")
            listing.write(f"{name},{person}\n")


def measure(path: Path, count: int, threads: int) -> str:
    start, cpu_start = time.perf_counter(), time.process_time()
    faces = load_labeled([path])
    opened = time.perf_counter()
    split = split_faces(faces, None, None, EmbedderOptions().holdout, None)
    rest, pairs = split.labeled, split.pairs
    assert pairs
    assert pairs.fingerprint() != rest.fingerprint()
    ready, cpu = time.perf_counter(), time.process_time() - cpu_start
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    assert np.array_equal(faces.labels, np.arange(count) // FACES_EACH)

    batches = np.random.default_rng(0).integers(count, size=(READ // BATCH, BATCH))
    reading = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        read = sum(pool.map(lambda batch: len(np.stack([faces.read(index)[0] for index in batch])), batches))
    rate = read / (time.perf_counter() - reading)
    assert not faces.unreadable
    return f"{opened - start:.1f} | {ready - start:.1f} | {cpu:.1f} | {peak:,.0f} | {rate:,.0f}"


def forget(folder: Path) -> None:
    """Drops the folder's files from the page cache."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=5_000_000, help="in whole thousands; 0 leaves the .rec out")
    parser.add_argument("--files", type=int, default=1_000_000, help="0 leaves the folder and the list out")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cold", action="store_true", help="read the .rec from the disk, not from the page cache")
    parser.add_argument("--scratch", type=Path, help="where to make the data")
    flags, jpegs = parser.parse_args(), drawn_jpegs()

    def report(title: str, path: Path, count: int) -> None:
        if flags.cold and path.suffix == ".rec":
            forget(path.parent)
        # A new process, so that the peak is this source's alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(f"| {title} | {count:,} | {pool.submit(measure, path, count, flags.threads).result()} |", flush=True)

    print("| source | faces | open, s | ready, s | ready, CPU s | peak MB | shuffled faces/s |")
    print("| --- " * 7 + "|")
    if count := flags.records // len(jpegs) * len(jpegs):
        with tempfile.TemporaryDirectory(dir=flags.scratch) as scratch:
            rec = Path(scratch, "train.rec")
            offsets = write_images(rec, jpegs, count)
            report(".rec without an .idx", rec, count)
            write_index(rec.with_suffix(".idx"), list(range(count)), offsets)
            report(".rec of images only", rec, count)
            append_identity_records(rec, offsets)
            report(".rec with identity records", rec, count)
    if flags.files:
        with tempfile.TemporaryDirectory(dir=flags.scratch) as scratch:
            write_folder(Path(scratch), jpegs, flags.files)
            report("folder", Path(scratch, "people"), flags.files)
            report("CSV list", Path(scratch, "list.csv"), flags.files)


if __name__ == "__main__":
    main()
