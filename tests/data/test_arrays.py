import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from nnspec.data import Codec, open_data, storage
from nnspec.diagnostics import DataError
from nnspec.spec import load
from tests.data.support import (
    RAW,
    dense,
    embedded,
    encoded,
    everything,
    labels_of,
    noise,
    noted,
    opened,
    write,
)

X = np.random.default_rng(0).normal(5, 3, (30, 4)).astype(np.float32)
Y = np.arange(30) % 3


class Samples(Dataset):
    def __init__(self, make=lambda row: (torch.tensor(X[row]), int(Y[row]))):
        self.make = make

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.make(row)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def saved(*unnamed, **arrays):
    np.savez_compressed("d.npz", *unnamed, **arrays)
    return "d.npz"


SOURCES = {
    "arrays": lambda: (X, Y),
    "tensors": lambda: (torch.tensor(X, requires_grad=True), torch.tensor(Y)),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "float labels in a column": lambda: (X.astype(">f8"), Y[:, None].astype(float)),
    "one-hot labels": lambda: (X, np.eye(3)[Y]),
    "dict": lambda: {"input": X, "label": Y},
    "parts": lambda: {"train": (X, Y), "test": (X[:3], Y[:3])},
    "keras": lambda: ((X, Y), (X[:3], Y[:3])),
    "TensorDataset": lambda: TensorDataset(torch.tensor(X), torch.tensor(Y)),
    "Dataset": Samples,
    "Dataset of dicts": lambda: Samples(lambda row: {"x": X[row], "y": Y[row]}),
    "IterableDataset": Stream,
    "DataLoader": lambda: DataLoader(Samples(), 7),
    "pairs": lambda: list(zip(X, Y, strict=True)),
    "npz": lambda: saved(input=np.asfortranarray(X), label=Y),
    "keras npz": lambda: saved(x_train=X, y_train=Y, x_test=X[:3], y_test=Y[:3]),
    "unnamed npz": lambda: saved(X, Y),
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("resident", [storage.RESIDENT_BYTES, 300])
def test_every_way_to_pass_arrays_gives_the_same_batches(name, resident, monkeypatch):
    monkeypatch.setattr(storage, "RESIDENT_BYTES", resident)
    batch = everything(opened(dense([4], **RAW), SOURCES[name]()).train)
    assert torch.equal(batch["input"], torch.tensor(X)) and torch.equal(batch["label"], torch.tensor(Y))


def test_a_column_named_like_a_part_is_a_column():
    columns = {"test_score": X[:, 0], "b": X[:, 1], "label": Y}
    assert torch.equal(everything(opened(dense([2], **RAW), columns).train)["input"], torch.tensor(X[:, :2]))


def test_numbers_are_standardized_by_the_training_rows_and_left_untouched():
    given = X.astype(float)
    data = opened(dense([4]), (given, Y))
    own = X[data.train.part.rows]
    expected = torch.tensor((X - own.mean(0)) / own.std(0))
    torch.testing.assert_close(everything(data.val)["input"], expected[data.val.part.rows])
    torch.testing.assert_close(encoded(data, X[0]), expected[:1])
    table = write("t.csv", "a,b,c,d\n" + ",".join(map(str, X[0])))
    torch.testing.assert_close(encoded(data, table), expected[:1])
    assert np.array_equal(given, X)


@pytest.mark.parametrize("seed", range(8))
def test_splits_are_seeded_stratified_and_disjoint(seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(5), [1, *random.integers(2, 90, 4)]))
    spec, source = (
        dense([1], 5, val_split=0.2, test_split=0.1),
        (np.arange(len(labels))[:, None] * 1.0, labels),
    )
    data = opened(spec, source, seed=seed)
    train, val, test = (split.part.rows for split in (data.train, data.val, data.test))
    assert sorted([*train, *val, *test]) == list(range(len(labels)))
    assert len(test) == round(0.1 * len(labels)) and set(labels[train]) == set(range(5))
    rest = np.bincount(labels[[*train, *val]])
    assert np.abs(np.bincount(labels[val], minlength=5) - 0.2 * rest).max() < 1.5
    again = open_data(data.spec, source, seed=seed, learned=json.loads(json.dumps(data.learned)))
    assert again.fingerprint == data.fingerprint != opened(spec, source, seed=seed + 1).fingerprint


