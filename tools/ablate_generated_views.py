"""Do generated views help an embedder whose people have one photo each?

python tools/ablate_generated_views.py --views=RUN --labeled=DIR --pairs=FILE --images=DIR --out=DIR

Both embedders take the `cpu` recipe for the same steps, on each person's first photo: alone, and with its views.
"""

import argparse
import logging
import shutil
from pathlib import Path

from benchmark_adapt import crops, tar

import tfface


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("views", "labeled", "pairs", "images", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--people", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch_size", type=int, default=64)
    flags = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    real, turned, generator = flags.out / "real", flags.out / "turned", flags.out / "views.tflite"
    for person in sorted(flags.labeled.iterdir())[: flags.people]:
        (real / person.name).mkdir(parents=True, exist_ok=True)
        shutil.copy2(crops(person)[0], real / person.name)
    if not turned.exists():
        tfface.export_model(model=flags.views, out=generator)
        tfface.generate_images(model=generator, images=real, views="-15,15", out=turned)
    for name, labeled in {"one_photo": [real], "with_views": [real, turned]}.items():
        options = {"steps": flags.steps, "batch_size": flags.batch_size, "holdout": 0, "reports": 1}
        run = tfface.train_embedder(labeled=labeled, out=flags.out / name, **options)
        model = tfface.export_model(model=run, out=flags.out / f"{name}.tflite").path
        found = tfface.embed_images(model=model, images=flags.images, out=(store := flags.out / f"{name}.npz"))
        accuracy = tfface.evaluate_pairs(embeddings=store, pairs=flags.pairs).accuracy
        print(f"{name}: accuracy {100 * accuracy:.1f}, TAR at FAR 0.1% {tar(found):.1f}", flush=True)


if __name__ == "__main__":
    main()
