import cv2
import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from support import faces
from tfface.evaluation.style_gap import style_gaps


def test_a_gap_shows_in_the_trait_that_changed():
    target = faces(100)
    assert max(style_gaps(target, target).values()) == 0

    darker = style_gaps(target // 2, target)
    brightness = [(batch @ [0.299, 0.587, 0.114]).mean(axis=(1, 2)) for batch in (target // 2, target)]
    assert darker["brightness"] == pytest.approx(wasserstein_distance(*brightness) / brightness[1].std(), rel=0.02)
    assert darker["fine detail"] < 0.2

    blurred = style_gaps(np.array([cv2.GaussianBlur(face, (0, 0), 2) for face in target]), target)
    assert blurred["fine detail"] > 2 > 0.05 > blurred["brightness"]
