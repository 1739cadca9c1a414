import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from identification_reference import nearest_point_by_sklearn, ranks_by_loops, tpir_by_loops, write_projection

from support import run_cli, run_python, unit
from tfface import InputError
from tfface.core import files
from tfface.core.drawn_faces import draw_face
from tfface.core.images import write_image
from tfface.data.protocols.ijb import read_ijb, read_subjects
from tfface.data.protocols.ijbs import read_ijbs
from tfface.data.tables import read_array
from tfface.evaluation.identification import REPORTED_RANKS
from tfface.runtime.alignment import TEMPLATE
from tfface.runtime.embeddings import Embeddings
from tfface.workflows import ijb_embeddings as crop_embeddings

FACES, POINTS, PAIRS = (f"ijbc_{name}.txt" for name in ("face_tid_mid", "name_5pts_score", "template_pair_label"))
PROBES = "ijbc_1N_probe_mixed.csv"


def write_lines(path, rows, separator=" "):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def write_ijb(root, people=24, probes=120, faces=600, prefix="ijbc", halves=("G1", "G2")):
    """Templates have scattered numbers, faces are in no order, and media numbers recur between templates."""
    rng = np.random.default_rng(0)
    numbers = rng.choice(50_000, people + probes, replace=False).tolist()
    subject = {number: place % people for place, number in enumerate(numbers)}
    templates = rng.permutation([*numbers, *rng.choice(numbers, faces - len(numbers))])
    names, media = [f"{i}.png" for i in range(faces)], rng.integers(3, size=faces)
    scores, shifts = rng.uniform(0.1, 1, faces).round(3), rng.integers(20, size=(faces, 2))
    lists = {halves[0]: numbers[: people // 3], halves[1]: numbers[people // 3 : people], "probes": numbers[people:]}
    pairs = [(a, b, int(subject[a] == subject[b])) for b in numbers[people:] for a in numbers[:people]]

    write_lines(root / f"meta/{prefix}_face_tid_mid.txt", zip(names, templates, media, strict=True))
    points = [(names[i], *(TEMPLATE + shifts[i]).ravel().round(4), scores[i]) for i in range(faces)]
    write_lines(root / f"meta/{prefix}_name_5pts_score.txt", points)
    write_lines(root / f"meta/{prefix}_template_pair_label.txt", pairs)
    for name, members in lists.items():
        rows = [("TEMPLATE_ID", "SUBJECT_ID", "FILENAME"), *((t, subject[t], "img/1.jpg") for t in members * 2)]
        write_lines(
            root / f"meta/{prefix}_1N_{'probe_mixed' if name == 'probes' else f'gallery_{name}'}.csv", rows, ","
        )

    subjects = [subject[template] for template in templates]
    vectors = (rng.normal(size=(people, 8))[subjects] + rng.normal(size=(faces, 8))) * rng.uniform(1, 4, (faces, 1))
    order = rng.permutation(faces)
    np.savez(root / "e.npz", paths=np.array(names)[order], embeddings=vectors[order])
    pooled = dict.fromkeys(numbers, 0)
    for template, medium in set(zip(templates, media, strict=True)):
        chosen = (templates == template) & (media == medium)
        pooled[template] += np.mean(vectors[chosen] * scores[chosen, None], axis=0)
    sets = [([pooled[t] for t in members], [subject[t] for t in members]) for members in lists.values()]
    return SimpleNamespace(pooled=pooled, pairs=pairs, sets=sets, names=names, subjects=subjects, shifts=shifts)


def evaluate(root, *flags):
    return run_cli("evaluate", "ijb", f"--root={root}", *(flags or [f"--embeddings={root}/e.npz"]))


def rates(ranks):
    return {str(k): pytest.approx(np.mean([rank <= k for rank in ranks if rank])) for k in REPORTED_RANKS}


def merged(first, second):
    return first[0] + second[0], first[1] + second[1]


@pytest.mark.parametrize(("prefix", "halves"), [("ijbb", ("S1", "S2")), ("ijbc", ("G1", "G2"))])
def test_ijb_b_and_c_equal_plain_loops(prefix, halves, tmp_path, capsys):
    made = write_ijb(tmp_path / "ijb/set", prefix=prefix, halves=halves)
    assert evaluate(tmp_path / "ijb", f"--embeddings={tmp_path}/ijb/set/e.npz", f"--out={tmp_path}/out") == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["format_version"], metrics["set"], metrics["pairs"]) == (1, f"IJB-{prefix[-1].upper()}", 2880)

    genuine, impostor = (
        [unit(made.pooled[a]) @ unit(made.pooled[b]) for a, b, label in made.pairs if label == kind] for kind in (1, 0)
    )
    for far in (0.1, 0.01, 0.001):
        threshold = sorted(impostor, reverse=True)[int(far * len(impostor))]
        assert metrics["tar_at_far"][f"{far:g}"] == np.mean(np.array(genuine) > threshold)
        assert metrics["nearest_tar_at_far"][f"{far:g}"] == nearest_point_by_sklearn(genuine, impostor, far)[1]
    assert metrics["tar_at_far"]["0.0001"] is None

    first, second, probes = made.sets
    each, together = metrics["identification"]["each_gallery"], metrics["identification"]["merged_galleries"]
    assert each["rank"] == rates(ranks_by_loops(*probes, *first) + ranks_by_loops(*probes, *second))
    assert together["rank"] == rates(ranks_by_loops(*probes, *merged(first, second)))
    tpir = np.mean([tpir_by_loops(*probes, *gallery, 0.1) for gallery in (first, second)])
    assert each["tpir_at_fpir"] == {"0.1": pytest.approx(tpir), "0.01": None, "0.001": None}
    printed = capsys.readouterr()
    assert "not measurable with 2,760 impostor pairs" in printed.out
    assert f"TPIR at FPIR 0.1   {tpir:.6f}" in printed.out
    assert "cut off" not in printed.err
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"roc.png", "cmc.png", "open_set.png"}


