import base64
import dataclasses
import itertools
from html.parser import HTMLParser

import numpy as np
import pytest

from support import faces, unit
from tfface.core.metadata import ModelInfo
from tfface.data.protocols.groups import Groups
from tfface.data.protocols.pairs import Pairs
from tfface.report.page import Benchmark, Entry, Report, findings, render
from tfface.report.scorecard import people_of_faces, score

AWKWARD = "_<script>alert('$x^$')</script> & \"$\\frac$\" 名"


def make_pairs(people, shots=3):
    labels = np.repeat(np.arange(people), shots)
    every = np.random.default_rng(0).permutation(list(itertools.combinations(range(len(labels)), 2)))
    same = labels[every[:, 0]] == labels[every[:, 1]]
    indices = np.stack([every[same], every[~same][: same.sum()]], axis=1).reshape(-1, 2)
    return Pairs(
        [f"{i}.jpg" for i in range(len(labels))], [f"p{n:03d}" for n in labels], indices, min(10, len(indices))
    )


def embed(pairs, noise):
    rng = np.random.default_rng(1)
    return rng.normal(size=(len(pairs.people), 16))[pairs.labels] + noise * rng.normal(size=(len(pairs.people), 16))


def entry(name, pairs, embeddings, unlabeled=None, curves=None):
    info = ModelInfo("embedder", "id", 112, 16)
    return Entry(name, info, [score(embeddings, pairs)], [unit(embeddings[:20])], unlabeled, curves or {})


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(render(report).decode())
        self.pictures = {attributes["alt"]: attributes["src"] for tag, attributes in self.tags if tag == "img"}
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_figures_match_loops():
    pairs = make_pairs(61)
    embeddings = embed(pairs, 1.2)
    units, metrics = unit(embeddings), score(embeddings, pairs).metrics
    cosines = np.array([units[first] @ units[second] for first, second in pairs.indices])
    right, thresholds = [], 1 - np.arange(0, 4, 0.01) / 2
    for fold in np.array_split(np.arange(len(cosines)), 10):
        best = max(thresholds, key=lambda at: np.delete((cosines > at) == pairs.same, fold).sum())
        right.append(((cosines > best) == pairs.same)[fold])
    ranks = [np.sum(units[::3] @ units[i] >= units[i - i % 3] @ units[i] - 1e-12) for i in range(183) if i % 3]

    assert list(metrics) == ["Accuracy", "TAR at FAR 10%", "TAR at FAR 1%", "Rank 1", "Rank 5"]
    accuracy = metrics["Accuracy"].estimate
    assert accuracy.value == pytest.approx(np.mean([fold.mean() for fold in right]))
    assert np.array_equal(accuracy.influence > 0, np.concatenate(right))
    assert metrics["TAR at FAR 1%"].estimate.value == np.mean(cosines[pairs.same] > np.sort(cosines[~pairs.same])[-2])
    assert metrics["Rank 5"].estimate.value == np.mean(np.array(ranks) <= 5)


def test_findings_say_which_way_and_whether_it_is_clear():
    pairs = make_pairs(60)
    entries = [entry(f"noise {noise}", pairs, embed(pairs, noise)) for noise in (1.2, 0.5, 1.21, 4)]
    found = list(findings(Report(entries, [Benchmark("set", pairs)], {})))
    assert [verdict for _, verdict in found] == ["better", "", "worse"]
    assert "On set, noise 0.5 is better than noise 1.2" in found[0][0]
    assert "cannot be told apart" in found[1][0]


def test_a_full_page_stands_alone_and_keeps_names_as_text():
    pairs, curves = make_pairs(12), {AWKWARD: np.array([[1, 3.0], [2, np.nan], [3, 1]])}
    unlabeled = unit(np.random.default_rng(2).normal(size=(10, 16)))
    entries = [entry(f"{AWKWARD}{n}", pairs, embed(pairs, n), unlabeled, curves) for n in (1, 2)]
    benchmark = Benchmark(AWKWARD, pairs, Groups([f"{AWKWARD}a", f"{AWKWARD}b\udcff"], pairs.labels % 2))
    page = Page(Report(entries, [benchmark], {"loss/g": np.ones((999, 2))}, np.hstack(faces(2)), f"{AWKWARD}!"))

    assert {f"{AWKWARD}{end}" for end in ("", "1", "2", "a", "b?", "!")} <= set(map(str.strip, page.texts))
    assert set(page.pictures) == {
        *(f"{chart} on {AWKWARD}" for chart in ("ROC", "CMC")),
        *(f"{chart} of {AWKWARD}{n}" for chart in ("Scores", "t-SNE") for n in (1, 2)),
        *(AWKWARD, "loss/g", "The augmenter's latest sample grid"),
    }
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    assert all(source.startswith("data:image/") for source in page.pictures.values())
    assert not any(b"alert" in base64.b64decode(source.partition(",")[2]) for source in page.pictures.values())
    assert "This page holds faces" in page.text
    assert "With only 12 people" in page.text


def test_pairs_that_name_nobody_have_no_cmc_but_still_have_people():
    named = make_pairs(12)
    pairs = dataclasses.replace(named, people=[], verdicts=named.same)
    assert np.array_equal(people_of_faces(pairs), named.labels)
    page = Page(Report([entry("model", pairs, embed(named, 1))], [Benchmark("set", pairs)], {}))
    assert set(page.pictures) == {"ROC on set", "Scores of model"}
    assert "no CMC" in page.text
    assert "holds faces" not in page.text


@pytest.mark.parametrize(
    "embeddings", [np.ones((4, 16)), np.repeat(np.eye(16)[:2], 2, axis=0)], ids=["flat", "perfect"]
)
def test_the_smallest_set_and_degenerate_models(embeddings):
    pairs = make_pairs(2, shots=2)
    model = entry("model", pairs, embeddings, unit(embeddings))
    page = Page(Report([model, model], [Benchmark("set", pairs, Groups(["g"], np.zeros(4, int)))], {}))
    assert "cannot be told apart" in page.text
    assert "nan" not in page.text
