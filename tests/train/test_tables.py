"""Tables in CSV files, and the study of dropout rates."""

import csv
import io
import json
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import cli, experiments, nn
from tinygrad_lite.datasets import DataError, read_table
from tinygrad_lite.experiments.comparison import Gain

pytest.importorskip("duckdb")


def plants():
    rng, rows = random.Random(0), [["id", "name", "height", "price", "soil", "kind"]]
    for n in range(60):
        kind, height = ("fern", "moss", "rosé")[n // 20], round(n // 20 * 3 - 2 + rng.random(), 2)
        soil = rng.choice(["clay", "peat, wet", ""])
        rows.append([n + 1, f"plant {n}", height if n % 7 else "", rng.randrange(500, 5000), soil, kind])
    return rows


def text(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


def changed(column, change, rows=None):
    header, *body = rows or plants()
    at = header.index(column)
    return [header, *[[*row[:at], change(row[at]), *row[at + 1 :]] for row in body]]


def with_cell(row, column, value):
    rows = plants()
    rows[row][rows[0].index(column)] = value
    return text(rows)


@pytest.fixture
def read(tmp_path):
    def read(content, target="kind", **options):
        (tmp_path / "t[1].csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t[1].csv", target, **options)

    return read


def numbers(table):
    return [tensor.tolist() for part in table[:3] for tensor in part]


def test_what_each_column_becomes(read):
    table = read(text(plants()))
    assert table.classes == ["fern", "moss", "rosé"]
    assert table.features[:3] == ["height", "height is empty", "price"]
    assert sorted(table.features[3:]) == ["soil is clay", "soil is empty", "soil is peat, wet"]
    assert [np.bincount(part.labels).tolist() for part in table[:3]] == [[12] * 3, [4] * 3, [4] * 3]
    assert {"Left out, as row numbers: id.", "Left out, as text that seldom repeats: name."} < set(table.notes)
    assert "price" not in read(text(plants()), ignore=["Price"]).features
    assert np.bincount(read(text(plants()), train_size=9).train.labels).tolist() == [3] * 3


def test_only_the_training_rows_set_the_scale(read):
    table = read(text(plants()))
    prices = table.train.inputs[:, 2].numpy()
    assert (prices.mean(), prices.std()) == pytest.approx((0, 1), abs=1e-6)
    moved = [read(with_cell(row, "price", 10**9)).train.inputs.tolist() != numbers(table)[0] for row in range(1, 21)]
    assert sum(moved) == 12  # the other 8 ferns are for validation and testing


GERMAN = changed("price", lambda p: f"{p:,}".replace(",", "."), changed("height", lambda h: str(h).replace(".", ",")))
SAVED_AS = {
    "semicolons and decimal commas": text(GERMAN, delimiter=";"),
    "that, with a title, in Windows' encoding": ("Pflanzen, 2024\r\n\r\n" + text(GERMAN, delimiter=";")).encode(
        "cp1252"
    ),
    "tabs, in UTF-16": text(plants(), delimiter="\t").encode("utf-16"),
    "a byte order mark": text(plants()).encode("utf-8-sig"),
    "a padded title that is the target's name": "Kind,,,,,\n,,,,,\n" + text(plants()),
    "a hint for Excel": "sep=;\n" + text(plants(), delimiter=";"),
    "blank rows and a footer": text(plants()).replace("\r\n", "\r\n,,,,,\n\n", 9) + "Source: the garden\n",
    "all quoted, with spaces": text([[f" {cell} " for cell in row] for row in plants()], quoting=csv.QUOTE_ALL),
    "an empty last column": text([[*row, ""] for row in plants()]),
    "money": text(changed("price", lambda price: f"${price:,}.00")),
    "NA": text(changed("height", lambda height: "NA" if height == "" else height)),
    "one label in capitals": with_cell(5, "kind", "FERN"),
    "labels that are numbers": text(changed("kind", {"fern": 1, "moss": "2.0", "rosé": 10}.get)),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_as_spreadsheets_save_it_reads_like_the_clean_one(how, read):
    assert numbers(read(SAVED_AS[how])) == numbers(read(text(plants())))


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (text(plants()), "sort", "no column is named 'sort'.*id, name, height"),
        (text(plants()), "height", "different values"),
        (text(plants()[:21]), "kind", "has 1 different"),
        (text(plants()[:9]), "kind", "8 rows"),
        (text([row[1::4] for row in plants()]), "kind", "left to learn from"),
        (text([[*row, row[-1]] for row in plants()]), "kind", "2 columns are named"),
        (text(plants()).replace('"', ""), "kind", "more cells than the header"),
        (with_cell(3, "price", "about 9"), "kind", "'price' holds numbers, but also 'about 9'"),
        (with_cell(3, "price", "inf"), "kind", "'price' holds inf"),
        (text([row[3:] for row in GERMAN], delimiter=";"), "kind", "decimals or thousands"),
        (b"PK\3\4", "kind", "save it as CSV"),
        ("", "kind", "empty"),
    ],
    ids=range(12),
)
def test_a_table_that_cannot_be_used_gets_one_line_with_the_cause(content, target, message, read):
    with pytest.raises(DataError, match=message) as error:
        read(content, target)
    assert "t[1].csv" in str(error.value)
    assert "\n" not in str(error.value)


def test_without_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(DataError, match=r"\[tables\]"):
        read("")


def test_the_command_studies_a_table(tmp_path, capsys):
    (file := tmp_path / "plants.csv").write_text(text(plants()), encoding="utf-8")
    options = ["--target", "kind", "--hidden", "16", "--steps", "60", "--seeds", "2", "--eager", "--out", str(tmp_path)]
    assert cli.main(["dropout", "--data", str(file), *options]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["without"]["test_accuracy"] > 0.7
    assert [each["p"] for each in results["study"]["rates"]] == [0.1, 0.3, 0.5]
    assert results["with"]["settings"]["labels"] == ["fern", "moss", "rosé"]
    assert "This study does not show that dropout helps." in capsys.readouterr().out


class Reader(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.embedding, self.gru, self.head = nn.Embedding(3, 4), nn.GRU(4, 4, 2, dropout=p), nn.Linear(4, 3)

    def forward(self, tokens):
        return self.head(self.gru(self.embedding(tokens.t()))[0][-1])


def test_a_study_of_any_model_never_chooses_by_the_test_samples():
    tokens, before = np.random.default_rng(0).integers(3, size=(60, 2)), tl.get_rng_state()
    studies = [
        experiments.study(
            Reader, (tokens, tokens[:, -1]), (tokens, labels), rates=[0.1, 0.95], seeds=1, steps=40, lr=0.05
        )
        for labels in (tokens[:, -1], (tokens[:, -1] + 1) % 3)
    ]
    assert studies[0].rate == studies[1].rate
    assert studies[0].without[0].test[-1].accuracy > 0.6 > studies[1].without[0].test[-1].accuracy
    for rate, (run,) in studies[0].by_rate.items():
        run.test[-1] = experiments.Score(0, 9) if rate == studies[1].rate else experiments.Score(1, 0)
    assert studies[0].rate == studies[1].rate
    assert tl.equal(tl.get_rng_state(), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"make_model": nn.Linear(2, 2)}, "give it a function"),
        ({"make_model": lambda p, only=nn.Linear(2, 2): only}, "trained already"),  # noqa: B008
        ({"rates": [1.5]}, "between 0 and 1"),
        ({"test": (np.ones((9, 2)), np.ones(9))}, "class number"),
        ({"test": (np.full((1, 2), np.nan), [0])}, "NaN"),
    ],
)
def test_a_study_refuses_what_would_mislead(changes, message):
    pair = np.ones((9, 2)), np.arange(9) % 2
    with pytest.raises((TypeError, ValueError), match=message):
        experiments.study(
            **{"make_model": lambda p: nn.Linear(2, 2), "train": pair, "test": pair, "steps": 1} | changes
        )


