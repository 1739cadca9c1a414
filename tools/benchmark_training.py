"""Training speed, input included, beside stock Keras and PyTorch: python tools/benchmark_training.py [PART ...]

Each measurement is a process of its own, on faces drawn for the purpose; rivals take turns, and the best round
counts. PyTorch may live in another environment (--torch_python). On a GPU host without TensorFlow, give
--backend=jax: tfface's methods then run under Keras's JAX backend, and the stock-Keras rows are left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tfface.core.images import write_image
from tfface.data.sources.synthetic import draw_face, write_sample_set

TOOLS = Path(__file__).parent
PEOPLE, VIEWS = 500, 5
PARTS = ("backbones", "augmenter", "views", "unlabeled", "recipes", "memory")
#: Batch sizes by network. The views' are the CompCars networks, at a quarter of the size on a CPU.
BATCH_SIZES = {
    "cpu": {"mobilefacenet": 32, "mbf": 32, "iresnet18": 16, "iresnet50": 20, "augmenter": 8, "views": 16},
    "gpu": {"mobilefacenet": 256, "mbf": 256, "iresnet18": 256, "iresnet50": 256, "augmenter": 8, "views": 64},
}
# Only an augmenter's cost matters here. It is made in another process, so that this one holds no device.
UNTRAINED_AUGMENTER = """
import pathlib, sys
from tfface.models import Generator, storage
from tfface.core.runs import Run
run = Run(pathlib.Path(sys.argv[1]))
run.finish(storage.save_model(storage.build_weights(Generator(blurs=True)), run.model))
"""


@dataclass(frozen=True)
class Bench:
    flags: argparse.Namespace
    root: Path

    @property
    def _environment(self) -> dict[str, str]:
        return {**os.environ, "KERAS_BACKEND": self.flags.backend}

    def _run(self, python: str, script: str, *arguments: str) -> dict:
        command = [python, str(TOOLS / script), *arguments, f"--seconds={self.flags.seconds}"]
        done = subprocess.run(command, capture_output=True, text=True, env=self._environment)
        if done.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def _batch(self, network: str) -> str:
        return f"--batch_size={BATCH_SIZES[self.flags.device][network]}"

    def ours(self, method: str, *arguments: str) -> dict:
        data = {
            "embedder": [f"--labeled={self.root / 'labeled'}", "--holdout=0"],
            "augmenter": [f"--labeled={self.root / 'labeled'}", f"--unlabeled={self.root / 'unlabeled'}"],
            "views": [f"--data={self.root / 'views.csv'}"],
        }
        return self._run(sys.executable, "training_tfface.py", method, *data[method], *arguments)

    def paper(self, backbone: str, *arguments: str) -> dict:
        return self.ours("embedder", "--config=paper", f"--backbone={backbone}", self._batch(backbone), *arguments)

    def peer(self, name: str, network: str, *arguments: str) -> dict | None:
        if name == "stock" and self.flags.backend == "jax":
            return None
        python = self.flags.torch_python if name == "torch" else sys.executable
        data = [f"--network={network}", f"--images={self.root / 'labeled'}", f"--classes={PEOPLE}"]
        return self._run(python, f"training_{name}.py", *data, self._batch(network), *arguments)

    def compare(self, label: str, ours, rival_name: str, rival) -> None:
        rounds = [(ours(), rival()) for _ in range(self.flags.rounds)]
        mine, theirs = (
            max(side, key=lambda found: found["images_per_second"] if found else 0)
            for side in zip(*rounds, strict=True)
        )
        rate, cells = mine["images_per_second"], ["", "", ""]
        if theirs:
            their_rate = theirs["images_per_second"]
            cells = [rival_name, f"{their_rate:,.1f}", f"{rate / their_rate:.2f}x"]
        print(f"| {label} | {rate:,.1f} | {mine['waiting']:.1%} | {' | '.join(cells)} |", flush=True)

    def with_unlabeled(self) -> list[str]:
        run = self.root / "augmenter"
        if not run.exists():
            subprocess.run(
                [sys.executable, "-c", UNTRAINED_AUGMENTER, run], check=True, capture_output=True, env=self._environment
            )
        return [f"--unlabeled={self.root / 'unlabeled'}", f"--augmenter={run}", "--augment_from=0"]

    def backbones(self) -> None:
        rivals = {"mobilefacenet": "stock", "mbf": "torch", "iresnet18": "torch"}
        if self.flags.device == "gpu":
            rivals = dict.fromkeys(("iresnet50", "mbf"), "torch")
        for network in self.flags.networks or rivals:
            rival = rivals.get(network, "torch")
            name = {"stock": "stock Keras", "torch": "PyTorch"}[rival]
            self.compare(network, lambda n=network: self.paper(n), name, lambda n=network, r=rival: self.peer(r, n))

    def augmenter(self) -> None:
        self.compare(
            "augmenter",
            lambda: self.ours("augmenter", "--config=paper"),
            "stock Keras",
            lambda: self.peer("stock", "augmenter"),
        )

    def views(self) -> None:
        size = ["--image_size=56", "--width_divisor=4"] if self.flags.device == "cpu" else []
        self.compare(
            "view generator",
            lambda: self.ours("views", "--config=compcars", "--generator_steps=1", self._batch("views"), *size),
            "stock Keras",
            lambda: self.peer("stock", "views", *size),
        )

    def unlabeled(self) -> None:
        self.compare(
            "iresnet50, DA + AN",
            lambda: self.paper("iresnet50", *self.with_unlabeled()),
            "its plain step",
            lambda: self.paper("iresnet50"),
        )

    def recipes(self) -> None:
        for method, arguments in (("embedder", self.with_unlabeled()), ("augmenter", []), ("views", [])):
            self.compare(
                f"the `cpu` recipe's {method}", lambda m=method, a=arguments: self.ours(m, *a), "", lambda: None
            )

    def memory(self) -> None:
        found = self.ours("embedder", *self.with_unlabeled(), "--batch_size=16", "--memory_steps=5000")
        print(f"\nResident MB at every 500 of 5,000 steps: {found['megabytes']}")


def draw_data(root: Path) -> None:
    write_sample_set(root, people=PEOPLE, shots=4, unlabeled=500)
    rows = ["path,identity,view,split"]
    for person in range(40):
        for view in range(VIEWS):
            write_image(root / f"views/{person}_{view}.jpg", draw_face(person, view))
            rows.append(f"views/{person}_{view}.jpg,{person},{view},{'test' if person < 2 else 'train'}")
    (root / "views.csv").write_text("\n".join(rows), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} [all]")
    parser.add_argument("--device", choices=BATCH_SIZES, default="cpu", help="which batch sizes and rivals to use")
    parser.add_argument("--backend", choices=("tensorflow", "jax"), default="tensorflow")
    parser.add_argument("--networks", nargs="+", choices=("mobilefacenet", "mbf", "iresnet18", "iresnet50"))
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=2)
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as root:
        draw_data(Path(root))
        print("| training | images a second | waiting for input | rival | its rate | ratio |\n" + "| --- " * 6 + "|")
        for part in flags.parts or PARTS:
            getattr(Bench(flags, Path(root)), part)()


if __name__ == "__main__":
    main()
