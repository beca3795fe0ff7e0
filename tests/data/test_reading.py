import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import priceprobe as pp
from priceprobe.data import files
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import read_table
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Columns


def read(path, decimal=None):
    table = read_table(path, Columns("price", counts=("bought",)), decimal)
    return [read_numbers(table, "price").tolist(), read_numbers(table, "bought").tolist()]


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "test.csv").write_text(text, encoding="utf-8", newline="")
        return tmp_path / "test.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "price,bought\n19.99,1\n1299,0\n",
        "\ufeffPrice , BOUGHT\r\n19.99, Yes\r\n1299, no\r\n",
        'price,bought\n$19.99,TRUE\n"$1,299.00",FALSE',
        "price;bought\n19,99 €;1\n1.299,00 €;0\n",
        "price\tbought\n19,99\t1\n1 299\t0\n",
        "Price test, spring\n\nid,price,bought,\n1,19.99,1,\n\n,,,\n2,1299,0,\n\n",
        "sep=;\nprice;bought\nUSD 19.99;1.0\nUSD 1299;0.0\n",
        '"Spring test\nMarch 2026",\nprice,bought\n19.99,1\n1299,0\n',
        '"An open quote\nprice,bought,"a name of\ntwo lines"\r19.99,1,"fine, thanks\n10, would buy"\r1299,0,27" wide\r',
        "price,bought\n19.99,1\nprice,bought\n1299,0\n\nSource: the shop\n",
        "price;bought\n19,99;1\n1.299,-;0\n",
        "price,bought\nUSD,-\n19.99,1\n1299,0\n```\n",
        "# ----\n# Prices\nprice,bought\n19.99,1\n\n# more\n1299,0\n\n# Days\nDay,Users,New,Old\n1,2,3,4\n",
        'Id,price,bought\nWho,Price shown,Buy at 20?\n"{""ImportId"":""_id""}",{},{}\nR_1,19.99,1\nR_2,1299,0',
    ],
)
def test_files_as_people_save_them(written, text):
    assert read(written(text)) == [[19.99, 1299], [1, 0]]


def test_a_space_stands_for_an_underscore_unless_both_are_there(written):
    table = read_table(
        written("Title\nTop Bid,second bid,second_bid\n3,2,1\n"), Columns(amounts=("top_bid", "second_bid"))
    )
    assert [read_numbers(table, name).item() for name in table.wanted.names] == [3, 1]


