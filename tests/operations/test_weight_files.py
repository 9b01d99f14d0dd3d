"""Pretrained weights that are damaged, cut short, empty or of another kind, on disk and from the Hub."""

import io
import math
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save
from torch.serialization import set_crc32_options

import nnspec

SPEC = {"input": [2], "layers": [{"type": "Linear", "name": "fc", "out_features": 2, "bias": False}]}
WEIGHT = torch.tensor([[1.0, 2.0], [3.0, 4.0]])


def written(write, *values, **options):
    buffer = io.BytesIO()
    write(*values, buffer, **options)
    return buffer.getvalue()


def saved(weight=WEIGHT, **options):
    return written(torch.save, {"fc.weight": weight}, **options)


def started(weights):
    return nnspec.build(SPEC, set={"train.weights": weights})


SAFETENSORS = save({"fc.weight": WEIGHT})
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
NOT_SAFETENSORS, NOT_TORCH = "not in the safetensors format", "not a state_dict that torch.save wrote"
BAD = {
    "empty.safetensors": (b"", "it is empty"),
    "empty.bin": (b"", "it is empty"),
    "pointer.safetensors": (LFS, "git lfs pull"),
    "pointer.bin": (LFS, "git lfs pull"),
    "page.safetensors": (b"<!DOCTYPE html>", NOT_SAFETENSORS),
    "page.bin": (b"<!DOCTYPE html>", NOT_TORCH),
    "cut.safetensors": (SAFETENSORS[:-3], "cut short"),
    "cut.bin": (saved()[:-100], "cut short"),
    "cut_old_format.bin": (saved(_use_new_zipfile_serialization=False)[:-3], "cut short"),
    "renamed.safetensors": (saved(), NOT_SAFETENSORS),
    "zeros.bin": (bytes(1024), NOT_TORCH),
    "keras.h5": (b"\x89HDF\r\n\x1a\n" + bytes(50), NOT_TORCH),
    "arrays.npz": (written(lambda file: np.savez(file, a=np.ones(2))), NOT_TORCH),
    "overwritten.bin": (saved().replace(WEIGHT.numpy().tobytes(), bytes(16)), "checksums"),
    "whole_model.bin": (written(torch.save, torch.nn.Identity()), "pickled objects"),
    "nested.bin": (written(torch.save, {"net": {"fc.weight": WEIGHT}}), "alone or under state_dict"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(name, monkeypatch):
    content, cause = BAD[name]
    Path(name).write_bytes(content)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, file, revision: file)
    for source, advice in ((name, ""), (f"hf:some/model/{name}", f"delete {Path(name).resolve()}")):
        with pytest.raises(nnspec.SpecError) as caught:
            started(source)
        (fault,) = caught.value.diagnostics
        assert all(part in fault.message for part in (name, cause, advice))
        assert "weights_only" not in fault.message


@pytest.mark.parametrize("content", [saved(), SAFETENSORS], ids=["bin", "safetensors"])
def test_a_file_that_ends_anywhere_early_is_refused(content):
    file = Path("cut.safetensors" if content is SAFETENSORS else "cut.bin")
    for length in range(0, len(content), len(content) // 20):
        file.write_bytes(content[:length])
        with pytest.raises(nnspec.SpecError, match="cannot read the weights"):
            started(file.name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("weight", "flaw"),
    [
        (WEIGHT * math.nan, "holds NaN"),
        (WEIGHT.to(torch.int8), "int8 in the file"),
        (WEIGHT.to_sparse(), "not an ordinary dense tensor"),
        (WEIGHT.to("meta"), "not an ordinary dense tensor"),
    ],
)
def test_a_tensor_that_is_no_weight_is_refused_unless_skipped(weight, flaw):
    Path("odd.pt").write_bytes(saved(weight))
    with pytest.raises(nnspec.SpecError, match=rf"fc\.weight \({flaw}\)"):
        started("odd.pt")
    assert started({"path": "odd.pt", "skip": "fc"}).fc.weight.abs().max() < 1


def test_sound_files_of_other_makes_load():
    set_crc32_options(False)
    try:
        unchecked = saved()
    finally:
        set_crc32_options(True)
    narrow = [saved(WEIGHT.to(dtype)) for dtype in (torch.bfloat16, torch.float8_e4m3fn)]
    for content in (unchecked, saved(_use_new_zipfile_serialization=False), *narrow):
        Path("sound.pt").write_bytes(content)
        assert torch.equal(started("sound.pt").fc.weight, WEIGHT)