def test_labels_from_one_train_and_come_back_as_they_were():
    data = opened(dense([4], 26, **RAW), (X[:26], np.arange(1, 27)))
    assert everything(data.train)["label"].tolist() == list(range(26))
    rows = Codec(data.graph, data.learned).predict(lambda _: [torch.eye(26)], {})
    assert [row["prediction"] for row in rows] == [str(number) for number in range(1, 27)]
    assert rows[0]["probability"] == pytest.approx(np.e / (np.e + 25))


def test_class_numbers_stay_and_spare_outputs_are_never_the_answer():
    assert everything(opened(dense([4], 10, **RAW), (X[:2], [7, 2])).train)["label"].tolist() == [7, 2]
    data = opened(dense([4], 4, **RAW), (X[:2], ["b", "a"]))
    assert noted(data, "use --set classes=2")
    assert data.codec.predict(lambda _: [torch.tensor([[0.0, 1, 5, 5]])], {})[0]["prediction"] == "b"


def fixed_width():
    spec = dense([4])
    spec["layers"][1]["out_features"] = 2
    return spec


@pytest.mark.parametrize(
    ("spec", "source", "expected"),
    [
        (dense([4], 2), (X, Y), r"3 classes \(0, 1, 2\), but the model has 2 outputs"),
        (fixed_width(), (X, Y), r"3 classes"),
        (dense([5]), (X, Y), r"the shape \[4\], but the model takes \[5\]"),
        (dense([4], 1, "MSELoss"), (X, X[:, :2]), r"the shape \[2\], but the model's output needs \[1\]"),
        (dense([3, 4, 4]), (np.zeros((30, 6, 5, 5)), Y), r"6x5x5, but the model takes \[3, 4, 4\]"),
        (
            embedded(2, 32000),
            ([[1, 2], [32001, 3]], [0, 1]),
            r"data\[1\].*id 32001.*32002.*num_embeddings = 32000",
        ),
    ],
)
def test_a_mismatch_names_both_sides_and_a_set_that_mends_it(spec, source, expected):
    with pytest.raises(DataError, match=expected) as refusal:
        opened(spec, source)
    key, value = shlex.split(re.search(r"use --set (.*)", str(refusal.value))[1])[0].split("=")
    assert len(open_data(load(spec, set={key: json.loads(value)}), source).train)


@pytest.mark.parametrize(
    ("spec", "source", "expected"),
    [
        (dense([4], 1, "BCEWithLogitsLoss"), (X, Y), "3 classes.*takes two"),
        (dense([4], 1, "BCEWithLogitsLoss"), (X, X[:, 0]), r"data\[0\]: label is 5.37.*within 0..1"),
        (dense([4], 1, "MSELoss", ["Sigmoid"]), (X, Y), r"label is 2, but the model's last layer"),
        (dense([4], 1, "PoissonNLLLoss"), (X, Y - 1), r"label is -1.*from 0 up"),
        (embedded(2), ([[1, 2], [-3, 3]], [0, 1]), "has -3, but ids start at 0"),
        (embedded(2), ([[1, 2.5], [3, 3]], [0, 1]), "2.5, which is no whole number"),
        (dense([4]), (X, Y[:-1]), "input has 30, label has 29"),
        (dense([4]), (X[:0], Y[:0]), "no samples"),
        (dense([4]), X, "no column 'label'"),
        (dense([4]), 3, "must be a name, a path"),
        (dense([4]), None, "names no data"),
        (dense([4], augment=["RandomHorizontalFlip"]), (X, Y), "needs images"),
    ],
)
def test_other_faults_are_refused(spec, source, expected):
    with pytest.raises(DataError, match=expected):
        opened(spec, source)


