import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfface import InputError
from tfface.data.tables import SEPARATORS, read_rows, read_table


def groups(folder, text):
    (folder / "groups.csv").write_bytes(text.encode())
    rows = read_table(folder / "groups.csv", ["person", "group"])
    return [(number, cells["person"], cells["group"]) for number, cells in rows]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_cell_may_span_lines(tmp_path, end):
    text = 'A "title\nperson,"our\nnotes",group\np1,"moved\n\np2, night",day\np3,,day\n'
    assert groups(tmp_path, text.replace("\n", end)) == [(4, "p1", "day"), (7, "p3", "day")]


@pytest.mark.parametrize("below", ["", "\n", "\np3,day\n", '\np3,"day"\np4,day\n', "\np3,day" * 30_000], ids=range(5))
def test_an_unclosed_quote_is_refused_at_its_line(tmp_path, below):
    with pytest.raises(InputError, match=r"groups\.csv, line 3: has a quote that is not closed"):
        groups(tmp_path, 'person,group,notes\np1,day\np2,day,"moved' + below)


def test_a_quote_that_opens_no_cell_and_a_space_after_one_are_harmless(tmp_path):
    assert groups(tmp_path, 'person,group\np1,5" screen\n"p2" , "day" \n') == [(2, "p1", '5" screen'), (3, "p2", "day")]


CELLS = st.from_regex(r'[ab"]([ab \t,;|"\0]\n?[ab"])*', fullmatch=True)


@given(st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=4), st.sampled_from(SEPARATORS))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert [cells for _, cells in read_rows(path, separator=separator)] == rows
