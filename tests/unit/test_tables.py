"""From a table as people save it to labels, splits and features."""

import csv
import gzip
import io
import random
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clfq import BadInput, Reporter, sheets
from clfq.data import giveaways, row_findings
from clfq.data import rows as dataset
from clfq.data.layout import class_finder
from clfq.data.tables import FAULT, LINE, grids
from clfq.data.tables.table import Table
from clfq.ml.tables import features, spelling, unseen
from clfq.ml.tables.cells import Sheet
from clfq.ml.tables.names import match
from clfq.settings import Settings
from clfq.specs import PredictSpec, TrainSpec
from support.tables import HEADER, as_csv, customers

ROWS = customers()
CLEAN = as_csv(ROWS)
PLAIN = TrainSpec(data="a.csv")


class Read:
    """What a client and then a worker make of a file."""

    def __init__(self, path, **options):
        spec, settings = TrainSpec.parse(data=str(path), **options), Settings(home=path.parent)
        self.table = sheets.open_table(str(path), spec, settings)
        self.data = sheets.TrainingRows(self.table, spec, settings, Reporter())
        self.files = files = self.data.labelled
        self.classes, self.label = self.data.classes, files[0].parts["label"]
        kinds = self.data.kinds()
        self.rows = dataset.divide(files, kinds, spec.split, spec.seed, None)
        self.columns, self.features = dataset.fitted(files, kinds, self.rows)
        self.warnings = row_findings.warnings(files[0], self.columns, self.rows, self.features)
        self.kinds = {column.name: column.kind for column in kinds}
        train = self.rows.members("train")
        self.train = self.features[train], self.rows.labels[train]
        self.notes = " ".join(
            [*self.data.notes, *row_findings.notes(files, self.columns, self.rows)]
        )

    def encode(self, sheet):
        return features.encode(self.columns, sheet, dataset.their_names(self.columns, sheet))

    def predicting(self, content, **spelt):
        return self.encode(self.sheet(content, **spelt))

    def told(self, content):
        """The notes on these rows, and each row's warning."""
        sheet = self.sheet(content)
        found = self.encode(sheet).oddities, sheet, dataset.their_names(self.columns, sheet)
        warnings, notes = unseen.told(self.columns, unseen.tally(*found), sheet.rows)
        return warnings + notes, list(unseen.by_row(self.columns, *found))

    def sheet(self, content, **spelt):
        spec, known = PredictSpec(data="new.csv", model="1"), list(map(vars, self.columns))
        table = Table("new.csv", lambda: io.BytesIO(as_bytes(content)), spec, known)
        return Sheet(pa.concat_tables(table.blocks()), **spelt)


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


