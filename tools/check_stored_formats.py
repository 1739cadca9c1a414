"""Checks that today's code opens whole what earlier releases stored.

python tools/check_stored_formats.py [--detector=FILE --photos=DIR] [COMMIT ...]

Each commit that fixes a format is taken from the git history, and makes runs, exports, embeddings and crops with its
own code. It needs the `dev` extra.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from versions import CHECKOUT, PEOPLE, TRAIN, Version, draw_data

import tfface
from tfface.core.quiet import start_tensorflow

#: What each commit can make besides runs, exports, embeddings and metrics.
COMMITS = {"353efe8": (), "3d66a3f": ("import", "align")}
# Enough for batch norm's statistics to settle. Until they do, a view generator gives every face the same output.
STEPS = 80

# Runs under every version: stores the outputs and the metadata of the models that it is given.
_PROBE = """
import dataclasses, json, pathlib, sys
import numpy as np, tfface
faces, found = sorted(pathlib.Path("../unlabeled").iterdir())[:4], {}
for path in sys.argv[2:]:
    if "augmenter" in path:
        output = (model := tfface.Augmenter(path)).augment(faces, seed=0)
    elif "views" in path:
        output = (model := tfface.ViewGenerator(path)).generate(faces, seed=0)
    else:
        output = (model := tfface.Embedder(path)).embed(faces)
    found |= {path: output, path + " info": model.info.to_json()}
np.savez(sys.argv[1], **found)
"""


def train(method: str, out: str) -> list[str]:
    return [*TRAIN[method], f"--steps={STEPS}", f"--out={out}"]


def saved_step(run: Path) -> int:
    if not (run / "checkpoint.npz").exists():
        return 0
    with np.load(run / "checkpoint.npz") as stored:
        return int(stored["step"])


def stop_half_way(old: Version, method: str) -> None:
    """Leaves the stopped run as METHOD_half, and a copy to finish as METHOD."""
    run = old.folder / f"{method}_half"
    with old.start("-m", "tfface", *train(method, run.name), "--checkpoint_seconds=0") as process:
        while process.poll() is None and saved_step(run) < STEPS // 2:
            time.sleep(0.01)
        process.terminate()
        output = process.communicate()[0]
    if not 0 < saved_step(run) < STEPS:
        raise SystemExit(f"{output[-3000:]}\nFAILED to stop the {method} half-way")
    shutil.copytree(run, old.folder / method)


def write_inputs(root: Path) -> None:
    """Ten folds of pairs, and PyTorch weights as the importer's tests draw them."""
    draw_data(root)
    rows = [f"10 {PEOPLE // 10}"]
    for fold in np.split(np.arange(PEOPLE), 10):
        rows += [f"drawn_{person:03d} 1 2" for person in fold]
        rows += [f"drawn_{person:03d} 3 drawn_{(person + 1) % PEOPLE:03d} 4" for person in fold]
    (root / "pairs.txt").write_text("\n".join(rows), encoding="utf-8")

    start_tensorflow()
    sys.path += [str(CHECKOUT / "tests"), str(CHECKOUT / "tests/cli")]
    from test_import import Reference, reference
    from torch_files import save_zip

    save_zip(reference(Reference.mbf, 64)[0], root / "weights.pt")


def make_models(old: Version, imports: bool) -> list[str]:
    for method in TRAIN:
        stop_half_way(old, method)
        # Only the augmenter cannot wait, as the embedder trains with it.
        if method == "augmenter":
            old.tfface(train(method, method))
    exports = [f"{method}.{suffix}" for method in TRAIN for suffix in ("tflite", "onnx")]
    old.tfface(
        *(train(method, method) for method in ("embedder", "views")),
        *(["export", f"--model={Path(name).stem}", f"--out={name}"] for name in exports),
        *[["import", "--weights=../weights.pt", "--out=imported"]] * imports,
    )
    return [*TRAIN, *exports, *["imported"] * imports]