def test_excel_parquet_and_frames(tmp_path):
    frame = pd.DataFrame({"price": pd.Series([19.99, 1299], dtype="float32"), "bought": [True, False]})
    frame.to_parquet(tmp_path / "test.parquet")
    with pd.ExcelWriter(tmp_path / "test.xlsx") as writer:
        pd.DataFrame({"notes": ["none"]}).to_excel(writer, sheet_name="About")
        frame.assign(price=["$19.99", 1299]).to_excel(writer, sheet_name="Data", startrow=2)
    for source in (frame, frame.set_index("price"), tmp_path / "test.parquet", tmp_path / "test.xlsx"):
        assert read(source) == [[19.99, 1299], [1, 0]]


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_in_any_convention(cents, marks):
    texts = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    assert read(pd.DataFrame({"price": texts, "bought": 0}))[0] == [each / 100 for each in cents]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost,bought\n1,1\n", "Unknown column 'price'.*cost, bought"),
        ("price,bought\n1,1\n\n2,maybe\n", "Line 4, column 'bought': 'maybe'"),
        ("price,bought\n1,1\n,1\n", "Line 3, column 'price'.*empty"),
        ("price,bought\n-1,1\n", "Line 2.*-1"),
        ("price,bought\n5k,1\n", "'5k' is not a number"),
        ("price,bought\n1,0.5\n", "whole number"),
        ('price,bought\n"1,299",1\n', "ambiguous.*1299.*1.299"),
        ("price;bought\n1.299;1\n", "ambiguous"),
        ("price;bought\n1.5;1\n2,5;1\n", "decimal mark"),
        ("price,bought\n$1,1\n€2,1\n", "one currency"),
        ("price,bought\n19,99,1\n20,50,0\n", "Line 2 has more cells"),
        ("price,price,bought\n1,2,1\n", "2 columns are called"),
        ("arm,price,bought\nA,1,1\nB,2,0\nTotal,7,0\n", "Line 4 is called a total"),
        ("price,bought\n1,5%\n", "'5%' is a rate or an amount of money"),
        ("price,bought\n1,1\n1,950 EUR\n", "'950 EUR' is a rate or an amount of money"),
        ("price,bought\n" + "19,1\n" * 63 + "29,\n" * 30 + "29,?\n" * 7, "Line 65.*37 bad cells in 100 rows"),
        ("price,bought\n1,1\n#N/A,#N/A\n", "Line 3.*the error #N/A"),
        ("price,bought,note\n1,1,\n2,0,a,b,c\n", "Line 3 has more cells"),
        ("price,bought\n1,1,a,b,c\n", "Line 2 has more cells"),
        ('size\tprice\tbought\n"27 wide\t1\t1\nB\t2\t0\ntall 24"\t3\t0\n', "Line 2.*quote"),
        ('price,bought,size\n1,1,A\n2,0,"27\n\n3,0,24"\n4,0,D\n', "Line 3.*quote"),
        ('price,bought,size\n1,1,A\n2,0,"27\n', "Line 3.*quote"),
        ('price,bought,note\n1,1,"two\nlines"\n2,maybe,\n', "Line 4, column 'bought'"),
        ("# A\nprice,bought\n1,1\n\n# B\nprice,bought\n2,1\n", "Another table"),
        ("arm,price,bought\nA,1,1\nB,,\n", "Line 3.*empty"),
        ("price,bought\n1.299 €,1\n", "ambiguous"),
        ('size\tprice\tbought\n"27\t1\t\n24"\t3\t0\n', "Line 2.*quote"),
        ("price,bought\n1\0\0,1\n", "NUL"),
        ("price,bought\n1,1\nprice,bought,note\n2,1,x\n", "Line 4 has more cells"),
        ("price,bought\n1.49,1\n99¢,1\n", "'99¢' is not a number"),
        ("price,bought\n", "no rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_says_where_and_why(written, text, message):
    with pytest.raises(ValueError, match=message):
        read(written(text))


def test_another_column_can_settle_the_decimal_mark(written):
    assert read(written("price;bought\n1,5;12.000\n")) == [[1.5], [12_000]]


def test_the_decimal_mark_can_be_given(written):
    path = written('price,bought\n"1,299",1\n')
    assert (read(path, ".")[0], read(path, ",")[0]) == ([1299], [1.299])


TEXT = "price\tbought\tname\n£19.99\t1\tCafé crème\n£1299\t0\tŒuf’s\n"


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("survey.csv", data)
    return buffer.getvalue()


PACKERS = {".csv.gz": gzip.compress, ".CSV.BZ2": bz2.compress, ".tsv.xz": lzma.compress, ".zip": zipped}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(("ending", "pack"), [(".txt", bytes), *PACKERS.items()])
def test_any_encoding_in_any_wrapping(tmp_path, encoding, ending, pack):
    path = tmp_path / f"test{ending}"
    path.write_bytes(pack(TEXT.encode(encoding)))
    assert read(path) == [[19.99, 1299], [1, 0]]
    assert labels(path)[1] == ["Café crème", "Œuf’s"]


@pytest.mark.parametrize("ending", [*PACKERS, ".xlsx", ".xls", ".parquet"])
def test_a_damaged_file_is_refused_in_words(tmp_path, ending):
    (tmp_path / f"test{ending}").write_bytes(PACKERS.get(ending, bytes)(TEXT.encode())[:-9])
    with pytest.raises(ValueError, match="cannot be read as a table"):
        read(tmp_path / f"test{ending}")


def workbook(path, rows, bought_format="General"):
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        sheet = book.add_sheet("Data")
        for (row, column), value in np.ndenumerate(np.array(rows, object)):
            if value == "#N/A":
                sheet.row(row).set_cell_error(column, "#N/A!")
            else:
                sheet.write(row, column, value, xlwt.easyxf(num_format_str=bought_format if column else "General"))
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell in book.active["B"]:
            cell.number_format = bought_format
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["test.xlsx", "test.xls"])
def test_no_row_of_a_workbook_vanishes(tmp_path, name):
    rows = [["A title", None], ["price", "bought"], [19.99, 1], [None, None], [1299, 0]]
    assert read(workbook(tmp_path / name, [*rows, [None, None], ["A footnote", None]], "#,##0_€")) == [
        [19.99, 1299],
        [1, 0],
    ]
    with pytest.raises(ValueError, match="Row 6.*#N/A"):
        read(workbook(tmp_path / name, [*rows, ["#N/A", "#N/A"]]))
    for number_format in ("0%", '"$"#,##0', "#,##0 [$€-407]"):
        with pytest.raises(ValueError, match="not counts"):
            read(workbook(tmp_path / name, rows, number_format))