@pytest.fixture
def read(tmp_path):
    def reading(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(as_bytes(content))
        return Read(tmp_path / name, **options)

    return reading


def unseen_rows(found):
    rows = {name: np.flatnonzero(odd.unseen).tolist() for name, odd in found.oddities.items()}
    return {name: found for name, found in rows.items() if found}


def refusal(call, *arguments, **options):
    with pytest.raises(BadInput) as refused:
        call(*arguments, **options)
    return str(refused.value)


def respelt(column, change, **options):
    place = HEADER.index(column)
    return as_csv([[*r[:place], change(r[place]), *r[place + 1 :]] for r in ROWS], **options)


def workbook(**named):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in named.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pq.write_table(
        pa.table(dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))), file
    )
    return file.getvalue()


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SAVINGS = {
    "decimal commas": respelt("balance", lambda v: str(v).replace(".", ","), delimiter=";"),
    "thousands points": respelt("balance", european, delimiter=";"),
    "accounting": respelt("balance", lambda v: f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})"),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "aligned": "".join(
        "".join(f"{'NA' if cell is None else cell!s:>14}" for cell in row) + "\n"
        for row in [HEADER, *ROWS]
    ),
    "space after commas": CLEAN.replace(",", ", "),
    "quoted, with spaces": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "empty rows": CLEAN.replace("\n0001", "\n\n,,,,,\n0001") + "\n\n",
    "title": "Customers in 2024\nExported by,Sales\n\n" + CLEAN,
    "units": CLEAN.replace("\n", "\n,,,EUR,count,\n", 1),
    "total": CLEAN + "Total,,,123456.7,500,\n",
    "joined": as_csv(ROWS[:50]) + as_csv(ROWS[50:]),
    "letter case": as_csv(
        [[*r[:2], r[2].upper(), *r[3:]] for r in ROWS], [n.title() for n in HEADER]
    ),
    "reordered": as_csv([row[::-1] for row in ROWS], HEADER[::-1]),
    "day first": respelt("joined", lambda day: f"{day:%d/%m/%Y}"),
    "month first": respelt("joined", lambda day: f"{day.month}/{day.day}/{day:%y}"),
    "month names": respelt("joined", lambda day: f"{day:%b %d, %Y}"),
    "question marks": respelt("visits", lambda v: v or "?"),
    "NA and 1.0": respelt("visits", lambda v: float(v) if v else "NA"),
    "from R": as_csv([[n, *row] for n, row in enumerate(ROWS, 1)]),
    "index": as_csv([[n * n, *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "indented total": workbook(
        data=[[None, *r] for r in [HEADER, *ROWS, ["Total", 1, 2, 3, 4, 5]]]
    ),
    "workbook": workbook(data=[HEADER, *ROWS], about=[["Made by sales"]]),
    "parquet": parquet(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_table_saved_another_way_trains_and_predicts_the_same(read, saving):
    clean, other = read(CLEAN), read(SAVINGS[saving])
    assert other.classes == ["no", "yes"]
    np.testing.assert_equal(other.train, clean.train)
    found = clean.predicting(SAVINGS[saving])
    np.testing.assert_equal(found.features, clean.features)
    assert not found.errors and not unseen_rows(found)


def test_neither_the_order_of_the_rows_nor_compression_matters(read):
    shuffled = as_csv(random.Random(0).sample(ROWS, len(ROWS)))
    np.testing.assert_equal(
        read(gzip.compress(shuffled.encode()), "a.csv.gz").train, read(CLEAN).train
    )


def test_each_kind_of_column_is_found(read):
    rows = [[*row, f"call me after {n} o'clock", "x"] for n, row in enumerate(ROWS)]
    found = read(as_csv(rows, [*HEADER, "remark", "same"]), ignore="visits")
    kinds = ["id", "date", "category", "number", "ignored", "label", "text", "constant"]
    assert list(found.kinds.values()) == kinds
    assert "Left out as ids: id." in found.notes and "free text: remark" in found.notes


def test_statistics_come_from_the_training_rows_alone(read, tmp_path):
    (tmp_path / "test.csv").write_text(as_csv([["9", "2030-01-01", "Oslo", 10**9, 1, "no"]]))
    found = read(CLEAN, test_data=tmp_path / "test.csv")
    columns = {column.name: column for column in found.columns}
    balances = [ROWS[row][3] for row in found.rows.members("train")]
    assert (columns["balance"].low, columns["balance"].high) == (min(balances), max(balances))
    assert "oslo" not in columns["city"].categories


def test_with_no_header_every_row_is_data(read):
    found = read(as_csv([row[2:] for row in ROWS], None))
    assert (found.table.rows, found.label) == (120, "column_4")
    assert "no header" in found.table.how()
    np.testing.assert_equal(
        found.predicting(as_csv([r[2:5] for r in ROWS], None)).features, found.features
    )


def test_a_first_row_that_could_be_either_is_asked_about(read):
    content = as_csv(
        [[n * 7 % 13, n * 3 % 11, "ab"[n % 2]] for n in range(40)], [2019, 2021, "kind"]
    )
    assert "--header or --no-header" in refusal(read, content)
    assert read(content, header=True).classes == ["a", "b"]
    assert read(content, header=False).classes == ["a", "b", "kind"]


def test_several_sheets_need_a_choice(read):
    book = workbook(old=[HEADER, *ROWS[:60]], new=[HEADER, *ROWS])
    assert "--sheet: old, new" in refusal(read, book, "a.xlsx")
    assert f"The closest is {HEADER[-1]}." in refusal(read, book, "a.xlsx", label=f"{HEADER[-1]}s")
    assert (
        read(book, "a.xlsx", sheet="New").table.rows
        == read(book, "a.xlsx", sheet=2).table.rows
        == 120
    )


def labelled(*labels):
    return as_csv([[n * 0.37, label] for n, label in enumerate(labels * 8)], ["x", "label"])


def test_labels_are_text(read):
    found = read(labelled("NA", "None", "EU") + "9.9,\n")
    assert found.classes == ["EU", "NA", "None"]
    assert "Skipped 1 row (no label): line 26" in found.notes
    assert sorted(read(labelled("01", "1", "001")).classes) == ["001", "01", "1"]
    assert read(labelled("0", "1", "1.0", "NA")).classes == ["0", "1"]
    found = read(labelled("Yes", "Yes", "yes ", "YES", "no"))
    assert found.classes == ["no", "Yes"] and "one class each: Yes" in found.notes


def test_stray_rows_are_named_by_line(read):
    found = read(SAVINGS["joined"] + "7,2024-01-01,Zürich,1,2,3,no\n")
    assert "line 52 (the header again)" in found.notes
    assert "(it has 7 cells, not 6): line 123" in found.notes
    assert "Line 4 of" in refusal(read, CLEAN.replace("\n00003,", '\n"00003,'))


def test_the_label_is_found_or_asked_for(read):
    rows = [[n * 1.5, "ab"[n % 2], "cde"[n % 3], n * 0.7] for n in range(30)]
    assert read(as_csv(rows, ["w", "Class", "size", "h"])).label == "Class"
    assert read(as_csv([row[:3] for row in rows], ["w", "kind", "size"])).label == "size"
    assert "--label: kind, size." in refusal(read, as_csv(rows, ["w", "kind", "size", "h"]))
    assert "--label: class, target." in refusal(read, as_csv(rows, ["w", "class", "target", "h"]))
    assert read(as_csv(rows, ["w", "kind", "size", "h"]), label=2).label == "kind"
    assert "It has: id, joined" in refusal(read, CLEAN, label="colour")


def test_measurements_are_not_a_label(read):
    assert "regression" in refusal(read, CLEAN, label="balance")
    assert "regression" in refusal(
        read, as_csv([[n % 7, 18 + n % 60] for n in range(900)], ["x", "age"]), label="age"
    )
    assert (
        len(read(as_csv([[n * 0.3, n % 100] for n in range(900)], ["x", "class"])).classes) == 100
    )


def test_at_prediction_a_column_may_be_new_in_its_values_but_not_absent(read):
    model = read(CLEAN)
    found = model.predicting(
        "extra,Visits,balance,CITY,joined\nx,?,12.5,Oslo,2024-01-31\nx,2,lots,Zürich,2024-02-01\n"
    )
    assert unseen_rows(found) == {"city": [0]}
    assert found.errors == {1: 'balance is "lots", which is not a plain number'}
    assert "needs the column city" in refusal(model.predicting, CLEAN.replace("city", "town"))


def test_a_date_or_a_number_that_could_mean_two_things(read):
    model, row = read(CLEAN), "joined,city,balance,visits\n{},Oslo,{},1\n"
    assert "--dates day-first" in refusal(model.predicting, row.format("01/02/2024", 5))
    same = model.predicting(row.format("2024-02-01", 1250)).features
    np.testing.assert_equal(
        model.predicting(row.format("01/02/2024", '"1,250"'), dates="day-first").features, same
    )
    thousands = as_csv(
        [[["950", "1.250", "2.500"][n % 3], "ab"[n % 2]] for n in range(30)], ["x", "y"]
    )
    assert "--decimal" in refusal(read, thousands)
    assert read(thousands, decimal="comma").columns[0].high == 2500


def test_held_out_labels_that_match_no_class_are_refused(read, tmp_path):
    (tmp_path / "test.csv").write_text(respelt("churn", lambda label: f"{label}+"))
    assert "match no class" in refusal(read, CLEAN, test_data=tmp_path / "test.csv")


@pytest.mark.parametrize(
    ("classes", "label", "meant"),
    [
        (["<=50K", ">50K"], ">50K.", ">50K"),
        (["golden_retriever", "pug"], "Golden Retriever", "golden_retriever"),
        (["Sun flowers", "Roses"], "sunflowers", "Sun flowers"),
        (["co-op", "co op"], "co_op", None),
        (["co-op", "co op"], "co-op", "co-op"),
        (["A", "B"], "A-", None),
        (["1-2", "3-4"], "1 2", None),
    ],
)
def test_a_label_finds_its_class_unless_another_could_be_meant(classes, label, meant):
    assert class_finder(classes)(label) == meant


def test_a_held_out_file_names_its_own_sheet(read, tmp_path):
    book, other = workbook(old=[HEADER, *ROWS[:90]], new=[HEADER, *ROWS[90:]]), tmp_path / "b.csv"
    other.write_text(as_csv(ROWS[90:]))
    for held_out in (other, f"{tmp_path}/a.xlsx#new"):
        assert len(read(book, "a.xlsx", sheet="old", val_data=held_out).rows.members("val")) == 30
    for held_out, said in (("a.xlsx", "FILE#SHEET"), ("a.xlsx#old", "the training data itself")):
        assert said in refusal(read, book, "a.xlsx", sheet="old", val_data=tmp_path / held_out)


def test_a_request_that_mlflow_left_no_column_is_told_which_are_needed(read):
    columns = list(map(vars, read(CLEAN).columns))
    assert refusal(match, columns, []).endswith("balance, visits, which the data lacks.")


def test_a_missing_column_is_told_beside_those_that_it_may_have_been_renamed_to(read):
    columns = list(map(vars, read(CLEAN).columns))
    said = refusal(match, columns, [name.replace("city", "town") for name in HEADER])
    assert "the column city," in said and "rename it: town." in said and "--ignore city" in said


def test_a_dry_run_gives_the_split_that_a_worker_will(read):
    found = read(workbook(a=[HEADER], b=[HEADER, *ROWS]), "a.xlsx", group_by="city")
    sizes = {split: len(found.rows.members(split)) for split in ("train", "val", "test")}
    assert found.data.preview(PLAIN)[1] == sizes
    assert TrainSpec.parse(data="#1/a.xlsx#New rows").model_dump(include={"data", "sheet"}) == {
        "data": "#1/a.xlsx",
        "sheet": "New rows",
    }


def test_a_sheet_is_not_named_twice():
    assert "leave --sheet out" in refusal(TrainSpec.parse, data="a.xlsx#old", sheet="new")


def test_a_held_out_file_needs_the_features_but_not_the_ids(read, tmp_path):
    val, rows = tmp_path / "val.csv", customers(30, seed=1)
    val.write_text(as_csv([row[1:] for row in rows], HEADER[1:]))
    assert len(read(CLEAN, val_data=val).rows.members("val")) == 30
    val.write_text(as_csv([row[2:] for row in rows], HEADER[2:]))
    assert "val.csv has no column joined" in refusal(read, CLEAN, val_data=val)


def test_a_group_that_the_users_own_sets_part_is_not_scored(read, tmp_path):
    (val := tmp_path / "val.csv").write_text(as_csv(held_out := customers(40, seed=1)))
    rows = [row for row in ROWS if row[2] != "Zürich"]
    found = read(as_csv(rows), val_data=val, group_by="city")
    assert len(found.rows.members("val")) == sum(row[2] == "Zürich" for row in held_out)
    assert "(its group is also in train)" in found.notes
    assert "city makes only 3 groups" in found.notes


def test_prediction_loses_no_row_that_only_looks_stray(read):
    rows = [
        [["x", "y", "sum"][n % 3], "ny"[n % 2], ["New York", "Rome"][n % 5 < 2], "ab"[n % 7 < 3]]
        for n in range(40)
    ]
    named, bare = (
        read(as_csv(rows, header)) for header in (["shape", "rough", "city", "label"], None)
    )
    assert len(named.predicting("city,rough,shape\nNew York,,\nRome,y,x\n").features) == 2
    assert len(named.predicting("shape,rough,city\nsum,y,Rome\n").features) == 1
    assert len(bare.predicting("x,n,Rome\ny,y,New York\n").features) == 2


def test_numbers_keep_their_scale(read):
    def column(*cells):
        return as_csv([[cell, "ab"[n % 2]] for n, cell in enumerate(cells * 10)], ["x", "label"])

    model = read(column("950.5", "1.5k", "20", "9000"))
    assert sorted(set(model.features[:, 0])) == [20, 950.5, 1500, 9000]
    assert model.predicting("x\n8.125\n").features[0, 0] == 8.125
    assert model.predicting("x\n45%\n").errors
    shares = read(column("45%", "10%", "7.5%")).predicting("x\n0.45\n45%\n45\n")
    assert shares.features[0] == shares.features[1] and list(shares.errors) == [2]
    model = read(column("0.45", "0.1", "0.75"))
    for others in ("", "0.5\n", "0.5\n0.6\n", "60%\n0.6\n"):
        found = model.predicting(f"x\n45%\n{others}")
        assert not found.errors and found.features[0, 0] == np.float32(0.45)
    assert "--decimal" in refusal(
        read, column("3.027", "7.960").replace(",", ";").replace(".", ",")
    )
    assert read(column("0", "1", "2", "3+", *"0" * 9)).kinds["x"] == "category"


def test_western_names_are_read_from_windows_files_and_others_with_an_option(read):
    def labels(saved_as, *names, **options):
        return read(labelled(*names).encode(saved_as), **options).classes

    assert labels("cp1252", "Genève", "Málaga", "Tromsø") == ["Genève", "Málaga", "Tromsø"]
    assert labels("cp1251", "Казань", "Москва") == ["Казань", "Москва"]
    assert labels("cp1250", "Gdańsk", "Plzeň", encoding="cp1250") == ["Gdańsk", "Plzeň"]


def test_formulas_that_were_never_worked_out_are_refused(read):
    book = workbook(
        data=[["x", "twice", "label"], *([n % 5, f"=A{n}*2", "ab"[n % 2]] for n in range(2, 20))]
    )
    assert "formulas with no values" in refusal(read, book, "a.xlsx")


def sides(found, keys):
    pairs = set(zip(keys, found.rows.splits.tolist(), strict=True))
    return len(pairs) / len(set(keys))


def test_identical_rows_and_groups_stay_together_unless_repeats_are_natural(read):
    twice = [[f"{n + 1}", *row[1:]] for n, row in enumerate(ROWS + ROWS)]
    assert sides(read(as_csv(twice)), [row[3] for row in twice]) == 1
    assert sides(read(CLEAN, group_by="joined"), [row[1] for row in ROWS]) == 1
    few = [["ab"[n % 2], "cde"[n % 3], "xy"[n % 5 < 2]] for n in range(200)]
    found = read(as_csv(few, ["one", "two", "label"]))
    assert found.rows.natural and np.bincount(found.rows.splits).tolist() == [140, 30, 30]


def test_a_split_column_is_kept_and_copies_across_it_are_not_scored(read):
    rows = [[*row, "train" if n < 90 else "test"] for n, row in enumerate([*ROWS, ROWS[0]])]
    found = read(as_csv(rows, [*HEADER, "split"]))
    assert sorted(found.rows.members("test")) == list(range(90, 120))
    assert "same features as a row in train" in found.notes


def test_postcodes_and_columns_that_the_user_names_are_categories(read):
    rows = [[*row, ["02134", "10001"][n % 2], f"{n % 24:02}30"] for n, row in enumerate(ROWS)]
    kinds = read(as_csv(rows, [*HEADER, "zip", "time"]), categorical="Visits").kinds
    assert [kinds[name] for name in ("zip", "time", "visits")] == ["category", "number", "category"]


def test_columns_in_another_unit_or_left_blank_are_noticed(read):
    model = read(CLEAN)
    assert not model.told(as_csv(customers(seed=1)))[0]
    rows = [[*row[:2], "N/A", round(100 * row[3]), None, row[5]] for row in ROWS]
    notes, warnings = model.told(as_csv([*rows, [*rows[0][:2], "Rio", 1, 1, 1]]))
    city, balance, visits, rare = notes
    assert 'city is "Rio"' in rare
    assert "If the unit differs" in balance and "is blank" in city and "is blank" in visits
    assert "counts as blank" in warnings[0] and 'city is "Rio"' in warnings[-1]


def test_slips_among_numbers_are_named_and_stay_out_of_the_range(read):
    rows = [[*row[:3], 3000 + 20 * n, *row[4:]] for n, row in enumerate(ROWS)]
    for row, cell in zip(rows, [-999, 41200, "~3800", ">5000", "lost", 3.75], strict=False):
        row[3] = cell
    for seed in range(4):
        model = read(as_csv(rows), seed=seed)
        assert "balance is -999 on line 2, balance is 41200 on line 3" in model.notes
        assert "balance is 3.75 on line 7 (the rest are " in model.notes
        assert 'balance is "lost" on line 6' in model.notes
        found = model.predicting(as_csv(rows[:5]))
        assert not found.errors and unseen_rows(found)["balance"] == [0, 1]
        assert found.features[2:4, 0].tolist() == [3800, 5000]


def test_many_bounds_among_numbers_are_numbers_but_a_few_bins_are_categories(read):
    bounds = respelt("balance", lambda n: f"<{n}" if n < 500 else n)
    bins = respelt("balance", lambda n: "<=50K" if n < 500 else ">50K")
    assert [read(table).kinds["balance"] for table in (bounds, bins)] == ["number", "category"]


def test_the_sheet_to_predict_is_the_one_with_the_models_columns(read):
    book = workbook(legend=[["code", "meaning"], ["a", "b"]], new=[["Title"], HEADER, *ROWS[:7]])
    assert len((model := read(CLEAN)).predicting(book).features) == 7
    renamed = workbook(old=[HEADER, *ROWS], new=[[*HEADER[:2], "town", *HEADER[3:]], *ROWS])
    assert "several sheets" in refusal(model.predicting, renamed)


def test_the_sheet_to_predict_has_no_labels_and_is_no_legend(read):
    legend = [[name, "what it means"] for name in HEADER]
    new = [row[:-1] for row in (HEADER, *ROWS[:7])]
    book = workbook(legend=legend, old=[HEADER, *ROWS], new=new)
    assert len((model := read(CLEAN)).predicting(book).features) == 7
    assert len(model.predicting(workbook(legend=legend, old=[HEADER, *ROWS])).features) == len(ROWS)


@pytest.mark.parametrize("corner", ["stat", ""])
def test_a_sheet_of_statistics_is_not_taken_for_rows_to_predict(read, corner):
    stats = [[corner, *HEADER[:-1]], ["mean", *ROWS[0][:-1]], ["max", *ROWS[1][:-1]]]
    book = workbook(old=[HEADER, *ROWS], stats=stats)
    assert "several sheets" in refusal(read(CLEAN).predicting, book)


def test_the_sheet_to_train_on_is_the_one_with_labels(read):
    unlabelled = [HEADER, *([*row[:-1], "?"] for row in ROWS)]
    legend = [[name, "what it means"] for name in reversed(HEADER)]
    book = workbook(legend=legend, new=unlabelled, old=[["Title"], HEADER, *ROWS])
    assert read(book, "a.xlsx", label="churn").classes == ["no", "yes"]
    both = workbook(new=[HEADER, *ROWS[:9]], old=[HEADER, *ROWS])
    assert "several sheets" in refusal(read, both, "a.xlsx", label="churn")


def test_one_group_for_nearly_all_the_rows_is_refused(read):
    assert 'in one group, "oslo"' in refusal(
        read, respelt("city", lambda _: "Oslo"), group_by="city"
    )


@pytest.mark.parametrize("every", [1, 3, 40])
def test_a_currency_sign_may_be_on_any_share_of_the_cells(read, every):
    rows = [[*r[:3], f"€{r[3]}" if n % every == 0 else r[3], *r[4:]] for n, r in enumerate(ROWS)]
    model = read(CLEAN)
    np.testing.assert_array_equal(read(as_csv(rows)).features, model.features)
    np.testing.assert_array_equal(model.predicting(as_csv(rows)).features, model.features)


def test_the_unit_in_a_columns_name_is_taken_and_no_other_whatever_the_other_rows(read):
    header = [*HEADER[:3], "Mass (g)", *HEADER[4:]]
    model = read(as_csv(ROWS, header))
    for masses in (["42 g"], ["42 kg"], [40, 41, "42 g", "42 kg"], ["42 kg", "42 kg", "42 g"]):
        found = model.predicting(as_csv([[*ROWS[0][:3], m, *ROWS[0][4:]] for m in masses], header))
        assert [masses[row] for row in found.errors] == [m for m in masses if m == "42 kg"]


def test_a_unit_that_training_never_named_is_an_error_whatever_the_other_rows(read):
    model = read(CLEAN)
    for cells in (["6 months"], ["6 months"] * 3, [6, 40, "6 months", "$22"]):
        found = model.predicting(as_csv([[*ROWS[0][:3], cell, *ROWS[0][4:]] for cell in cells]))
        assert [cells[row] for row in found.errors] == [c for c in cells if c == "6 months"]


@pytest.mark.parametrize("saved", [lambda rows: workbook(a=rows), lambda r: as_csv(r[1:], r[0])])
def test_a_footnote_beside_a_margin_and_a_row_of_blanks_get_no_prediction(read, saved):
    rows = [HEADER, *ROWS[:30], [999, *[None] * 5], ["* scale changed in May", *[None] * 5]]
    found = read(CLEAN).predicting(saved([[None, *row] for row in rows]))
    assert len(found.features) == 31 and list(found.errors) == [30]


def test_na_is_a_place_beside_places_and_otherwise_a_gap(read):
    def categories(others, gap):
        rows = [
            [*r[:2], [*others, "NA"][n % 3], r[3], r[4] or gap, r[5]] for n, r in enumerate(ROWS)
        ]
        return read(as_csv(rows)).columns[2].categories

    assert "na" in categories(["EMEA", "APAC"], "NA") and "na" in categories(["UK", "FR"], "")
    assert "na" not in categories(["male", "female"], "NA") + categories(["male", "female"], "")


def test_an_initial_beside_its_word_is_pointed_out(read):
    rows = [[*row[:5], ["M", "m", "male", "F", "other"][n % 5]] for n, row in enumerate(ROWS)]
    assert "separate classes: M, m, male. " in read(as_csv(rows)).warnings[0]


def test_a_value_that_training_could_not_read_is_still_an_error(read):
    rows = [[*row[:3], cell, *row[4:]] for row, cell in zip(ROWS, ["4.2 kg", "lost"], strict=False)]
    content = as_csv([*rows, *ROWS[2:]])
    assert list(read(content).predicting(content).errors) == [0]


def test_y_is_yes_among_answers_but_not_among_letters(read):
    def classes(labels):
        return read(as_csv([[*r[:5], labels[n % len(labels)]] for n, r in enumerate(ROWS)])).classes

    assert classes(["Yes", "Yes", "y", "No", "No", "N", "pending"]) == ["No", "pending", "Yes"]
    assert len(classes([*"ABCDEFGNY", "yes", "no"])) == 11
    assert list(map(class_finder(["No", "Yes"]), ["Y", "false", "maybe"])) == ["Yes", "No", None]


@pytest.mark.parametrize(
    ("since", "new", "like"),
    [
        (2025, "2026-03-10", "2025-03-10"),
        (2025, "2023-03-10", "2025-03-10"),
        (2025, "2025-07-10", "2025-06-28"),
        (2025, "2025-12-01", "2025-01-01"),
        (2022, "2026-06-28", "2025-06-28"),
    ],
)
def test_a_date_beyond_trainings_counts_as_one_within_it(read, since, new, like):
    days = [f"{y}-0{m}-{d}" for y in range(since, 2026) for m in range(1, 7) for d in ("01", "28")]
    model = read(as_csv([[day, label] for day in days * 9 for label in "ab"], ["day", "label"]))
    found, expected = model.predicting(f"day\n{new}\n{like}\n").features
    np.testing.assert_allclose(found[:2], expected[:2], atol=1.01)  # a leap day
    assert found[2] == datetime.fromisoformat(new).weekday()


def test_january_after_a_whole_year_is_its_latest_time_but_still_january(read):
    days = [f"2025-{month:02}-{day:02}" for month in range(1, 13) for day in (1, 15, 28)]
    model = read(as_csv([[day, label] for day in days * 9 for label in "ab"], ["day", "label"]))
    new, january, last = model.predicting("day\n2026-01-15\n2025-01-15\n2025-12-28\n").features
    assert (new[0], new[1]) == (last[0], january[1])


def test_each_total_of_sheets_that_were_pasted_together_is_skipped(read):
    total = ["Total", "", "", 99999, "", ""]
    model = read(as_csv([*ROWS[:60], total, *ROWS[60:], total]))
    assert "lines 62, 123 (a total or average)" in model.notes
    np.testing.assert_array_equal(model.features, read(CLEAN).features)
    kinds = [
        [kind, n, "" if kind == "total" else 1, n % 2]
        for n in range(20)
        for kind in ("total", "left", "right")
    ]
    assert read(as_csv(kinds, ["kind", "x", "side", "label"])).table.rows == 60


def test_a_column_in_which_nothing_repeats_is_not_taken_for_the_label(read):
    assert "looks like a label" in refusal(read, "supplier,phone\nAsh,0163 1\nElm,0163 2\n")


def test_a_rows_warning_stays_short_in_a_wide_table(read):
    header = [*(f"x{n}" for n in range(40)), "label"]
    rows = [[*np.random.default_rng(n).random(40), "ab"[n % 2]] for n in range(60)]
    new = [[*[255] * 40, "a"], rows[0], [255, *rows[0][1:]]]
    wide, usual, one = read(as_csv(rows, header)).told(as_csv(new, header))[1]
    assert wide.count("255") == 3 and wide.endswith("37 more columns.")
    assert usual is None and wide.startswith(one)


def test_a_file_of_predictions_is_read_by_its_own_columns_not_ours(read):
    model = read(as_csv(ROWS, ["warning" if name == "city" else name for name in HEADER]))
    header = ["warning_input" if name == "city" else name for name in HEADER]
    again = as_csv([[*row, "no", ""] for row in ROWS], [*header, "prediction", "warning"])
    np.testing.assert_array_equal(model.predicting(again).features, model.features)
    other = as_csv([[*row, "no", 0] for row in ROWS], [*HEADER, "prediction", "balance_input"])
    np.testing.assert_array_equal(read(CLEAN).predicting(other).features, read(CLEAN).features)


def test_a_caller_is_never_told_a_column_of_many_names(read):
    model = read(
        as_csv([[*r[:2], f"user{n % 40}@example.com", *r[3:]] for n, r in enumerate(ROWS)])
    )
    notes, warnings = model.told(respelt("city", lambda _: "new@example.com"))
    assert "city in 120 rows" in notes[0] and "user" not in str([notes, warnings])


def test_zero_is_not_taken_for_another_unit(read):
    model = read(respelt("balance", lambda balance: round(abs(balance - 900) + 0.37, 2)))
    assert not model.told(as_csv([[*ROWS[0][:3], 0, *ROWS[0][4:]]]))[0]


@pytest.mark.parametrize("trained", ["no yes", "FALSE TRUE", "0 1", "N Y"])
@pytest.mark.parametrize("asked", ["No Yes", "false true", "0.0 1.0", "n y"])
def test_yes_and_no_may_be_spelt_another_way_at_prediction(read, trained, asked):
    def spelt(words):
        return respelt("visits", lambda n: words.split()[n % 2] if n else "")

    model = read(spelt(trained))
    np.testing.assert_array_equal(model.predicting(spelt(asked)).features, model.features)


def test_yes_and_no_are_two_categories_however_they_are_spelt(read):
    words = ["No", "Yes", "No", "Y", "n", "TRUE"]
    messy = read(respelt("visits", lambda n: words[n % 6] if n else ""))
    clean = read(respelt("visits", lambda n: words[n % 2] if n else ""))
    assert len(np.unique(messy.features[:, -1])) == len(np.unique(clean.features[:, -1])) == 3


def test_a_common_marker_among_numbers_is_blank_at_prediction_too(read):
    content = respelt("balance", lambda balance: "900+" if balance > 1300 else balance)
    assert read(content).kinds["balance"] == "number"
    assert "900+" in content and not read(content).predicting(content).errors


def test_a_model_keeps_the_order_of_dates_that_it_was_told(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    model = Read(tmp_path / "a.csv", dates="month-first")
    slashed, plain = (as_csv([[1, day, *ROWS[0][2:]]]) for day in ("03/10/2020", "2020-03-10"))
    np.testing.assert_array_equal(*(model.predicting(rows).features for rows in (slashed, plain)))
    with pytest.raises(BadInput, match="day or the month"):
        Read(tmp_path / "a.csv").predicting(slashed)


def test_an_initial_among_categories_is_pointed_out_too(read):
    model = read(respelt("visits", lambda n: ["male", "Female", "M"][(n or 0) % 3]))
    assert "In visits, these are separate categories: male, M." in model.notes


def test_a_category_named_average_is_not_a_footer(read):
    rows = [[["Good", "Average"][n % 2], *row[3:]] for n, row in enumerate(ROWS)]
    model = read(as_csv(rows, ["condition", *HEADER[3:]]))
    new = as_csv([["Good", 1, 2], ["Average", 3, 4]], ["condition", *HEADER[3:5]])
    assert len(model.predicting(new).features) == 2


def test_a_footer_of_statistics_is_skipped_but_a_row_named_max_is_not(read):
    model, rows = read(CLEAN), customers(9, seed=1)
    footer = [[title, None, None, 900.5, 4, None] for title in ("Mean", "SD", "Max")]
    assert len(model.predicting(as_csv([*rows, *footer])).features) == 9
    assert len(model.predicting(as_csv([*rows, footer[2]])).features) == 10


def test_a_column_of_codes_is_not_guessed_to_be_the_label(read):
    rows = [[*row, n % 3] for n, row in enumerate(ROWS)]
    for label, codes in (("left", "store"), ("target", "target")):
        content = as_csv(rows, [*HEADER[:5], label, "store"])
        assert "--label" in refusal(read, content, categorical=codes)
        assert read(content, categorical=codes, label=label).label == label


def test_a_column_that_gives_the_label_away_is_told_from_a_useful_one():
    draw = np.random.default_rng(0)
    labels = draw.integers(0, 2, 400)
    leaks = [labels * 3.0, labels + draw.random(400), np.where(labels, draw.random(400), np.nan)]
    leaks.append(labels * 20.0 + draw.integers(0, 20, 400))
    useful = [labels + draw.normal(0, 0.3, 400), draw.random(400), draw.integers(0, 3, 400) * 1.0]
    leaks.append(np.where(draw.random(400) < 0.02, 0, labels * draw.integers(1, 4, 400)))  # untidy
    assert all(giveaways.tells(column, labels) for column in leaks)
    assert not any(giveaways.tells(column, labels) for column in useful)


@pytest.mark.parametrize("recorded", [1, 0.95, 0.5])
def test_a_column_that_is_filled_in_for_one_outcome_is_named_and_then_missed(read, recorded):
    draw = random.Random(0)
    rows = [[*row[:5], "bad" if n % 5 == 0 else "good"] for n, row in enumerate(customers(400))]
    for row in rows:
        row.append(draw.choice("ABC") if row[5] == "bad" and draw.random() < recorded else "")
    rows[1][5], rows[2][5], rows[3][6] = "?", "g00d", "A"
    model = read(as_csv(rows, [*HEADER, "Defect\ntype"]))
    note, slip = model.warnings
    assert "Defect type" in note
    assert model.classes == ["bad", "g00d", "good"]
    assert '"g00d" on line 5' in slip
    rows[2][5] = "goood"
    assert "closest is good" in read(as_csv(rows, [*HEADER, "Defect"])).warnings[-1]
    unknown = as_csv([[*row[:6], ""] for row in rows[:60]], [*HEADER, "Defect type"])
    assert "Check column Defect type" in model.told(unknown)[0][0]


def visits(name, follows, value="P{}".format):
    draw = random.Random(0)
    rows = [
        [draw.random(), value(n), n % 2 if follows else draw.randrange(2)]
        for n in range(60)
        for _ in range(5)
    ]
    return as_csv(rows, ["reading", name, "label"])


@pytest.mark.parametrize(("name", "follows"), [("Patient ID", False), ("id", False), ("lot_id", 1)])
def test_an_id_that_rows_share_keeps_them_in_one_split(read, name, follows):
    found = read(visits(name, follows))
    assert found.kinds[name] == "group"
    assert np.ptp(found.rows.splits.reshape(60, 5), axis=1).max() == 0
    assert set(found.rows.splits) == {0, 1, 2}
    assert read(visits(name, follows), ignore=name).kinds[name] == "group"
    assert read(visits(name, follows), categorical=name).kinds[name] == "category"


def test_groups_that_alike_rows_would_chain_together_are_still_split(read):
    draw = random.Random(0)
    weeks = [[draw.random(), draw.random()] for _ in range(100)]
    rows = [[*draw.choice(weeks), n // 10, draw.randrange(2)] for n in range(600)]
    found = read(as_csv(rows, ["price", "rival", "home", "label"]), group_by="home")
    assert found.rows.counts() == {"train": 420, "val": 90, "test": 90, "skipped": 0}
    assert np.ptp(found.rows.splits.reshape(60, 10), axis=1).max() == 0


def test_a_shop_a_topic_or_a_class_number_is_no_group(read):
    assert read(visits("shop_id", False)).kinds["shop_id"] == "category"
    assert read(visits("ID", True, lambda n: n / 8)).kinds["ID"] == "number"
    unknown = visits("patient", True, lambda n: n if n < 25 else "NA")
    assert read(unknown).kinds["patient"] != "group"
    topics = visits("subject", True, lambda n: "abcdef"[n // 10] + "klmnopqrst"[n % 10])
    assert read(topics).kinds["subject"] == "category"
    numbered = as_csv([[n / 7, n % 30, f"c{n % 30}"] for n in range(300)], ["x", "id", "label"])
    assert read(numbered).kinds["id"] == "number"


def test_a_time_of_day_is_a_number_however_it_is_written(read):
    times = [datetime(2020, 1, 1, n % 24, n * 7 % 60) for n in range(200)]
    model = read(as_csv([[f"{t:%H:%M}", t.hour > 11] for t in times], ["called", "label"]))
    assert model.columns[0].listed().startswith("0:00 to 23:")
    found = model.predicting("called\n13:30\n1:30 PM\n13:30:00\n12:05 am\nnoon\n1330\n")
    assert found.features[:4, 0].tolist() == [48_600, 48_600, 48_600, 300]
    assert list(found.errors) == [4, 5] and "a time such as" in found.errors[5]


def test_times_may_also_be_labels_headers_or_a_workbooks_durations(read):
    hours = [f"{hour:02}:00" for hour in range(8, 20)]
    rows = [[*(n * k % 97 for k in range(1, 13)), hours[n % 12]] for n in range(120)]
    found = read(as_csv(rows, [*hours, "slot"]), label="slot")
    assert found.classes == hours == found.table.names[:-1]
    took = [[timedelta(hours=20 + n % 30, seconds=n), n % 2] for n in range(60)]
    found = read(workbook(data=[["took", "label"], *took]), "data.xlsx")
    assert found.features[:, 0].tolist() == [row[0].total_seconds() for row in took]


def test_years_head_columns_even_if_one_is_missing(read):
    years = [str(year) for year in range(1990, 2010) if year != 1993]
    rows = [[f"land{n}", *(n * k % 2 for k in range(19))] for n in range(1, 60)]
    assert read(as_csv(rows, ["name", *years]), label="1991").table.names == ["name", *years]


def test_what_a_patients_rows_have_in_common_gives_nothing_away(read):
    draw, rows = random.Random(0), []
    for patient in range(200):
        own = [patient, draw.choice("FM"), draw.randrange(5000, 9000), draw.choice(["ill", "well"])]
        rows += [[draw.random(), *own] for _ in range(10)]
    content = as_csv(rows, ["reading", "patient", "sex", "weight", "label"])
    assert not read(content, group_by="patient").warnings


def test_a_last_column_that_is_mostly_blank_is_not_guessed_to_be_the_label(read):
    rows = [[*row, ["seen", "cleaned", *[""] * 8][n % 10]] for n, row in enumerate(ROWS)]
    assert "--label" in refusal(read, as_csv(rows, [*HEADER[:5], "result", "comments"]))


def test_what_is_no_table_or_too_large_is_refused(read, monkeypatch):
    assert "is empty" in refusal(read, "")
    assert "no rows" in refusal(read, "a,b,label\n")
    assert "JSON" in refusal(read, '[{"a": 1}]')
    assert "not delimited text" in refusal(read, random.Random(0).randbytes(5000))
    assert "damaged" in refusal(read, parquet()[:-30])
    assert "10,000" in refusal(read, ("1," * 10_001 + "a\n") * 3)
    monkeypatch.setattr(sheets, "MAX_TRAINING_CELLS", 100)
    assert "sample of the rows" in refusal(read, CLEAN)


cells = st.text(st.sampled_from('ab1 ,;"\n\té'), max_size=6)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=30), st.integers(8, 200))
def test_any_cells_come_back_as_written_wherever_the_blocks_end(pairs, block):
    rows = [[str(n), "1.5", *pair] for n, pair in enumerate([("x", "y")] * 9 + pairs)]
    content = as_csv(rows, ["number", "size", "one", "two"]).encode()
    table = Table("a.csv", lambda: io.BytesIO(content), PLAIN)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grids, "_CHARACTERS_AT_ONCE", block)
        found = pa.concat_tables(table.blocks())
    assert [list(row.values()) for row in found.drop_columns([LINE, FAULT]).to_pylist()] == rows
    starts = np.cumsum([2] + [1 + "".join(row).count("\n") for row in rows[:-1]])
    assert found[LINE].to_pylist() == starts.tolist()


@given(
    st.floats(-1e9, 1e9), st.sampled_from(["{:.2f}", "{:,.2f}", "{:.4e}", "€ {:,.2f}", "{:.2f} kg"])
)
def test_a_number_is_read_in_either_locale(value, form):
    written = form.format(value)
    expected = float(written.strip("€ kg").replace(",", ""))
    assert spelling.number(spelling.folded(written)).with_point == expected
    assert spelling.number(written.translate(str.maketrans(",.", ".,"))).with_comma == expected


@given(
    st.datetimes(datetime(1970, 1, 2), datetime(2039, 1, 1)),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%d %B %Y %I:%M:%S %p", "%d/%m/%y %X"]
    ),
)
def test_a_date_is_read_in_any_usual_spelling(time, form):
    seconds = (time.replace(microsecond=0) - datetime(1970, 1, 1)).total_seconds()
    assert spelling.date(spelling.folded(time.strftime(form))).day_first == seconds


@given(st.binary(max_size=200) | st.text('a1,;"\n #-.', max_size=80).map(str.encode))
def test_any_bytes_are_a_table_or_a_refusal(content):
    try:
        table = Table("a.csv", lambda: io.BytesIO(content), PLAIN)
        assert all(block.column_names[:-2] == table.names for block in table.blocks())
    except BadInput as refused:
        assert "a.csv" in str(refused)