@pytest.fixture
def small(tmp_path):
    write_ijb(tmp_path, people=6, probes=6, faces=20)
    return tmp_path


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"Exported lists of 2018\n\n" + text.replace(b"\n", b"\n\n").rstrip(),
        lambda text: text.replace(b" ", b";").replace(b",", b";").lower() + b";;\n",
    ],
)
def test_lists_as_editors_save_them_give_the_same_figures(small, change, capsys):
    assert evaluate(small) == 0
    clean = capsys.readouterr().out
    for path in (small / "meta").iterdir():
        edit(path, change)
    assert (evaluate(small), capsys.readouterr().out) == (0, clean)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (PAIRS, lambda text: text[:-3], "line 36: expected two templates and 0 or 1"),
        (PAIRS, lambda text: b"1 x 0\n" + text, "line 1: expected"),
        (PAIRS, lambda text: text + b"99999999999999 1 0\n", "line 37: expected"),
        (PAIRS, lambda text: text + b"2147483647 -5 0\n", f"not in {FACES}: -5, 2147483647"),
        (PAIRS, lambda text: text[:-2] + b"2\n", "has the label 2"),
        (PAIRS, lambda text: text.replace(b" 1\n", b" 0\n"), "needs pairs of one person"),
        (PAIRS, lambda text: b"", "has no line with two templates"),
        (PAIRS, lambda text: text.decode().encode("utf-16"), "not UTF-8"),
        (POINTS, lambda text: text[: text.index(b"19.png")], f"has 19 faces, but {FACES} has 20"),
        (POINTS, lambda text: text.replace(b"19.png", b"20.png"), f"20.png is not where {FACES} has it"),
        (POINTS, lambda text: text[: text.rindex(b" ")] + b" nan", "19.png needs a detector score"),
        (FACES, lambda text: text[: text.index(b"19.png")] + b"19.png 2000000000 1", "has template 2000000000"),
        (PROBES, lambda text: text + b"x,1\n", "line 14: template_id must be a whole number"),
        (PROBES, lambda text: text + b"7,1\n7,2\n", "line 15: template 7 is of subject 2, but earlier of subject 1"),
        (PROBES, lambda text: text.split(b"\n")[0], "has no templates"),
    ],
)
def test_a_damaged_list_is_refused_with_its_name_and_the_cause(small, name, change, cause, capsys):
    edit(small / "meta" / name, change)
    assert evaluate(small) == 2
    message = capsys.readouterr().err
    assert name in message
    assert cause in message


def test_landmarks_matter_only_for_warping(small):
    edit(small / "meta" / POINTS, lambda text: text[: text.index(b"19.png")] + b"19.png" + b" 0" * 11)
    assert evaluate(small) == 0
    with pytest.raises(InputError, match=rf"{POINTS}: 19.png needs five finite landmarks"):
        read_ijb("IJB-C", small / "meta")


