import av
import numpy as np
import pytest

from support import write_video
from tfface import InputError
from tfface.core.video import read_frames


def greys(count):
    return [np.full((48, 64, 3), 8 * level, np.uint8) for level in range(count)]


def test_frames_are_taken_by_their_times_however_uneven(tmp_path):
    times = [0, 0.03, 0.06, 0.21, 0.22, 1.5, 1.55, 1.61, 4]
    frames = list(read_frames(write_video(tmp_path / "a.MKV", greys(9), times), rate=5))
    assert [frame.time for frame in frames] == [0, 0.21, 1.5, 1.61, 4]
    assert [round(frame.pixels.mean() / 8) for frame in frames] == [0, 3, 5, 7, 8]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phones_rotation_is_obeyed(turns, tmp_path):
    upright = np.zeros((64, 48, 3), np.uint8)
    upright[:20, :20] = (255, 0, 0)
    path = write_video(tmp_path / "a.mp4", [np.rot90(upright, -turns)] * 2, rotation=90 * turns)
    assert np.abs(next(read_frames(path)).pixels - upright.astype(int)).mean() < 4


def test_squeezed_pixels_are_widened(tmp_path):
    assert next(read_frames(write_video(tmp_path / "a.mp4", greys(2), stretch=2))).pixels.shape == (48, 128, 3)


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mp4", greys(2), title="CafeX")
    path.write_bytes(path.read_bytes().replace(b"CafeX", b"Caf\xe9 "))
    assert len(list(read_frames(path))) == 1


def test_a_file_that_is_cut_short_gives_its_frames_and_then_says_so(tmp_path):
    noise = list(np.random.default_rng(0).integers(0, 256, (60, 48, 64, 3), np.uint8))
    path, times = write_video(tmp_path / "a.mkv", noise), []
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.mkv: is cut short"):
        times.extend(frame.time for frame in read_frames(path))
    assert 2 < times[-1] < 3.2


@pytest.mark.parametrize("content", [b"", b"text" * 100, b"ffconcat version 1.0\nfile real.mp4\n"])
def test_what_is_no_video_is_named_and_opens_no_other_file(content, tmp_path, monkeypatch):
    monkeypatch.chdir(write_video(tmp_path / "real.mp4", greys(2)).parent)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4: is (empty|damaged, or not a video)"):
        list(read_frames(tmp_path / "a.mp4"))


def test_sound_alone_is_named(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(InputError, match="has no video"):
        list(read_frames(tmp_path / "a.mp4"))


def test_times_start_at_zero_and_shuffled_ones_do_not_add_up(tmp_path):
    late = write_video(tmp_path / "late.mkv", greys(20), [10 + place / 10 for place in range(20)])
    assert [frame.time for frame in read_frames(late, 5)] == [place / 5 for place in range(10)]
    # B-frames, whose order AVI cannot record.
    times = [frame.time for frame in read_frames(write_video(tmp_path / "a.avi", greys(30), preset="medium"))]
    assert 2.4 < times[-1] < 3.2
