import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

from nnspec.data import open_scored
from nnspec.data.sources import table
from nnspec.diagnostics import DataError
from tests.data.support import (
    RAW,
    dense,
    encoded,
    everything,
    labels_of,
    noise,
    noted,
    opened,
    tabular,
    write,
)

CLEAN = "size,weight,city,label\n1.5,1200,Köln,007\n-2.25,30,Oslo,NA\n0.5,,Köln,b c\n"
FEATURES = torch.tensor([[1.5, 1200, 1, 0], [-2.25, 30, 0, 1], [0.5, 615, 1, 0]])
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ",").replace("1200", "1.200"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Survey, spring\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "upper case": CLEAN.replace("size,weight,city,label", "SIZE,Weight,City,LABEL"),
    "spaces": CLEAN.replace(",", " , "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "pandas index": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "thousands and currency": CLEAN.replace("1200", '"$1,200"').replace("-2.25", "\u22122.25"),
    "units": CLEAN.replace("1200", "1200 g").replace(",30,", ",30 g,"),
    "totals": CLEAN + "Total,1230,,\n",
    "no-break space": CLEAN.replace("b c", "b\xa0c"),
    "missing mark": CLEAN.replace(",,", ",N/A,"),
    "accents apart": CLEAN.replace("ö", "o\u0308", 1),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_reads_like_the_clean_one(name):
    data = opened(tabular(**RAW), write("d[1].CSV", SAVED[name]))
    assert torch.equal(everything(data.train)["input"], FEATURES)
    assert labels_of(data, data.train) == ["007", "NA", "b c"]


def test_parquet_gzip_and_data_frames_read_alike():
    frame = pl.read_csv(CLEAN.encode(), schema_overrides={"label": pl.String})
    frame.write_parquet("t.parquet")
    for source in (
        "t.parquet",
        write("t.csv.gz", gzip.compress(CLEAN.encode())),
        frame,
        frame.to_dict(as_series=False),
    ):
        assert torch.equal(everything(opened(tabular(**RAW), source).train)["input"], FEATURES)


def rows(count=400):
    return "a,b,label\n" + "".join(f"{n},{n % 7},{n % 3}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rows() + "\n1,2,0,9\n" + "1,2,0\n", r"t.csv, line 403: 4 fields, but the header has 3"),
        (rows() + "1,2\n", r"line 402: 2 fields, but the header has 3"),
        ("Title\n\n" + rows() + "1,2x,0\n", r"line 404: b is '2x', which is not a number"),
        (rows() + '1,"2,0\n3,4,1\n', r"line 402: a quote"),
        (rows() + "inf,2,0\n", r"line 402: a is inf"),
        (
            "a;label\n1.234;x\n5;y\n",
            r"line 2: a is '1.234', which may be thousands or decimals.*data.decimal",
        ),
        ('a,label\n"1,234",x\n5,y\n', r"line 2: a is '1,234', which may be thousands"),
        ("1.5,2,cat\n2.5,3,dog\n3.5,1,cat\n", r"line 1: this is data"),
        ("a,A,label\n1,2,x\n", r"two columns are named 'a'"),
        ("a,b,kind\n1,2,x\n", r"no column 'label'.*a, b, kind.*--set data.fields.label.column"),
        ("a,label\n", "no rows"),
        ("\n\n", "is empty"),
        ("a,label\n1,Köln\n".encode("cp1252"), "not UTF-8"),
    ],
    ids=range(13),
)
def test_what_is_damaged_or_ambiguous_is_refused_with_its_line(text, expected):
    with pytest.raises(DataError, match=expected):
        opened(tabular(), write("t.csv", text))


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1.234), (",", 1234)])
def test_the_spec_settles_the_decimal_mark(decimal, expected):
    data = opened(tabular(decimal=decimal, **RAW), write("t.csv", "a;label\n1.234;x\n5;y\n"))
    assert everything(data.train)["input"][:, 0].tolist() == pytest.approx([expected, 5])


def test_a_late_float_and_a_late_decimal_comma_are_read():
    for separator, number in ((",", "2.5"), (";", "2,5")):
        text = rows(3000).replace(",", separator) + separator.join([number, "1", "0"])
        assert everything(opened(tabular(**RAW), write("t.csv", text)).train)["input"][-1, 0] == 2.5


def test_nothing_is_left_out_without_a_word():
    lines = [f"{n},name {n},{n % 5},{'' if n == 3 else n % 2}" for n in range(40)]
    data = opened(tabular(2, **RAW), write("t.csv", "\n".join(["UserId,name,a,label", *lines])))
    assert everything(data.train)["input"].shape == (39, 1)
    assert noted(data, "1 row without label: t.csv, line 5")
    assert noted(data, "UserId (different in every row), name (different in every row)")