@pytest.mark.parametrize(("seeds", "samples"), [(1, 30), (3, 30), (3, 1000)])
def test_chance_is_seldom_called_a_gain_and_a_real_one_is_found(seeds, samples):
    rng = np.random.default_rng(0)

    def runs(error):
        """Some samples suit a method better than others, and some seeds are luckier."""
        chances = error * rng.uniform(0, 2, samples) + (seeds > 1) * rng.normal(0, 0.02, (seeds, 1))
        return [SimpleNamespace(mistakes=row) for row in rng.random((seeds, samples)) < chances]

    assert np.mean([Gain.of(runs(0.2), runs(0.2)).within_noise for _ in range(300)]) >= 0.95
    assert "helps" in str(Gain.of(runs(5), runs(0.05)))
    assert "hurts" in str(Gain.of(runs(0.05), runs(5)))


def test_scattered_whole_numbers_are_a_measurement(tmp_path):
    (path := tmp_path / "birds.csv").write_text(text([["wing", "grams"], *[[n % 7, n % 30 * 25] for n in range(120)]]))
    with pytest.raises(DataError, match="30 different values in 120 rows"):
        read_table(path, "grams")


@pytest.mark.parametrize(("accuracy", "tied"), [(1.0, True), (0.9, False)])
def test_the_verdict_says_when_the_loss_settled_a_tie(accuracy, tied):
    def runs(accuracy, loss):
        scores = [experiments.Score(accuracy, loss)]
        return [experiments.Run(nn.Identity(), [1], scores, scores, scores, np.zeros(10, bool))]

    verdict = experiments.Study(runs(0.8, 0.3), {0.1: runs(accuracy, 0.2), 0.5: runs(1.0, 0.1)}).verdict
    assert "the best rate is 0.5." in verdict and ("settled a tie" in verdict) == tied
