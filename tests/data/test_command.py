import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import nnspec
from nnspec.diagnostics import DataError
from tests.data.support import RAW, class_folders, dense, noise, per_pixel, tabular, write


def run(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "nnspec", "data", *arguments], capture_output=True, text=True
    )


def test_the_command_gives_counts_classes_and_a_grid():
    class_folders("photos", each=10)
    class_folders("photos", ["[b]fox"], each=20)
    done = run("lenet", "--data", "photos", "--set", "classes=4", "-o", "out/grid.png", "--json")
    facts = json.loads(done.stdout)
    assert facts["samples"] == {"train": 45, "val": 5, "test": 0}
    assert facts["class_counts"]["val"] == {"[b]fox": 2, "cat": 1, "dog": 1, "eel": 1}
    assert facts["fields"]["input"]["shape"] == ["N", 1, 32, 32]
    assert done.stderr.count("fitted to 1x32x32") == 1
    assert Image.open("out/grid.png").width > 8 * 32


def test_the_command_refuses_without_a_traceback():
    done = run("lenet", "--data", str(class_folders("photos")), "--set", "classes=2")
    assert (done.returncode, done.stdout) == (1, "")
    assert "--set classes=3" in done.stderr and "Traceback" not in done.stderr


def test_the_grid_shows_samples_after_augmentation():
    spec = dense([1, 8, 8], augment=[{"type": "RandomInvert", "p": 1}], **RAW)
    nnspec.inspect_data(spec, (np.full((1, 8, 8), 55, np.uint8), [0])).save("grid.png")
    assert Image.open("grid.png").getpixel((40, 40)) == (200, 200, 200)


def test_the_grid_shows_a_mask_beside_its_image():
    nnspec.inspect_data(per_pixel(**RAW), (noise(1, 8, 8), np.ones((1, 8, 8), int))).save("grid.png")
    grid = Image.open("grid.png")
    assert grid.getpixel((grid.width - 40, 40)) == (230, 159, 0)


def test_a_table_is_shown_in_its_own_units_and_its_labels_stay_text():
    summary = nnspec.inspect_data(
        tabular(2, val_split=0), write("t.csv", "a,label\n150,\x1b[31mx\n250,y\n350,y\n")
    )
    assert "input: 150" in str(summary) and "\x1b" not in str(summary)
    assert summary.to_json()["class_counts"]["train"]["y"] == 2
    summary.save("grid.png")
    with pytest.raises(DataError, match=r"name a .png"):
        summary.save("t.csv")


def test_the_grid_shows_pictures_that_are_narrower_than_any_caption():
    nnspec.inspect_data(dense([1, 900, 1], **RAW), (np.full((1, 900, 1), 55, np.uint8), [0])).save("grid.png")
    assert Image.open("grid.png").getpixel((9, 40)) == (55, 55, 55)
