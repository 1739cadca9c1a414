"""Kills each method's run at random moments, and checks that it ends with the weights of a run left alone.

python tools/check_kills.py [--kills=10]. A kill is SIGKILL, and a checkpoint is saved after every step, so some
kills land inside a save.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmark_training import draw_data


def start(command: list[str], out: Path) -> subprocess.Popen:
    arguments = [sys.executable, "-m", "tfface", "train", *command, f"--out={out}"]
    with out.with_suffix(".log").open("w") as log:
        return subprocess.Popen(arguments, stdout=log, stderr=log)


def ended(out: Path, status: int) -> SystemExit:
    return SystemExit(f"{out.name} ended with status {status}:\n{out.with_suffix('.log').read_text()[-2000:]}")


def stored(out: Path) -> dict[str, np.ndarray]:
    with np.load(out / "checkpoint.npz") as arrays:
        return dict(arrays)


def kill_once(command: list[str], out: Path, rng: random.Random) -> None:
    """Lets the run save a few times, and then part of another step."""
    process, saves, checkpoint = start(command, out), [], out / "checkpoint.npz"
    wanted, last = rng.randint(2, 4), checkpoint.exists() and checkpoint.stat().st_mtime_ns
    while len(saves) < wanted:
        if process.poll() is not None:
            raise ended(out, process.returncode)
        if (stamp := checkpoint.exists() and checkpoint.stat().st_mtime_ns) != last:
            saves, last = [*saves, time.monotonic()], stamp
        time.sleep(0.002)
    time.sleep(rng.random() * min(np.diff(saves)))
    process.kill()
    process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    flags, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        draw_data(root)
        faces = [f"--labeled={root / 'labeled'}", f"--unlabeled={root / 'unlabeled'}"]
        commands = {
            "augmenter": [*faces, "--crop=32"],
            "embedder": [
                *faces,
                f"--augmenter={root / 'augmenter_alone'}",
                "--batch_size=16",
                "--class_share=0.5",
                "--reuse=2",
                # Early, so that kills land on both sides of it.
                "--augment_from=0.2",
            ],
            "views": [f"--data={root / 'views.csv'}", "--batch_size=8", "--cnc_size=14"],
        }
        for method, arguments in commands.items():
            command = [method, *arguments, f"--steps={7 * flags.kills}", "--reports=1"]
            alone, killed, steps, in_saves = root / f"{method}_alone", root / f"{method}_killed", [], 0
            for _ in range(flags.kills):
                kill_once([*command, "--checkpoint_seconds=0"], killed, rng)
                steps.append(int(stored(killed)["step"]))
                in_saves += any(killed.glob(".checkpoint.*"))
            for out in (alone, killed):
                if status := start(command, out).wait():
                    raise ended(out, status)
            np.testing.assert_equal(stored(killed), stored(alone))
            print(f"{method}: equal to the bit, after kills at steps {steps} ({in_saves} inside a save)", flush=True)


if __name__ == "__main__":
    main()