def assert_holds(now: object, then: object, name: str) -> None:
    """Today's JSON may have further keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{name}, {key}")
    else:
        np.testing.assert_equal(now, then, err_msg=name)


def assert_same_output(now: np.ndarray, then: np.ndarray, name: str) -> float:
    """Kernels change between versions, so this allows for rounding. Returns the largest difference."""
    tolerance = 1 if then.dtype == np.uint8 else 1e-4 * np.abs(then).max()
    assert np.abs(then[0] - then[1].astype(float)).max() > tolerance, f"{name}: all faces give one output"
    np.testing.assert_allclose(now.astype(float), then, rtol=0, atol=tolerance, err_msg=name)
    return np.abs(now.astype(float) - then).max()


def check_models(old: Version, today: Version, models: list[str]) -> None:
    stopped = {f"{method}_half": saved_step(old.folder / f"{method}_half") for method in TRAIN}
    commands = []
    for method in TRAIN:
        # A run that was killed after its last checkpoint must end as the model that the old code finished.
        shutil.copytree(old.folder / method, old.folder / f"{method}_last", ignore=shutil.ignore_patterns("model.*"))
        commands += [train(method, f"{method}_{stage}") for stage in ("half", "last")]
    log = today.tfface(*commands)
    for run, step in stopped.items():
        assert f"Resuming {run} at step {step} of {STEPS}" in log, log
        assert saved_step(old.folder / run) == STEPS
        print(f"  {run}: resumed at step {step} of {STEPS}, and finished")

    old.python("-c", _PROBE, "then.npz", *models)
    today.python("-c", _PROBE, "now.npz", *models, *stopped, *(f"{method}_last" for method in TRAIN))
    then, now = (np.load(old.folder / name) for name in ("then.npz", "now.npz"))
    for name in models:
        assert_holds(*(json.loads(str(found[f"{name} info"])) for found in (now, then)), name)
        print(f"  {name}: the same metadata, and outputs within {assert_same_output(now[name], then[name], name):.1g}")
    for method in TRAIN:
        difference = assert_same_output(now[f"{method}_last"], then[method], f"{method}_last")
        print(f"  {method}_last: the last checkpoint gives the finished model's outputs, within {difference:.1g}")


def check_embeddings(old: Version, today: Version) -> None:
    score = ["evaluate", "pairs", "--embeddings=faces.npz", "--pairs=../pairs.txt"]
    old.tfface(["embed", "--model=embedder.tflite", "--images=../labeled", "--out=faces.npz"], [*score, "--out=then"])
    today.tfface([*score, "--out=now"])
    gallery = tfface.Embeddings.load(old.folder / "faces.npz")
    with np.load(old.folder / "faces.npz") as stored:
        for name in set(stored) - {"format_version"}:
            np.testing.assert_array_equal(getattr(gallery, name), stored[name], err_msg=name)
    first = old.folder.parent / "labeled" / gallery.paths[0]
    cosines = tfface.Embedder(old.folder / "embedder.onnx").search(gallery, [first])
    np.testing.assert_allclose(cosines[0, 0], 1, atol=1e-4)
    assert_holds(*(json.loads((old.folder / out / "metrics.json").read_bytes()) for out in ("now", "then")), "metrics")
    print(f"  faces.npz: {len(gallery.paths)} embeddings open, can be searched, and give the same metrics.json")


def check_crops(old: Version, today: Version, detector: Path, photos: Path) -> None:
    def crops() -> dict[Path, tuple[int, bytes]]:
        files = [path for path in (old.folder / "crops").rglob("*") if path.is_file()]
        return {
            path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files if ".tfface-align" not in path.parts
        }

    command = ["align", f"--images={photos.resolve()}", f"--detector={detector.resolve()}", "--out=crops"]
    old.tfface(command)
    before, output = crops(), today.tfface(command)
    assert re.search(r"from ([\d,]+) photos \(\1 done earlier\)", output), output
    assert crops() == before, "align changed its crops"
    print(f"  crops: align finds every photo done, and leaves all {len(before)} crops alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commits", nargs="*", help=f"any of {', '.join(COMMITS)} [all]")
    parser.add_argument("--detector", type=Path, help="YuNet's .onnx file")
    parser.add_argument("--photos", type=Path, help="a folder of readable photos with faces in them")
    flags = parser.parse_args()
    if unknown := set(flags.commits) - set(COMMITS):
        parser.error(f"{', '.join(unknown)} fixes no format")
    sys.stdout.reconfigure(line_buffering=True)
    for commit in flags.commits or COMMITS:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch).resolve()
            write_inputs(root)
            old, today = Version(commit, root / "stored"), Version(None, root / "stored")
            print(f"What {commit} stored:")
            check_models(old, today, make_models(old, "import" in COMMITS[commit]))
            check_embeddings(old, today)
            if "align" in COMMITS[commit] and flags.detector and flags.photos:
                check_crops(old, today, flags.detector, flags.photos)
            elif "align" in COMMITS[commit]:
                print("  crops: SKIPPED, as they need --detector and --photos")


if __name__ == "__main__":
    main()
