import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from priceprobe.data import files
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import read_table


def read(path, decimal=None):
    table = read_table(path, ["price", "bought"], decimal)
    return [read_numbers(table, "price").tolist(), read_numbers(table, "bought", counts=True).tolist()]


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
    ],
)
def test_files_as_people_save_them(written, text):
    assert read(written(text)) == [[19.99, 1299], [1, 0]]


def test_a_space_stands_for_an_underscore_unless_both_are_there(written):
    table = read_table(written("Title\nTop Bid,second bid,second_bid\n3,2,1\n"), ["top_bid", "second_bid"])
    assert [read_numbers(table, name).item() for name in table.wanted] == [3, 1]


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
        ("arm,price,bought\nA,1,1\nTotal,1,1\n", "Line 3 is a row of totals"),
        ("price,bought\n1.299 €,1\n", "ambiguous"),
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


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        read(tmp_path / "big.csv")
