"""Tables that name their images."""

import unicodedata
from pathlib import Path

import pytest
import torch

from nnspec.diagnostics import DataError
from tests.data.support import RAW, dense, everything, noise, opened, save_image, write

SPEC = dense([3, 8, 8], **RAW)
NAMES = ("one.png", "zwei drei.png", unicodedata.normalize("NFD", "café.png"))


@pytest.fixture(autouse=True)
def pictures(isolated):
    for seed, name in enumerate(NAMES):
        save_image(f"set/img/{name}", noise(8, 8, 3, seed=seed))


def write_table(cells):
    write("set/labels.csv", "image,label\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells)))


@pytest.mark.parametrize(("folder", "source"), [(".", "set/labels.csv"), (".", "set"), ("set", "labels.csv")])
@pytest.mark.parametrize(
    "written",
    [
        *("img/{name}", "./img/{name}", "../set/img/{name}", "{here}/set/img/{name}", "set/img/{name}"),
        *("img\\{name}", ".\\img\\{name}", "IMG/{name}", "{name}", "{stem}", "img/{stem}"),
    ],
)
def test_each_way_to_write_a_path_finds_the_image(written, folder, source, monkeypatch):
    write_table(written.format(name=name, stem=Path(name).stem, here=Path.cwd()) for name in NAMES)
    monkeypatch.chdir(folder)
    images = everything(opened(SPEC, source).train)["input"].permute(0, 2, 3, 1) * 255
    expected = torch.stack([torch.tensor(noise(8, 8, 3, seed=seed)) for seed in range(3)])
    torch.testing.assert_close(images, expected.float())


@pytest.mark.parametrize(
    "cell",
    ["img/lost.png", "other/one.png", "C:\\Users\\someone\\their own pictures\\img\\one.png", ""],
)
def test_an_image_that_is_not_there_is_named_with_its_line(cell):
    write_table(["img/one.png", cell])
    with pytest.raises(DataError) as caught:
        opened(SPEC, "set/labels.csv")
    assert f"labels.csv, line 3: image is {cell!r}, which is no file" in str(caught.value)


def test_a_bare_name_that_two_files_have_is_refused():
    save_image("set/more/one.png", noise(8, 8, 3))
    write_table(["one.png", "zwei drei.png"])
    with pytest.raises(DataError, match=r"line 2: .* may mean set/img/one.png, set/more/one.png"):
        opened(SPEC, "set/labels.csv")
