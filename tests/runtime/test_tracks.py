import numpy as np

from tfface.runtime.tracks import Sighting, Tracker

ROOM, STREET = np.zeros((16, 16, 3), np.int16), np.full((16, 16, 3), 15, np.int16)


def follow(frames, scenes=None):
    """Each frame lists (person, left, quality), five frames a second. Returns each track's people and times."""
    tracker = Tracker(0.4, 0.5, keep=True)
    for place, faces in enumerate(frames):
        seen = [Sighting(np.array([x, 0, 50, 60]), 0.9, np.eye(4)[who], good, place / 5) for who, x, good in faces]
        tracker.update(place / 5, seen, scenes[place] if scenes else ROOM)
    return tracker.finish()


def summary(tracks):
    return [({int(seen.vector.argmax()) for seen in track.sightings}, track.count) for track in tracks]


def test_two_people_who_cross_keep_their_tracks():
    assert summary(follow([[(0, x, 1), (1, 200 - x, 1)] for x in range(0, 201, 20)])) == [({0}, 11), ({1}, 11)]


def test_a_cut_to_another_person_in_the_same_place_ends_the_track():
    tracks = follow([[(0, 0, 1)]] * 4 + [[(1, 0, 1)]] * 4 + [[(0, 0, 1)]] * 4)
    assert summary(tracks) == [({0}, 4), ({1}, 4), ({0}, 4)]


def test_poor_frames_join_by_place_but_not_across_a_cut():
    frames = [[(0, 0, 1)]] * 3 + [[(3, 5, 0.2)]] * 3
    (track,) = follow(frames)
    assert track.pooled()[0].tolist() == [1, 0, 0, 0]
    assert track.pooled()[1] == 1
    assert summary(follow(frames, [ROOM] * 3 + [STREET] * 3)) == [({0}, 3), ({3}, 3)]


def test_a_short_absence_is_one_appearance_and_a_long_one_two():
    here = [[(0, 0, 1)]] * 2
    assert len(follow(here + [[]] * 5 + here)) == 1
    assert len(follow(here + [[]] * 15 + here)) == 2


def test_a_poor_face_in_one_frame_is_no_appearance():
    assert follow([[], [(0, 0, 0.2)], []]) == []
