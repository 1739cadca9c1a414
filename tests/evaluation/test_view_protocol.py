import numpy as np
import pytest

from tfface import InputError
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
    generated = protocol.other_views(generate, protocol.inputs)
    metrics = protocol.scores(generated, None).metrics()
    assert (
        tuple(metrics["generated"][name] for name in ("identity_top1_of_2", "identity_top1_of_8", "view_accuracy"))
        == expected
    )
    assert set(metrics["real"].values()) == {1}
    assert metrics["generated_images"] == 8 * 4 * 3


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
