"""Embeds faces in one runtime, for check_runtimes.py: PYTHON runtime_probes.py RUNTIME MODEL FACES.npy OUT.npy

It runs in that runtime's own environment, which may have an old Python and no tfface.
"""

import platform
import sys

import numpy as np


def tfface_itself(model, faces):
    import tfface

    return tfface.Embedder(model, align=False).embed(faces)


def tflite_runtime(model, faces):
    from tflite_runtime.interpreter import Interpreter

    run = Interpreter(model).get_signature_runner()
    return [run(image=face[None].astype(np.float32))["embedding"][0] for face in faces]


def mediapipe(model, faces):
    import mediapipe as mp

    with mp.tasks.vision.ImageEmbedder.create_from_model_path(model) as embedder:
        return [embedder.embed(mp.Image(mp.ImageFormat.SRGB, face)).embeddings[0].embedding for face in faces]


def opencv(model, faces):
    import cv2

    recognizer = cv2.FaceRecognizerSF.create(model, "")
    return [recognizer.feature(face[..., ::-1].copy())[0].copy() for face in faces]


def insightface(model, faces):
    from insightface.model_zoo import get_model

    return get_model(model, providers=["CPUExecutionProvider"]).get_feat([face[..., ::-1].copy() for face in faces])


if __name__ == "__main__":
    name, model, faces, out = sys.argv[1:]
    np.save(out, np.array(globals()[name](model, np.load(faces))))
    print(platform.machine())