@pytest.mark.parametrize(("name", "formula"), [("test.xlsx", "=A2*2"), ("test.xls", xlwt.Formula("A2*2"))])
def test_a_formula_with_no_stored_value_is_refused(tmp_path, name, formula):
    rows = [["price", "bought"], [1, 1], [None, None], [formula, formula], [3, 0]]
    with pytest.raises(ValueError, match="Row 4.*formula with no stored value"):
        read(workbook(tmp_path / name, rows, "0"))


def labels(source):
    codes, names = read_labels(
        read_table(source, Columns(amounts=("price",), labels=("name",))), "name", fold_case=False
    )
    return codes.tolist(), names


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        ([1001, "1001", 1001.0, " 1001.0", "01001"], [0, 0, 0, 0, 1]),
        (["Caf\u00e9 A", "Cafe\u0301 A", "Café\u00a0Ａ", "Cafe A"], [0, 0, 0, 1]),
        ([pd.Timestamp("2026-03-01"), "2026-03-01", "m²", "m2"], [0, 0, 1, 2]),
        ([2**53, 2**53 + 1, 0.5], [0, 1, 2]),
    ],
)
def test_a_label_is_one_however_it_is_stored(names, codes):
    assert labels(pd.DataFrame({"price": 0, "name": pd.Series(names, dtype=object)}))[0] == codes


def test_labels_in_arrow_string_views():
    names = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["a", "b", "a"], pa.string_view())))
    assert labels(pd.DataFrame({"price": 0, "name": names})) == ([0, 1, 0], ["a", "b"])


def test_long_ids_beside_an_empty_row_stay_apart(tmp_path):
    parquet.write_table(pa.table({"price": [1, None, 1], "name": [2**53, None, 2**53 + 1]}), tmp_path / "test.parquet")
    assert labels(tmp_path / "test.parquet") == ([0, 1], [2**53, 2**53 + 1])


@pytest.mark.parametrize("kind", ["float32", "Float32", "float32[pyarrow]", "category"])
def test_a_narrow_float_keeps_its_digits(kind, tmp_path):
    prices = pd.Series([19.99, 1299], dtype="float32").astype(kind)
    assert read(pd.DataFrame({"price": prices, "bought": 0}))[0] == [19.99, 1299]
    assert pp.Experiment.create(tmp_path / "test.db", prices).allocation().index.tolist() == [19.99, 1299]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        read(tmp_path / "big.csv")


@pytest.mark.parametrize("ending", [*PACKERS, ".xlsx", ".parquet"])
def test_limits_apply_after_decompression(tmp_path, monkeypatch, ending):
    frame, path = pd.DataFrame({"price": [19] * 4000, "bought": 1}), tmp_path / f"test{ending}"
    if ending in PACKERS:
        path.write_bytes(PACKERS[ending](frame.to_csv().encode()))
    else:
        (frame[:400].to_excel if ending == ".xlsx" else frame.to_parquet)(path)
    monkeypatch.setattr(files, "MAX_BYTES", 20_000)
    monkeypatch.setattr(files, "MAX_EXCEL_BYTES", 20_000)
    assert path.stat().st_size < 20_000
    with pytest.raises(ValueError, match="over the limit"):
        read(path)


def test_a_group_is_found_by_any_spelling_of_its_label():
    fits = pp.fit(pd.DataFrame({"price": 1, "bought": 1, "sku": [1001, "1001", "Cafe\u0301"]}), by="sku")
    assert (len(fits), fits[1001].visitors, fits["1001"].visitors, fits["Caf\u00e9"].visitors) == (2, 2, 2, 1)


@pytest.mark.parametrize("count", [5, 600])
@pytest.mark.parametrize(("again", "new"), [("x-9", 1), ("3.0", 0), (" 3", 0), ("３", 0), ("ID-1", 0)])
def test_spellings_of_a_label_are_one_among_few_or_many(count, again, new):
    labels = [*map(str, range(count)), "id-1"]
    table = read_table(pd.DataFrame({"price": 1, "who": [*labels, again]}), Columns("price", labels=("who",)))
    assert read_labels(table, "who")[1] == labels + [again] * new