def test_a_list_cut_between_lines_or_left_out_is_noticed(small, capsys):
    edit(small / "meta" / PAIRS, lambda text: b"".join(text.splitlines(True)[:18]))
    (small / "meta" / PROBES).unlink()
    assert evaluate(small) == 0
    printed = capsys.readouterr()
    assert f"{PAIRS}: may be cut off" in printed.err
    assert f"skipping 1:N, for lack of {PROBES}" in printed.err
    assert "1:N" not in printed.out
    (small / "meta" / PAIRS).unlink()
    assert evaluate(small) == 2


def test_the_wrong_folder_or_embeddings_are_refused(small, capsys):
    np.savez(small / "few.npz", paths=["loose_crop/0.png"], embeddings=np.eye(1))
    assert evaluate(small, f"--embeddings={small}/few.npz") == 2
    message = capsys.readouterr().err
    assert "few.npz: lacks images that the lists name: 1.png, 2.png, 3.png and 16 more" in message
    assert "is normalised" in message
    (small / "meta/ijbb_face_tid_mid.txt").touch()
    assert evaluate(small) == 2
    assert "several sets" in capsys.readouterr().err
    shutil.rmtree(small / "meta")
    assert evaluate(small) == 2
    assert "is not IJB-B, IJB-C or IJB-S" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        (f"meta/{PAIRS}", 2**40, "is larger than the 512 MB"),
        (f"meta/{PAIRS}", 2**29, "line 37: has over"),
        ("e.npz", 2**40, "is not an .npz"),
    ],
)
def test_a_huge_file_is_refused_under_a_memory_cap(small, name, size, cause):
    os.truncate(small / name, size)
    code = """if True:
        import resource, sys, tfface.workflows.evaluate_ijb, tfface.cli.main
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
        sys.exit(tfface.cli.main.main())"""
    result = run_python(code, "evaluate", "ijb", f"--root={small}", f"--embeddings={small}/e.npz")
    assert result.returncode == 2
    assert cause in result.stderr