def test_an_npz_never_unpickles_and_damage_is_named():
    with pytest.raises(DataError, match="only pickle"):
        opened(dense([4]), saved(x=X, y=Y.astype(object)))
    with pytest.raises(DataError, match="damaged"):
        opened(dense([4]), write("d.npz", b"PK junk"))
    whole = Path(saved(x=X, y=Y)).read_bytes()
    for damaged in (b"XX" + whole[2:], whole.replace(b"x.npy", b"z.npy", 1)):
        with pytest.raises(DataError, match="damaged"):
            opened(dense([4]), write("d.npz", damaged))
    np.save("d.npy", X)
    with pytest.raises(DataError, match="damaged"):
        opened(dense([4]), write("d.npy", Path("d.npy").read_bytes().replace(b"), }", b",  }")))


@pytest.mark.parametrize(("last", "loss"), [((), "MSELoss"), (["Softplus"], "L1Loss")])
def test_regression_answers_in_the_users_units(last, loss):
    prices = 1000.0 + 500 * Y
    data = opened(dense([4], 1, loss, last, val_split=0), (X, prices))
    targets = everything(data.train)["label"]
    assert targets.std(correction=0) == pytest.approx(1) and (targets.min() > 0) == bool(last)
    assert [row["prediction"] for row in data.codec.predict(lambda _: [targets], {})] == pytest.approx(prices)


def test_a_dataset_of_pictures_keeps_its_class_names():
    dataset = Samples(lambda row: (Image.fromarray(noise(5 + row, 9, 3)), int(Y[row])))
    dataset.classes = ["z", "y", "x"]
    data = opened(dense([1, 4, 4], **RAW), dataset)
    assert labels_of(data, data.train)[:3] == ["z", "y", "x"]


def test_a_dataset_that_augments_is_drawn_anew_for_each_epoch():
    state = torch.get_rng_state()
    split = opened(dense([4], **RAW), Samples(lambda row: (X[row] + torch.rand(4).numpy(), Y[row]))).train
    first, again, second = (everything(split, seed)["input"] for seed in (1, 1, 2))
    assert torch.equal(first, again) and (first != second).all()
    assert 0 <= (first - torch.tensor(X)).min() < (first - torch.tensor(X)).max() <= 1
    assert torch.equal(torch.get_rng_state(), state)


def test_triplets_are_drawn_within_each_part():
    names = ["anchor", "positive", "negative"]
    fields = {
        "positive": {"column": "image", "same": "label"},
        "negative": {"column": "image", "different": "label"},
    }
    spec = {
        "inputs": {name: [1] for name in names},
        "layers": [
            {"type": "Linear", "name": f"of_{name}", "from": name, "out_features": 2} for name in names
        ],
        "outputs": ["of_anchor"],
        "loss": {"type": "TripletMarginLoss", "from": [f"of_{name}" for name in names]},
        "data": {"normalize": False, "val_split": 0.3, "fields": fields},
    }
    data = opened(spec, (np.arange(30.0)[:, None], Y))
    for split, seed in ((data.train, 0), (data.train, 1), (data.val, None)):
        anchor, positive, negative = (everything(split, seed)[name].long().flatten() for name in names)
        assert (anchor % 3 == positive % 3).all() and (anchor != positive).all()
        assert (anchor % 3 != negative % 3).all()
        assert {*positive.tolist(), *negative.tolist()} <= set(anchor.tolist())
    assert not torch.equal(everything(data.train, 0)["negative"], everything(data.train, 1)["negative"])


def test_a_specs_source_is_relative_to_its_file():
    write("project/t.csv", "a,label\n1,0\n2,1\n")
    write("project/base.json", json.dumps(dense([1], 2, source="t.csv", **RAW)))
    write("other/net.toml", 'extends = "../project/base.json"')
    assert len(opened("project/base.json").train) == len(opened("other/net.toml").train) == 2
