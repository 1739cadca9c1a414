"""Do exports give tfface's own embeddings elsewhere? python tools/check_runtimes.py --model=RUN --faces=DIR --out=DIR

OpenCV is always checked, and each other runtime if its environment is given. --arm is a conda-forge prefix, made by
`micromamba create -p DIR --platform linux-aarch64 python=3.14 sysroot_linux-aarch64 libstdcxx`. It gets the base
install's wheels for Arm, and runs under qemu-aarch64-static.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tfface
from tfface.core.folders import list_images
from tfface.core.images import read_face
from tfface.core.vectors import cosines
from tfface.export.options import FLOORS
from tfface.runtime.survey import sample

ROOT = Path(__file__).parents[1]
FORMS = {
    "fp32.tflite": {},
    "fp16.tflite": {"precision": "fp16"},
    "int8.tflite": {"precision": "int8"},
    "integer.tflite": {"precision": "int8", "full_integer": True},
    "fp32.onnx": {},
    "int8.onnx": {"precision": "int8"},
    "opencv.onnx": {"input": "opencv"},
    "insightface.onnx": {"input": "insightface"},
}
NEOVERSE_N1 = """processor : {}
Features : fp asimd fphp asimdhp asimdrdm asimddp
CPU implementer : 0x41
CPU architecture: 8
CPU variant : 0x3
CPU part : 0xd0c
CPU revision : 1

"""
TFLITE = [name for name in FORMS if name.endswith(".tflite")]


def emulated_python(prefix: Path, site: Path) -> list[object]:
    if not site.exists():
        platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 35)]
        wheels = ["--only-binary=:all:", "--python-version=3.14", "--platform=manylinux2014_aarch64", *platforms]
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *wheels, f"--target={site}", ROOT], check=True)
    # Old versions of qemu show the host's processor there, on which both runtimes crash as they start.
    (root := prefix / "aarch64-conda-linux-gnu/sysroot").joinpath("proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(NEOVERSE_N1.format(core) for core in range(os.cpu_count())))
    variables = "-cpu", "neoverse-n1", "-E", f"PYTHONPATH={site}", "-E", f"LD_LIBRARY_PATH={prefix / 'lib'}"
    return [
        "qemu-aarch64-static",
        "-L",
        root,
        *variables,
        prefix / "bin/python3.14",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "faces", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--arm", type=Path)
    parser.add_argument("--tflite_python", help="has tflite-runtime 2.14")
    parser.add_argument("--peers_python", help="has mediapipe and insightface")
    parser.add_argument("--count", type=int, default=16)
    flags = parser.parse_args()
    checks = [("OpenCV", [sys.executable], "opencv", ["opencv.onnx"])]
    if flags.peers_python:
        checks.append(("InsightFace", [flags.peers_python], "insightface", ["insightface.onnx"]))
        checks.append(("MediaPipe", [flags.peers_python], "mediapipe", ["fp32.tflite", "int8.tflite"]))
    if flags.tflite_python:
        checks.append(("TFLite 2.14", [flags.tflite_python], "tflite_runtime", TFLITE))
    if flags.arm:
        python = emulated_python(flags.arm, flags.out / "arm")
        checks.append(("tfface", python, "tfface_itself", ["fp32.tflite", "int8.tflite", "fp32.onnx", "int8.onnx"]))

    faces = np.array([read_face(flags.faces / name, 112) for name in sample(list_images(flags.faces), flags.count)])
    flags.out.mkdir(parents=True, exist_ok=True)
    np.save(given := flags.out / "faces.npy", faces)
    failed, found = False, flags.out / "embeddings.npy"
    for label, python, probe, forms in checks:
        for form in forms:
            if not (model := flags.out / form).exists():
                tfface.export_model(model=flags.model, calibration=flags.faces, out=model, **FORMS[form])
            command = [*python, ROOT / "tools/runtime_probes.py", probe, model, given, found]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                print(f"{label}, {form}: FAILED ({done.returncode}): {done.stderr[-600:]}")
                failed = True
                continue
            precision = FORMS[form].get("precision", "fp32")
            reference, floor = model, 0.999 if precision == "int8" else 0.9999
            # Another version rounds int8 in other places, so it is held to what an export is.
            if probe == "tflite_runtime":
                reference, floor = flags.out / "fp32.tflite", FLOORS["embedder"][precision].worst
            worst = cosines(np.load(found), tfface.Embedder(reference, align=False).embed(faces)).min()
            failed |= not worst >= floor
            print(f"{label} on {done.stdout.split()[-1]}, {form}: worst cosine {worst:.6f} (floor {floor})", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
