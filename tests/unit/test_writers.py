import csv
import io
import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clfq import BadInput
from clfq.data.writers import WRITERS
from clfq_cli.terminal import printable


def written(suffix, cells):
    file, batch = io.BytesIO(), pa.record_batch({"a,b": pa.array(cells, pa.string())})
    WRITERS[suffix](file, batch.schema, [batch])
    return file.getvalue()


def csv_cells(cells):
    header, *rows = csv.reader(io.StringIO(written(".csv", cells).decode(), newline=""))
    assert header == ["a,b"]
    return [row[0] for row in rows]


def test_csv_escapes_formulas_but_not_numbers():
    formulas, plain = ["=1+1", "@SUM(A1)", "-1+cmd", " =x", "+a"], ["-1", "+2.5", "a=b", "猫"]
    assert csv_cells(formulas + plain) == [f"'{cell}" for cell in formulas] + plain


@given(st.lists(st.text(min_size=1), min_size=1))
def test_every_format_keeps_any_text(cells):
    assert pq.read_table(io.BytesIO(written(".parquet", cells)))["a,b"].to_pylist() == cells
    assert [json.loads(row)["a,b"] for row in written(".jsonl", cells).splitlines()] == cells
    assert all(got in (cell, f"'{cell}") for got, cell in zip(csv_cells(cells), cells, strict=True))


def test_csv_quotes_only_the_cells_that_need_it():
    file, batch = io.BytesIO(), pa.record_batch({"a": ['x, "y"', "z", None], "b": [0.5, None, 2.0]})
    WRITERS[".csv"](file, batch.schema, [batch])
    assert file.getvalue() == b'a,b\n"x, ""y""",0.5\nz,\n,2\n'


def test_a_workbook_has_numbers_and_dates_only_where_nothing_is_lost():
    typed = {"-12": -12, "1.50": 1.5, "2024-02-29": datetime(2024, 2, 29), "TRUE": True}
    typed |= {"0.12345678901234567": pytest.approx(0.12345678901234567), "1e-09": 1e-9}
    typed |= {"2024-01-02T03:04": datetime(2024, 1, 2, 3, 4)}
    texts = [
        "1e5",
        "12E-34",
        "123456789012.123456789",
        "2023-02-29",
        "=1+1",
        "<r><t>x</t></r>",
        "猫",
    ]
    sheet = openpyxl.load_workbook(io.BytesIO(written(".xlsx", [*typed, *texts]))).active
    header, *cells = sheet["A"]
    assert [cell.value for cell in (header, *cells)] == ["a,b", *typed.values(), *texts]
    assert {cell.data_type for cell in cells[len(typed) :]} == {"s"}
    assert cells[1].number_format == "0.00"


@pytest.mark.parametrize("code", ["02134", "4111111111111111"])
def test_a_workbook_keeps_a_column_of_codes_as_text(code):
    sheet = openpyxl.load_workbook(io.BytesIO(written(".xlsx", ["10001", code]))).active
    assert [cell.value for cell in sheet["A"][1:]] == ["10001", code]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["34,5", "-7,125", "8"], [34.5, -7.125, 8]),
        (["1,234", "5,678"], ["1,234", "5,678"]),
        (["2,1", "1,2,3"], ["2,1", "1,2,3"]),
        (["1,2", "1,10"], ["1,2", "1,10"]),
    ],
)
def test_a_workbook_reads_a_decimal_comma_but_no_thousands_or_lists(cells, expected):
    sheet = openpyxl.load_workbook(io.BytesIO(written(".xlsx", cells))).active
    assert [cell.value for cell in sheet["A"][1:]] == expected


def test_a_workbook_takes_parquets_times_and_gaps():
    time = datetime(2024, 1, 2, 3, 4, 5)
    batch = pa.record_batch({"time": pa.array([time], pa.timestamp("ns")), "gap": [float("nan")]})
    WRITERS[".xlsx"](file := io.BytesIO(), batch.schema, [batch])
    assert list(openpyxl.load_workbook(file).active.values)[1] == (time, None)


def test_a_workbook_cuts_no_cell_short():
    with pytest.raises(BadInput, match="32,767 characters"):
        written(".xlsx", ["x" * 40_000])


def test_a_name_cannot_drive_the_terminal():
    assert printable("\x1b[2J[red]猫\r") == r"\x1b[2J[red]猫\r"


def test_csv_takes_any_column_that_parquet_can_hold():
    columns = [
        pa.array([bytes(16)], pa.uuid()),
        pa.array([b"\xff"], pa.large_binary()),
        pa.array([[1]]),
        pa.nulls(1),
    ]
    file, batch = io.BytesIO(), pa.record_batch(columns, list("abcd"))
    WRITERS[".csv"](file, batch.schema, [batch])
    assert file.getvalue().splitlines()[1].endswith(b",[1],")
