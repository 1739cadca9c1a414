import numpy as np
import pytest

from tfface import InputError
from tfface.evaluation.face_views import FaceProtocol
from tfface.evaluation.foreground import without_backgrounds
from tfface.evaluation.views import Labeled, ViewProtocol, top_k


def coded(identities, views, shots=2):
    """One-pixel images whose red is the identity, green the view and blue the shot."""
    codes = np.indices((identities, views, shots)).reshape(3, -1).T
    return Labeled(codes.astype(np.uint8)[:, None, None], codes[:, 0], codes[:, 1])


def fit_one_channel(pixels, labels, classes):
    """A perfect judge of whichever channel its labels came from."""
    channel = 0 if np.array_equal(pixels[:, 0, 0, 0], labels) else 1
    return lambda images: (np.eye(256)[images[:, 0, 0, channel]][:, :classes], images[:, 0, 0])


def copy_the_input(pixels, _views, _noise):
    return pixels


def turn(pixels, views, _noise):
    pixels[:, 0, 0, 1] = views.argmax(axis=1)
    return pixels


def turn_into_one_person(pixels, views, noise):
    return turn(pixels * 0, views, noise)


@pytest.mark.parametrize(
    ("generate", "expected"),
    [(turn, (1, 1, 1)), (copy_the_input, (1, 1, 0)), (turn_into_one_person, (1 / 2, 1 / 8, 1))],
)
def test_only_a_generator_that_keeps_identity_and_turns_scores_on_both(generate, expected):
    protocol = ViewProtocol(coded(3, 4), coded(8, 4), 4, [2, 8], fit_one_channel)
    generated = protocol.other_views(generate)
    scores = protocol.score(generated)
    assert tuple(scores[name] for name in ("identity_top1_of_2", "identity_top1_of_8", "view_accuracy")) == expected
    assert set(protocol.score(protocol.inputs).values()) == {1}
    assert len(generated.pixels) == 8 * 4 * 3


def measure_codes(pixels):
    """The views are 10 degrees apart."""
    return np.eye(256)[pixels[:, 0, 0, 0]], 10.0 * pixels[:, 0, 0, 1]


@pytest.mark.parametrize(
    ("generate", "top1", "error"), [(turn, 1, 0), (copy_the_input, 1, None), (turn_into_one_person, 1 / 8, 0)]
)
@pytest.mark.parametrize("yaws", [(0, 10, 20, 30), None])
def test_faces_are_scored_on_real_turns_against_another_photo(generate, top1, error, yaws):
    protocol = FaceProtocol(coded(8, 4, shots=1), 4, [], measure_codes, yaws)
    generated = protocol.other_views(generate)
    scores = protocol.score(generated)
    # View 0 is enrolled. From the others, 1 to 3, 2 to 0, 3 to 0 and 3 to 1 are turns of 15 degrees or more.
    assert generated.views.tolist() == [3, 0, 0, 1] * 8
    assert scores["identity_top1_of_8"] == top1
    assert scores["yaw_error_degrees"] == (22.5 if error is None else error)


def test_a_view_with_no_face_is_nobody_and_far_off():
    protocol = FaceProtocol(coded(8, 4), 4, [], measure_codes, None)
    protocol._measure = lambda pixels: (np.zeros((len(pixels), 256)), np.full(len(pixels), np.nan))
    assert list(protocol.score(protocol.inputs).values()) == [0, 0, 0, 30]


def test_a_background_cannot_give_the_answer():
    images = np.random.default_rng(0).integers(0, 9, (2, 56, 56, 3), np.uint8)
    images += np.array([(0, 0, 200), (0, 150, 0)], np.uint8)[:, None, None]
    images[:, 18:38, 10:46] = (220, 40, 30)
    judge = without_backgrounds(lambda *_: lambda pixels: pixels)(images, np.arange(2), 2)
    expected = np.full((56, 56, 3), 128)
    expected[18:38, 10:46] = (220, 40, 30)
    np.testing.assert_array_equal(judge(images), [expected, expected])


def test_no_judge_learns_from_an_image_that_it_scores():
    lessons = []

    def fit(pixels, labels, classes):
        lessons.append({pixel.tobytes() for pixel in pixels})
        return fit_one_channel(pixels, labels, classes)

    protocol = ViewProtocol(coded(0, 4), coded(8, 4), 4, [], fit)
    assert [len(lesson) for lesson in lessons] == [32, 32]
    assert not {pixel.tobytes() for pixel in protocol.inputs.pixels} & set.union(*lessons)
    assert protocol.few_shot(turn, 1) == (1, 1)
    assert [len(lesson) for lesson in lessons[2:]] == [8, 32]


def test_more_classes_than_identities_is_an_error():
    with pytest.raises(InputError, match=r"20 classes.*there are 8"):
        ViewProtocol(coded(3, 4), coded(8, 4), 4, [20], fit_one_channel)


def test_top_k_counts_ties_against_the_true_class():
    logits, labels = np.array([[3, 2, 1], [1, 1, 1], [0, 5, 1]]), np.array([0, 0, 2])
    assert [top_k(logits, labels, k) for k in (1, 2, 3)] == [1 / 3, 2 / 3, 1]
