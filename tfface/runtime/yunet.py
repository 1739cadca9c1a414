"""One pass of YuNet in onnxruntime, which gives what OpenCV's FaceDetectorYN does in about half the time."""

import cv2
import numpy as np

from tfface.core.forks import PerProcess

STRIDES = (8, 16, 32)
_OUTPUTS = [f"{part}_{stride}" for stride in STRIDES for part in ("cls", "obj", "bbox", "kps")]
OVERLAP = 0.3
_MOST_FACES = 5000


def _for_any_size(content: bytes) -> bytes:
    """The published file declares 640x640, though its operators take any multiple of 32."""
    from tfface.runtime.engines.onnx_file import messages

    model = messages.ModelProto.FromString(content)
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


class YuNet:
    """One instance may be shared between threads. Each call computes on its own thread alone."""

    def __init__(self, content: bytes) -> None:
        from tfface.runtime.engines.onnx import open_session  # here, as crops alone never need it

        model = _for_any_size(content)
        self._session = PerProcess(lambda: open_session(model, 1, fold_weights=True, any_size=True))

    def __call__(self, pixels: np.ndarray, min_score: float) -> np.ndarray:
        """Takes RGB uint8. A row is a box, five points and a score, and the best is first."""
        height, width = pixels.shape[:2]
        image = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        for plane, channel in zip(image[0, ::-1], cv2.split(pixels), strict=True):
            plane[:height, :width] = channel
        session = self._session.get()
        outputs = session.run(_OUTPUTS, {session.get_inputs()[0].name: image})
        found = []
        for level, stride in enumerate(STRIDES):
            is_face, is_object, boxes, points = (output[0] for output in outputs[4 * level : 4 * level + 4])
            squares = (is_face * is_object)[:, 0]
            if len(cells := np.flatnonzero(squares >= min_score**2)):
                corner = np.column_stack(np.divmod(cells, image.shape[3] // stride)[::-1])
                size = np.exp(boxes[cells, 2:].clip(max=10))
                places = [corner + boxes[cells, :2] - size / 2, size, points[cells] + np.tile(corner, 5)]
                found.append(np.column_stack([np.hstack(places) * stride, np.sqrt(squares[cells])]))
        if not found:
            return np.empty((0, 15))
        rows = np.concatenate(found)
        rows = rows[np.isfinite(rows).all(1)]
        kept = cv2.dnn.NMSBoxes(np.trunc(rows[:, :4]).tolist(), rows[:, 14].tolist(), 0, OVERLAP, top_k=_MOST_FACES)
        return rows[np.array(kept, np.intp)]
