import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import nnspec
from nnspec.data import decoding, open_scored, storage
from nnspec.diagnostics import DataError
from tests.data.support import (
    RAW,
    class_folders,
    dense,
    encoded,
    everything,
    labels_of,
    noise,
    noted,
    opened,
    per_pixel,
    save_image,
    write,
)

SPEC = dense([3, 8, 8], **RAW)


def seen_as(picture, name="a.png", shape=(3, 8, 8), **options):
    """How training sees a picture, which must be how prediction sees it too."""
    path = save_image(f"set/x/{name}", picture, **options)
    save_image("set/y/plain.png", noise(8, 8, 3))
    data = opened(dense(shape, 2, **RAW), "set")
    image = everything(data.train)["input"][0]
    torch.testing.assert_close(encoded(data, path)[0], image)
    return image


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded."""
    paths, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path, *rest: paths.append(path) or decode(path, *rest))
    return paths


def test_litter_is_no_class_and_other_files_are_mentioned():
    root = class_folders("set", "abcde")
    for litter in (".ipynb_checkpoints/0.png", "__MACOSX/a/._0.png", ".DS_Store", "a/._1.png", "b/Thumbs.db"):
        write(root / litter, b"junk")
    write("set/c/notes.docx", b"junk")
    (root / "a/0.png").rename(root / "a/0.PNG")
    data = opened(dense([3, 8, 8], 5, **RAW), root)
    assert (data.codec.classes("label"), len(data.train)) == (list("abcde"), 20)
    assert data.notes == ["left out 1 file of no known image type: set/c/notes.docx"]


def test_labels_map_by_name_where_the_test_folder_lacks_a_class():
    class_folders("set/Train")
    class_folders("set/test", ["cat", "eel"], each=1)
    data = opened(SPEC, "set")
    assert everything(data.test)["label"].tolist() == [0, 2]
    scored = open_scored(data.graph, data.learned, class_folders("more", ["eel"], each=2))
    assert everything(scored)["label"].tolist() == [2, 2]
    class_folders("set/test", ["fox"], each=1)
    with pytest.raises(DataError, match=r"fox/0.png: the class 'fox' is not in the training data"):
        opened(SPEC, "set")


def test_a_class_may_be_called_train():
    assert opened(SPEC, class_folders("set", ["bus", "car", "train"])).codec.classes("label")[-1] == "train"


def test_sixteen_bits_keep_their_brightness_and_their_depth():
    deep = np.full((8, 8), 40000, np.uint16)
    deep[0, 0] = 40001
    image = seen_as(deep)
    assert image.mean() == pytest.approx(40000 / 65535, abs=1e-5)
    assert image[0, 0, 0] > image[0, 0, 1]


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.gif"), ("RGBA", "a.png"), ("CMYK", "a.jpg"), ("RGB", "a.webp")]
)
def test_colour_modes_look_alike(mode, name):
    picture = Image.new("RGB", (20, 13), (204, 102, 51)).convert(mode)
    assert seen_as(picture, name).mean((1, 2)).tolist() == pytest.approx([0.8, 0.4, 0.2], abs=0.02)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_what_is_transparent_is_white(mode):
    assert seen_as(Image.new(mode, (8, 8), 0)).min() == 1


def test_a_rotated_photo_is_set_upright():
    pixels, exif = noise(8, 8, 3), Image.Exif()
    exif[0x0112] = 6
    image = seen_as(np.rot90(pixels).copy(), exif=exif)
    torch.testing.assert_close(image, torch.tensor(pixels).permute(2, 0, 1) / 255)


def test_size_and_channels_are_fitted_as_pillow_would():
    picture = Image.fromarray(noise(30, 21, 3))
    expected = torch.tensor(np.array(picture.convert("L").resize((8, 10), Image.Resampling.BILINEAR))) / 255
    torch.testing.assert_close(seen_as(picture, shape=(1, 10, 8))[0], expected, atol=1.1 / 255, rtol=0)


@pytest.mark.parametrize(("fit", "expected"), [("stretch", 0.5), ("crop", 1), ("pad", 0.25)])
def test_other_proportions(fit, expected):
    pixels = np.zeros((3, 8, 16), np.uint8)
    pixels[:, :, 4:12] = 255
    data = opened(
        dense([1, 8, 8], fields={"input": {"type": "image", "fit": fit}}, **RAW), (pixels, [0, 1, 2])
    )
    assert everything(data.train)["input"].mean() == pytest.approx(expected, abs=0.01)


def test_every_damaged_file_is_named_before_training():
    root = class_folders("set")
    write(root / "cat/0.png", (root / "cat/1.png").read_bytes()[:90])
    write(root / "eel/page.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    with pytest.raises(
        DataError, match=r"(?s)2 images.*cat/0.png: .*truncated.*eel/page.jpg: it is no image"
    ):
        opened(SPEC, root)
    assert not list(storage.cache_folder("images").iterdir())


def test_the_cache_decodes_only_what_has_changed(decoded):
    root = class_folders("set")
    first = opened(SPEC, root)
    decoded.clear()
    assert opened(SPEC, root).fingerprint == first.fingerprint
    assert set(decoded) == {"set/cat/0.png"}
    path = root / "dog/2.png"
    before = path.stat()
    path.write_bytes((root / "eel/0.png").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "cat/3.png").unlink()
    images = everything(opened(SPEC, root).train)["input"]
    assert set(decoded) == {"set/cat/0.png", "set/dog/2.png"}
    assert torch.equal(images, everything(first.train)["input"][[0, 1, 2, 4, 5, 8, 7, 8, 9, 10, 11]])


def test_one_deep_or_odd_image_is_cached_and_mentioned_like_the_rest(decoded):
    save_image(class_folders("set") / "eel/9.png", np.full((5, 5), 9, np.uint16))
    for _ in range(2):
        decoded.clear()
        assert opened(SPEC, "set").notes == ["input: images are fitted to 3x8x8"]
    assert set(decoded) == {"set/cat/0.png"}


def test_a_damaged_or_unwritable_cache_does_no_harm(monkeypatch):
    first = opened(SPEC, class_folders("set")).fingerprint
    (path,) = storage.cache_folder("images").iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:-1], b"", b"\xff" * len(whole), whole[:500] + bytes(99) + whole[599:]):
        path.write_bytes(damaged)
        assert opened(SPEC, "set").fingerprint == first
        assert path.read_bytes() == whole
    monkeypatch.setenv("NNSPEC_CACHE", str(write("a file", "")))
    assert opened(SPEC, "set").fingerprint == first


@pytest.mark.parametrize("size", [8, 20])
def test_data_too_large_to_hold_gives_the_same_batches(monkeypatch, size):
    spec = dense([3, size, size], augment=[{"type": "RandomCrop", "padding": 1}])
    np.savez("set.npz", x=noise(50, 3, 8, 8), y=np.arange(50) % 3)
    sources = class_folders("set", each=20), "set.npz"
    held = [everything(opened(spec, source).train, 1) for source in sources]
    monkeypatch.setattr(storage, "RESIDENT_BYTES", 1000)
    for source, expected in zip(sources, held, strict=True):
        split = opened(spec, source).train
        assert isinstance(split.feeds["input"]._stored, storage.Mapped)
        torch.testing.assert_close(everything(split, 1), expected)


@pytest.mark.parametrize("written", ["photos/{}.png", "photos\\{}.png", "{}.PNG", "{}"])
def test_a_table_of_image_files(written):
    for number in range(3):
        save_image(f"set/photos/{number}.png", noise(8, 8, 3, seed=number))
    lines = [f"{written.format(number)},{kind}" for number, kind in ((2, "a"), (0, "c"), (1, "b"))]
    data = opened(SPEC, write("set/list.csv", "\n".join(["file,breed", *lines])))
    assert labels_of(data, data.train) == ["a", "c", "b"]
    assert torch.equal(everything(data.train)["input"], encoded(data, "set/photos")[[2, 0, 1]])
    with pytest.raises(DataError, match=r"list.csv, line 5: file is .*, which is no file"):
        opened(SPEC, write("set/list.csv", "\n".join(["file,breed", *lines, written.format(9) + ",a"])))


def masked(paint, values=2):
    masks = noise(4, 8, 8) % values
    for number, mask in enumerate(masks):
        save_image(f"set/images/{number}.jpg", noise(16, 16))
        save_image(f"set/masks/{number}_mask.png", paint(mask.repeat(2, 0).repeat(2, 1)))
    return torch.tensor(masks).long()


def with_palette(mask):
    picture = Image.fromarray(mask)
    picture.putpalette([9, 9, 9, 0, 200, 0])
    return picture


@pytest.mark.parametrize(
    "paint",
    [
        np.copy,
        lambda m: m * 255,
        lambda m: m + 1,
        lambda m: m > 0,
        with_palette,
        lambda m: np.dstack([m * 99, m, m]),
    ],
)
def test_masks_however_they_are_painted(paint):
    masks = masked(paint)
    assert torch.equal(everything(opened(per_pixel(**RAW), "set").train)["label"], masks)
    binary = opened(per_pixel(outputs=1, loss="BCEWithLogitsLoss", **RAW), "set")
    assert torch.equal(everything(binary.train)["label"], masks[:, None].float())


def test_a_mask_keeps_its_ignored_value_and_needs_its_image():
    masks = masked(lambda mask: np.where(mask == 2, 255, mask).astype(np.uint8), values=3)
    spec = per_pixel(**RAW)
    with pytest.raises(DataError, match=r"3 classes.*--set classes=3.*ignore_index=255"):
        opened(spec, "set")
    spec["loss"]["ignore_index"] = 255
    assert torch.equal(everything(opened(spec, "set").train)["label"], masks.where(masks < 2, 255))
    Path("set/images/0.jpg").rename("set/images/9.jpg")
    with pytest.raises(DataError, match=r"no mask for 1 image: set/images/9.jpg"):
        opened(spec, "set")


def test_an_image_that_a_sigmoid_reconstructs_stays_within_its_range():
    spec = per_pixel(outputs=1)
    spec |= {"layers": [*spec["layers"], "Sigmoid"], "loss": {"type": "MSELoss", "target": "input"}}
    data = opened(spec, class_folders("set") / "cat")
    images = everything(data.train)["input"]
    assert 0 <= images.min() < images.max() <= 1 and noted(data, "fitted")
    spec["data"] = {"normalize": {"mean": 0.5, "std": 0.5}}
    with pytest.raises(DataError, match=r"within 0..1; use --set data.normalize=false"):
        opened(spec, "set")


def test_starting_weights_bring_their_normalization():
    first = dense([3, 8, 8], normalize={"mean": 0.25, "std": 2})
    nnspec.train(first, class_folders("set"), epochs=1, out="run", progress=False)
    for settings, is_kept in (({}, True), ({"normalize": True}, False)):
        data = opened(dense([3, 8, 8], **settings) | {"train": {"weights": "run"}}, "set")
        assert (data.learned["fields"]["input"]["mean"] == [0.25] * 3) == is_kept


def test_one_image_or_many_in_any_form():
    pixels = noise(3, 8, 8, 3)
    data = opened(dense([3, 8, 8]), (pixels, [0, 1, 2]))
    expected = everything(open_scored(data.graph, data.learned, (pixels, [0, 1, 2])))["input"]
    first = torch.tensor(pixels).permute(0, 3, 1, 2)
    for many in (pixels, first, first / 255, pixels.astype(float), [Image.fromarray(one) for one in pixels]):
        torch.testing.assert_close(encoded(data, many), expected)
        torch.testing.assert_close(encoded(data, many[1]), expected[1:2])