@given(
    st.lists(st.tuples(*[st.integers(0, 2**31 - 1)] * 3), min_size=1, max_size=20),
    st.sampled_from([" ", "\t", ", ", ";"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n \n"]),
    st.sampled_from(["", "first second label"]),
    st.integers(1, 60),
)
def test_rows_survive_any_separator_and_block_size(tmp_path_factory, rows, separator, end, header, block):
    path = tmp_path_factory.getbasetemp() / "rows.txt"
    path.write_bytes(end.join([header, *(separator.join(map(str, row)) for row in rows)]).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", block)
        assert read_array(path, np.dtype("i4,i4,i4"), "numbers", 2**20).tolist() == rows
        path.write_bytes(path.read_bytes() + b"\n1 2")
        with pytest.raises(InputError, match=f"line {len(path.read_text().splitlines())}: expected numbers"):
            read_array(path, np.dtype("i4,i4,i4"), "numbers", 2**20)


@pytest.fixture(scope="module")
def both_sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("both_sets")
    write_ijb(root, people=6, probes=6, faces=20)
    return root, write_ijbs(root, people=4, videos=3).names


@given(st.data(), st.binary(max_size=6) | st.text('0123456789 ,.-e/"\n\0', max_size=12).map(str.encode))
def test_any_damage_is_read_or_refused(both_sets, data, noise):
    root, names = both_sets
    path = data.draw(st.sampled_from(sorted([*root.rglob("*.txt"), *root.rglob("*.csv")])))
    whole = path.read_bytes()
    start, length = data.draw(st.integers(0, len(whole))), data.draw(st.sampled_from([0, 1, 9, len(whole)]))
    path.write_bytes(whole[:start] + noise + whole[start + length :])
    try:
        assert len(read_ijb("IJB-C", root / "meta").faces) == 20
        assert set(read_ijbs(root / "protocols", names, "crops").faces) <= set(names)
    except InputError as error:
        assert str(root) in str(error)  # noqa: PT017
    finally:
        path.write_bytes(whole)


def test_the_real_ijb_c_galleries_are_read(real_data):
    if not (real_data / "formats").exists():
        pytest.skip("needs formats/ijbc")
    first, second = (read_subjects(real_data / f"formats/ijbc/ijbc_1N_gallery_G{half}.csv") for half in (1, 2))
    assert (len(first), len(second), first[1], second[949]) == (1772, 1759, 1, 12444)
    assert len({*first.values(), *second.values()}) == 3531


@pytest.fixture
def loose(tmp_path):
    """Drawn faces at known offsets in larger pictures, and what a model should make of them."""
    made, project = write_ijb(tmp_path, people=6, probes=6, faces=40), write_projection(tmp_path / "model.onnx")
    expected = []
    for name, subject, (left, top) in zip(made.names, made.subjects, made.shifts, strict=True):
        face = draw_face(subject, int(left))
        write_image(tmp_path / "loose_crop" / name, np.pad(face, ((top, 5), (left, 60), (0, 0)), constant_values=99))
        expected.append(project(face) + project(face[:, ::-1]))
    return [tmp_path, f"--model={tmp_path}/model.onnx", f"--out={tmp_path}/out"], expected


@pytest.fixture
def opened(monkeypatch):
    monkeypatch.setattr("tfface.workflows.scores_folder.can_plot", lambda: False)
    paths, read = [], crop_embeddings.read_photo
    monkeypatch.setattr(crop_embeddings, "read_photo", lambda path: paths.append(path) or read(path))
    return paths


def test_loose_crops_are_warped_mirrored_and_embedded_only_once(loose, opened, tmp_path, capsys):
    command, expected = loose
    assert evaluate(*command) == 0
    table = capsys.readouterr().out
    np.testing.assert_allclose(Embeddings.load(tmp_path / "out/embeddings.npz").embeddings, expected, atol=0.01)
    for again in (command, [tmp_path, f"--embeddings={tmp_path}/out/embeddings.npz"]):
        assert (evaluate(*again), capsys.readouterr().out, len(opened)) == (0, table, 40)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: write_projection(root / "model.onnx", seed=1),
        lambda root: write_image(root / "loose_crop/7.png", draw_face(0, 0)),
        lambda root: edit(root / "meta" / POINTS, lambda text: text.replace(b".2946", b".9", 1)),
    ],
)
def test_kept_embeddings_of_something_else_are_neither_used_nor_lost(loose, opened, change, tmp_path, capsys):
    assert evaluate(*loose[0]) == 0
    kept = (tmp_path / "out/embeddings.npz").read_bytes()
    change(tmp_path)
    assert evaluate(*loose[0]) == 2
    assert "another model or other crops" in capsys.readouterr().err
    assert (tmp_path / "out/embeddings.npz").read_bytes() == kept


def test_a_bad_crop_stops_the_work_which_resumes_once_it_is_mended(loose, opened, tmp_path, capsys):
    (command, expected), crop = loose, tmp_path / "loose_crop/37.png"
    whole = crop.read_bytes()
    crop.unlink()
    assert (evaluate(*command), opened) == (2, [])
    assert "lacks images that the lists name: 37.png" in capsys.readouterr().err
    crop.write_bytes(whole[:300])
    assert evaluate(*command, "--threads=1") == 2
    assert "37.png: cannot be read" in capsys.readouterr().err
    done = len(Embeddings.load(tmp_path / "out/embeddings.partial.npz").paths)
    crop.write_bytes(whole)
    opened.clear()
    assert evaluate(*command) == 0
    assert len(opened) == 40 - done < 40
    np.testing.assert_allclose(Embeddings.load(tmp_path / "out/embeddings.npz").embeddings, expected, atol=0.01)
    assert not (tmp_path / "out/embeddings.partial.npz").exists()


def write_ijbs(root, people=24, videos=8):
    """Everyone is in every video. The last video is no probe, and subject 1 has no crop from the first."""
    lists, subjects, clips = root / "protocols", range(1, people + 1), [5 * 10**k for k in range(videos)]
    rows = [(s, f"videos/{v}.mp4", frame) for s in subjects for v in clips for frame in range(2)]
    write_lines(lists / "cs6_metadata.csv", [("subject", "media", "frame"), *rows, (1, "img/10.jpg", 0)], ",")
    probes = [("media",), *((f"videos/{v}.mp4",) for v in clips[:-1])]
    write_lines(lists / "cs6_surveillance_to_single-booking_probe.csv", probes)
    halves = {"g1": subjects[: people // 2], "g2": subjects[people // 2 :]}
    for kind, stills in (("single", 1), ("booking", 3)):
        for half, members in halves.items():
            rows = [("template", "subject", "media")]
            rows += [(900 + s, s, f"img/{10 * s + still}.png") for s in members for still in range(stills)]
            write_lines(lists / f"galleries/cs6_surveillance_to_{kind}_{half}.csv", rows, ",")
    names = [f"{s}/videos_{v}_{frame}.png" for s in subjects for v in clips for frame in range(2)][2:]
    names += [f"{s}/img_{10 * s + still}.png" for s in subjects for still in range(3)]
    return SimpleNamespace(names=names, subjects=subjects, clips=clips, halves=list(halves.values()))


def test_ijb_s_equals_plain_loops(tmp_path, capsys):
    made, rng = write_ijbs(tmp_path), np.random.default_rng(0)
    centres = rng.normal(size=(25, 8))
    vectors = {name: (centres[int(name.split("/")[0])] + rng.normal(size=8)) * rng.uniform(1, 4) for name in made.names}
    np.savez(tmp_path / "e.npz", paths=[f"aligned/{name}" for name in vectors], embeddings=list(vectors.values()))
    assert evaluate(tmp_path, f"--embeddings={tmp_path}/e.npz", f"--out={tmp_path}/out") == 0
    assert "1 of 168 templates have no crop" in capsys.readouterr().err

    def template(start):
        return np.mean([vector for name, vector in vectors.items() if name.startswith(start)] or [np.zeros(8)], axis=0)

    sightings = [(s, v) for s in made.subjects for v in made.clips[:-1]]
    probes = [template(f"{s}/videos_{v}_") for s, v in sightings], [s for s, _ in sightings]
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())["identification"]
    for name, start in (("still", "{0}/img_{0}0"), ("booking", "{0}/img_")):
        galleries = [([template(start.format(s)) for s in half], list(half)) for half in made.halves]
        search = metrics[f"surveillance_to_{name}"]
        assert (search["probes"], search["rank"]) == (168, rates(ranks_by_loops(*probes, *merged(*galleries))))
        tpirs = [tpir_by_loops(*probes, *gallery, 0.1) for gallery in galleries]
        assert search["tpir_at_fpir"]["0.1"] == pytest.approx(np.mean(tpirs))


def test_ijb_s_embeds_only_the_crops_it_needs_and_without_a_mirror(tmp_path, opened, capsys):
    made, project = write_ijbs(tmp_path, people=4, videos=2), write_projection(tmp_path / "model.onnx")
    faces = {name: draw_face(int(name[0]), shot) for shot, name in enumerate(made.names)}
    for name, face in faces.items():
        write_image(tmp_path / "aligned" / name, face)
    assert evaluate(tmp_path, f"--model={tmp_path}/model.onnx", f"--out={tmp_path}/out") == 0
    stored = Embeddings.load(tmp_path / "out/embeddings.npz")
    assert set(stored.paths) == {name for name in faces if "videos_50_" not in name}
    np.testing.assert_allclose(stored.embeddings, [project(faces[name]) for name in stored.paths], atol=0.01)
    table = capsys.readouterr().out
    assert (evaluate(tmp_path, f"--embeddings={tmp_path}/out/embeddings.npz"), capsys.readouterr().out) == (0, table)

    shutil.copytree(tmp_path / "aligned", tmp_path / "loose")
    assert evaluate(tmp_path, f"--model={tmp_path}/model.onnx") == 2
    assert "give --images the folder of the aligned ones" in capsys.readouterr().err
    assert evaluate(tmp_path, f"--model={tmp_path}/model.onnx", f"--images={tmp_path}/aligned") == 0


@pytest.mark.parametrize("name", ["cs6_metadata.csv", "galleries/cs6_surveillance_to_booking_g2.csv"])
def test_a_cut_off_ijb_s_list_is_refused(name, tmp_path):
    names = write_ijbs(tmp_path, people=4, videos=2).names
    edit(tmp_path / "protocols" / name, lambda text: text[: text.rindex(b"/")])
    with pytest.raises(InputError, match=rf"{name}, line \d+: expected a subject, then a path"):
        read_ijbs(tmp_path / "protocols", names, "crops")


def test_ijb_s_is_refused_without_most_of_its_crops(tmp_path):
    names = write_ijbs(tmp_path, people=4, videos=3).names
    with pytest.raises(InputError, match="5 of its 8 templates have no crop in crops"):
        read_ijbs(tmp_path / "protocols", [name for name in names if "videos_50_" not in name], "crops")