def test_everything_is_learned_from_the_training_part_alone():
    write("sets/train.csv", "a,city,label\n1,Rome,10\n3,Oslo,30\n,Oslo,20\n")
    write("sets/test.csv", "label,city,a\n1000,Bern,\n2000,Rome,102\n")
    data = opened(tabular(1, "MSELoss", val_split=0), "sets")
    batch = everything(data.test)
    assert batch["input"].tolist() == [[0, 0, 0], [100, 0, 1]]
    assert everything(data.train)["label"].flatten().tolist() == pytest.approx([-(1.5**0.5), 1.5**0.5, 0])
    assert data.codec.to_units("label", batch["label"]).flatten().tolist() == pytest.approx([1000, 2000])
    assert noted(data, "'Bern'")


def test_held_out_rows_have_no_say_in_what_is_learned():
    first = opened(tabular(), write("t.csv", rows(50)))
    lines = rows(50).splitlines()
    for row in first.val.part.rows:
        lines[row + 1] = f"1e6,-1e6,{row % 3}"
    second = opened(tabular(), write("t.csv", "\n".join(lines)))
    assert second.learned == first.learned
    assert second.fingerprint != first.fingerprint


def test_large_numbers_keep_their_differences():
    text = "time,label\n" + "".join(f"{1_700_000_000 + n},{n}\n" for n in range(3))
    values = everything(opened(tabular(val_split=0), write("t.csv", text)).train)["input"]
    assert values.flatten().tolist() == pytest.approx([-(1.5**0.5), 0, 1.5**0.5])


def test_prediction_finds_columns_by_name_in_any_order():
    data = opened(tabular(**RAW), write("t.csv", CLEAN))
    other = write("new.csv", "City;extra;WEIGHT;size\nOslo;x;30;-2,25\nköln;y;;0,5\n")
    assert torch.equal(encoded(data, other), FEATURES[1:])
    assert torch.equal(encoded(data, {"city": "Oslo", "size": -2.25, "weight": 30}), FEATURES[1:2])
    assert torch.equal(encoded(data, [{"city": "Köln", "size": 0.5, "weight": None}]), FEATURES[2:])
    with pytest.raises(DataError, match="no column 'weight'"):
        encoded(data, write("few.csv", "size,city\n1,Oslo\n"))


def test_categories_share_one_range_of_ids():
    spec = {
        "inputs": {"cats": {"shape": [2], "dtype": "int64"}, "rest": [1]},
        "params": {"levels": 1},
        "layers": [
            {"type": "Embedding", "num_embeddings": "${levels}", "embedding_dim": 2},
            "Flatten",
            {"type": "Concat", "from": ["prev", "rest"], "dim": 1},
            {"type": "Linear", "out_features": 1},
        ],
        "loss": "MSELoss",
        "data": RAW
        | {
            "fields": {
                "cats": {"type": "category", "column": ["city", "kind"], "sets": "levels"},
                "label": {"type": "number", "column": "price"},
            }
        },
    }
    data = opened(spec, write("t.csv", "city,x,kind,price\nRome,5,1,10\nOslo,6,2,20\n,7,1,30\n"))
    batch = everything(data.train)
    assert batch["cats"].tolist() == [[2, 3], [1, 4], [0, 3]]
    assert (batch["rest"].flatten().tolist(), batch["label"].flatten().tolist()) == ([5, 6, 7], [10, 20, 30])
    assert data.spec.tree["params"]["levels"] == 5


def test_kaggles_pixel_tables():
    pixels, names = noise(6, 784), ",".join(f"pixel{n}" for n in range(784))
    lines = [",".join(map(str, row)) for row in pixels]
    write(
        "digits/train.csv",
        "\n".join([f"label,{names}", *(f"{n % 3},{line}" for n, line in enumerate(lines))]),
    )
    write("digits/test.csv", "\n".join([names, *lines]))
    data = opened(dense([1, 28, 28], **RAW), "digits")
    expected = torch.tensor(pixels).view(6, 1, 28, 28) / 255
    torch.testing.assert_close(everything(data.train)["input"], expected)
    assert data.test is None and noted(data, "has no labels")
    from_arrays = opened(dense([1, 28, 28], **RAW), (pixels.reshape(6, 28, 28), np.arange(6) % 3))
    for trained in (data, from_arrays):
        torch.testing.assert_close(encoded(trained, "digits/test.csv"), expected)
    scored = open_scored(from_arrays.graph, from_arrays.learned, "digits/train.csv")
    torch.testing.assert_close(everything(scored)["input"], expected)


