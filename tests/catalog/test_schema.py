"""The JSON Schema, as jsonschema itself and `nnspec schema` apply it, and the pages made with it."""

import json
import re
import runpy
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from jsonschema import Draft7Validator, Draft202012Validator

import nnspec
from nnspec.catalog.arguments import argument_types, read_arguments
from nnspec.catalog.conformance import schema_faults
from nnspec.catalog.reference import CATALOGS, arguments
from nnspec.catalog.schema import schema_text
from nnspec.spec.overrides import TOP_KEYS
from nnspec.validator.header import Input
from nnspec.validator.templates import WIRING_KEYS
from tests.catalog.harness import Dice, all_rows
from tests.catalog.trial import substitute

ROOT = Path(__file__).parents[2]
SPECS = sorted(path for path in (ROOT / "specs").iterdir() if path.suffix in (".toml", ".json"))
MODEL = {"input": [4], "layers": ["ReLU"]}


@pytest.fixture(scope="module")
def plain():
    return Draft202012Validator(nnspec.schema())


def test_the_schema_is_one_for_old_and_new_editors(plain):
    Draft202012Validator.check_schema(plain.schema)
    Draft7Validator.check_schema(plain.schema)
    assert json.loads(schema_text(plain.schema)) == plain.schema


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_every_bundled_spec_meets_it(plain, path):
    tree = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text("utf-8"))
    assert plain.is_valid(tree), schema_faults(tree)


def layer(**keys):
    return {"input": [4], "layers": [keys]}


@pytest.mark.parametrize(
    "tree",
    [
        layer(type="CONV2D", out_channels="${w}", kernel_size=[3, "${k}"], padding="same", repeat="${n}"),
        layer(type="LazyLinear", out_features=2, name="a", tie={"weight": "b.weight"}, freeze=True),
        layer(type="MyBlock", width=3, **{"from": ["a", "b"], "if": "${x}"}),
        layer(type="${kind}", anything=1),
        layer(reuse="a", **{"from": {"input": "x", "hx": ["a.h", "a.c"]}}),
        layer(type="sequential", layers=["relu", "${act}"]),
        {"inputs": {"ids": {"shape": ["T"], "dtype": "int64"}}, "axes": {"T": 8}, "layers": "${stack}"},
        {"extends": "lenet", "scheduler": {"gamma": 0.5}, "edit": [{"match": "*", "freeze": True, "p": 0}]},
        {"blocks": {"A": {"params": {"w": 1}, "layers": ["ReLU"]}}},
        MODEL | {"$schema": "x.json", "loss": "mseloss", "optimizer": "sgd", "scheduler": "OneCycleLR"},
        MODEL | {"loss": [{"type": "Expr", "value": "a", "scale": 2}, {"type": "Own", "k": 1}]},
        MODEL | {"optimizer": {"lr": 1, "groups": [{"match": ["a", "!b"], "type": "SGD", "momentum": 0.9}]}},
        MODEL | {"init": [{"match": "Linear", "weight": "zeros", "bias": {"type": "constant", "val": 1}}]},
        MODEL
        | {"data": {"augment": ["RandomHorizontalFlip"], "fields": {"a": {"column": "b"}, "c": "text"}}},
        MODEL | {"train": {"weights": {"path": "a", "skip": "fc"}, "epochs": "${n}"}},
        MODEL | {"sweep": {"trials": 3, "set": {"w": [1, 2], "optimizer.lr": {"low": 0.1, "high": 1}}}},
    ],
)
def test_what_the_language_allows_meets_it(plain, tree):
    assert schema_faults(tree) == []
    assert plain.is_valid(tree)


