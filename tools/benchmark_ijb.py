"""Times `evaluate ijb` on a made-up set of IJB-C's size, stage by stage and as a command. For Linux.

python tools/benchmark_ijb.py [--folder=DIR] [--scale=1]

It writes 1.3 GB. With --folder, the set is kept there for the next run.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmark_commands import measure

from tfface.data.protocols.ijb import read_ijb
from tfface.evaluation.ijb import IJB_FARS, pool_ijb, verify_templates
from tfface.runtime.alignment import TEMPLATE
from tfface.runtime.embeddings import Embeddings

FACES, PEOPLE, PROBES, PAIRS, SIZE = 469_375, 3_531, 19_593, 15_658_489, 512


def write_set(root: Path, scale: float) -> None:
    """Each person has one gallery template. Pairs set those against the probes, as in IJB-C."""
    rng, meta = np.random.default_rng(0), root / "meta"
    meta.mkdir(parents=True)
    faces, people, probes = (round(count * scale) for count in (FACES, PEOPLE, PROBES))
    subjects = np.concatenate([np.arange(people), rng.integers(people, size=probes)])
    numbers = np.sort(rng.choice(8 * len(subjects), len(subjects), replace=False))
    templates = np.sort(
        np.concatenate([np.arange(len(numbers)), rng.integers(len(numbers), size=faces - len(numbers))])
    )
    media, names = 6 * templates + rng.integers(6, size=faces), [f"{face + 1}.jpg" for face in range(faces)]

    points = " ".join(f"{value:.3f}" for value in TEMPLATE.ravel())
    with (meta / "ijbc_face_tid_mid.txt").open("w") as file:
        file.writelines(f"{a} {b} {c}\n" for a, b, c in zip(names, numbers[templates], media, strict=True))
    with (meta / "ijbc_name_5pts_score.txt").open("w") as file:
        file.writelines(f"{name} {points} {rng.uniform(0.1, 1):.3f}\n" for name in names)
    lists = np.digitize(templates, [people // 2, people])
    for index, name in enumerate(("gallery_G1", "gallery_G2", "probe_mixed")):
        with (meta / f"ijbc_1N_{name}.csv").open("w") as file:
            file.write("TEMPLATE_ID,SUBJECT_ID,FILENAME,SIGHTING_ID,FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT\n")
            file.writelines(f"{numbers[t]},{subjects[t]},img/{t}.jpg,1,9,9,99,99\n" for t in templates[lists == index])
    share = (PAIRS - PROBES) / (PROBES * (PEOPLE - 1))
    with (meta / "ijbc_template_pair_label.txt").open("w") as file:
        for person, first in enumerate(numbers[:people].tolist()):
            same = subjects[people:] == person
            chosen = same | (rng.random(probes) < share)
            pairs = zip(numbers[people:][chosen].tolist(), same[chosen].astype(int).tolist(), strict=True)
            file.writelines(f"{first} {second} {label}\n" for second, label in pairs)

    centres = rng.standard_normal((people, SIZE), np.float32)[subjects]
    centres += rng.uniform(0.5, 3, (len(subjects), 1)) * rng.standard_normal(centres.shape, np.float32)
    embeddings = rng.standard_normal((faces, SIZE), np.float32)
    embeddings *= 3
    embeddings += centres[templates]
    Embeddings(names, embeddings).save(root / "embeddings.npz")


@contextlib.contextmanager
def timed(stage: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{stage:<28}{time.perf_counter() - wall:6.2f} s ({time.process_time() - cpu:.2f} s of CPU)")


def time_stages(root: Path) -> None:
    with timed("reading the lists"):
        protocol = read_ijb("IJB-C", root / "meta")
    with timed("reading the embeddings"):
        embeddings = Embeddings.load(root / "embeddings.npz").embeddings
    print(f"{len(protocol.faces):,} faces and {len(protocol.pairs):,} pairs")
    with timed("pooling, scoring and TAR"):
        with timed("  pooling"):
            templates = pool_ijb(protocol, embeddings, np.arange(len(embeddings)))
        with timed("  scoring"):
            scores = verify_templates(protocol, templates)
        with timed("  TAR"):
            scores.tar_metrics(IJB_FARS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="the share of IJB-C's faces and templates")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.folder or Path(scratch)
        if not (root / "embeddings.npz").exists():
            write_set(root, arguments.scale)
        time_stages(root)
        flags = [f"--root={root}", f"--embeddings={root / 'embeddings.npz'}", f"--out={scratch}/scores"]
        seconds, megabytes = measure("evaluate", "ijb", *flags)
        print(f"{'the command, 1:1 and 1:N':<28}{seconds:6.2f} s, {megabytes:,.0f} MB at its peak")


if __name__ == "__main__":
    main()