def test_a_split_column_decides_the_parts():
    data = opened(tabular(2), write("t.csv", "a,split,label\n1,train,x\n2,Test,x\n3,valid,y\n4,train,y\n"))
    assert [split.part.rows.tolist() for split in (data.train, data.val, data.test)] == [[0, 3], [2], [1]]
    assert everything(data.train)["input"].shape == (2, 1)


@pytest.mark.parametrize(
    ("loss", "outputs", "labels", "expected"),
    [
        ("BCEWithLogitsLoss", 1, ["yes", "no"], [[1], [0]]),
        ("BCEWithLogitsLoss", 1, ["0.25", "1"], [[0.25], [1]]),
        ("BCEWithLogitsLoss", 3, ["c;a", "b"], [[1, 0, 1], [0, 1, 0]]),
        ("SoftMarginLoss", 1, ["1", "0"], [[1], [-1]]),
        ("MultiLabelMarginLoss", 3, ["c|a", "b"], [[2, 0, -1], [1, -1, -1]]),
        ("PoissonNLLLoss", 1, ["3", "40"], [[3], [40]]),
    ],
)
def test_a_label_column_serves_each_kind_of_loss(loss, outputs, labels, expected):
    path = write("t.csv", f"a,label\n1,{labels[0]}\n2,{labels[1]}\n")
    assert everything(opened(tabular(outputs, loss, val_split=0), path).train)["label"].tolist() == expected


def test_columns_can_be_ignored_or_taken_for_categories():
    spec = tabular(2, ignore=["B"], **RAW)
    spec["data"]["fields"]["input"]["categories"] = ["doors"]
    data = opened(spec, write("t.csv", "doors,b,empty,label\n2,7,,x\n4,8,,y\n5+,9,,y\n"))
    assert torch.equal(everything(data.train)["input"], torch.eye(3))
    assert noted(data, "empty (empty)")


def test_a_column_that_is_named_like_a_target_is_not_dropped_without_a_word():
    spec = tabular(2, label={"type": "category", "column": "survived"}, **RAW)
    data = opened(spec, write("t.csv", "age,class,survived\n20,First,1\n30,Third,0\n"))
    assert everything(data.train)["input"].tolist() == [[20], [30]]
    assert noted(data, "left out the column class")


def test_values_that_differ_only_in_letter_case_are_named():
    data = opened(tabular(3, **RAW), write("t.csv", "sex,label\nmale,a\nMALE,A\nfemale,b\n"))
    assert noted(data, "sex has values that differ only in letter case, and are kept apart: MALE, male")
    assert noted(data, "label has values that differ only in letter case, and are kept apart: A, a")


@pytest.mark.parametrize("names", [("train.1.csv", "train.2.csv"), ("train.csv", "train.txt")])
def test_two_files_for_one_part_are_refused(names):
    for name in names:
        write(f"parts/{name}", CLEAN)
    with pytest.raises(DataError, match=f"{names[0]} and {names[1]} .* the train part"):
        opened(tabular(3), "parts")


def test_a_name_that_begins_with_a_tilde_is_a_file():
    assert len(opened(tabular(3, **RAW), write("~$t.csv", CLEAN)).train) == 3


def test_damage_deep_in_a_large_parquet_file_is_named(monkeypatch):
    monkeypatch.setattr(table, "_SMALL_FILE", 0)
    pl.DataFrame({"a": np.arange(999) / 7, "label": np.arange(999) % 2}).write_parquet("quotes.parquet")
    whole = Path("quotes.parquet").read_bytes()
    spec = tabular(2, **RAW)
    spec["data"]["fields"]["input"]["column"] = "a"
    with pytest.raises(DataError, match="cannot be read as a table"):
        opened(spec, write("quotes.parquet", whole[:4] + bytes(200) + whole[204:]))


def test_new_rows_must_be_in_the_unit_of_training():
    data = opened(tabular(2, **RAW), write("t.csv", "weight,label\n1200 g,a\n30 g,b\n"))
    for cell in ("50", "50g", "50 G"):
        assert encoded(data, write("new.csv", f"Weight\n{cell}\n")).tolist() == [[50]]
    with pytest.raises(DataError, match="weight is in kg, but was in g"):
        encoded(data, write("new.csv", "Weight\n1.2 kg\n"))