@pytest.mark.parametrize(
    ("tree", "code", "keys", "help"),
    [
        ({"input": [4]}, "missing-key", (), "layers"),
        ({"layers": []}, "missing-key", (), "input"),
        (MODEL | {"optimiser": {}}, "unknown-key", ("optimiser",), "optimizer"),
        (MODEL | {"input": [4, 0]}, "bad-value", ("input", 1), "integer >= 1"),
        (MODEL | {"layers": [3]}, "bad-value", ("layers", 0), "a table with a type"),
        (layer(name="a"), "missing-key", ("layers", 0), "type"),
        (layer(type="linear"), "missing-key", ("layers", 0), "out_features"),
        (layer(type="Dropout", rate=0.5), "unknown-key", ("layers", 0, "rate"), "it is p"),
        (layer(type="Dropout", p=2), "bad-value", ("layers", 0, "p"), "<= 1"),
        (layer(type="Linear", out_features="3"), "bad-value", ("layers", 0, "out_features"), "integer"),
        (layer(type="Linear", out_features=True), "bad-value", ("layers", 0, "out_features"), "integer"),
        (layer(type="GELU", approximate="x"), "bad-value", ("layers", 0, "approximate"), '"tanh"'),
        (layer(type="Mine", repeat=-1), "bad-value", ("layers", 0, "repeat"), ">= 0"),
        (layer(type="Sequential", layers=[{}]), "missing-key", ("layers", 0, "layers", 0), "type"),
        (MODEL | {"optimizer": "Adamm"}, "unknown-type", ("optimizer",), "Adam"),
        (MODEL | {"optimizer": {"type": "Adamm"}}, "unknown-type", ("optimizer", "type"), "Adam"),
        (MODEL | {"optimizer": {"type": "SGD", "lr": -1}}, "bad-value", ("optimizer", "lr"), ">= 0"),
        (MODEL | {"loss": [{"type": "L1Loss", "targt": "a"}]}, "unknown-key", ("loss", 0, "targt"), "target"),
        (MODEL | {"train": {"epoch": 1}}, "unknown-key", ("train", "epoch"), "epochs"),
        (MODEL | {"train": 3}, "bad-value", ("train",), "table"),
    ],
)
def test_a_fault_is_reported_once_at_its_key(plain, tree, code, keys, help):
    assert not plain.is_valid(tree)
    (fault,) = schema_faults(tree)
    assert (fault.code, fault.keys) == (code, keys)
    assert help in fault.help


def test_it_knows_the_keys_that_the_validator_knows(plain):
    definitions = plain.schema["$defs"]
    assert set(plain.schema["properties"]) == {*TOP_KEYS, "extends", "include"}
    assert set(definitions["layer.other"]["properties"]) == set(WIRING_KEYS)
    dtypes = definitions["input"]["anyOf"][1]["properties"]["dtype"]["anyOf"][0]["enum"]
    assert dtypes == list(get_args(argument_types(Input)["dtype"]))


def test_a_block_shadows_a_layer():
    assert schema_faults(layer(type="Linear", width=2) | {"blocks": {"Linear": {"layers": ["ReLU"]}}}) == []


def test_it_takes_all_arguments_that_the_catalog_takes():
    layers = []
    for name, row in all_rows().items():
        for seed in range(3):
            arguments = substitute(row.draw(Dice(seed)).arguments, lambda _: 3)
            if not isinstance(read_arguments(CATALOGS["layers"].get(name), arguments), list):
                layers.append({"type": name, **arguments})
    assert len(layers) > 300
    assert schema_faults({"input": [4], "layers": layers}) == []


@pytest.mark.parametrize("topic", CATALOGS)
def test_every_argument_is_explained_and_none_that_is_gone(topic):
    catalog = CATALOGS[topic]
    entries = [entry for entry in catalog if not hasattr(entry, "plugin")]
    keys = [key for entry in entries for key in arguments(entry, catalog.kind)]
    assert [key.name for key in keys if not key.description] == []
    for entry in entries:
        explained = re.findall(r"(?m)^    (\w+): ", "".join(base.__doc__ or "" for base in entry.__mro__))
        assert set(explained) <= set(entry.argument_names()), entry


def test_the_generated_pages_are_current():
    pages = runpy.run_path(ROOT / "docs/make_reference.py")["pages"]()
    files = [*(ROOT / "docs/reference").iterdir(), ROOT / "docs/nnspec.schema.json"]
    written = {path.relative_to(ROOT / "docs").as_posix(): path.read_text("utf-8") for path in files}
    stale = [path for path in pages | written if pages.get(path) != written.get(path)]
    assert not stale, "run python docs/make_reference.py"
