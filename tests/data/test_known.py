import gzip
import hashlib
import io
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch

from nnspec.catalog.datasets import DATASETS
from nnspec.diagnostics import DataError
from tests.data.support import RAW, dense, everything, idx_files, idx_folder, labels_of, noise, opened, write

SPEC = dense([1, 8, 8], **RAW)


@pytest.fixture
def server(monkeypatch):
    """Answers from `pages`, and with 403 for anything else. It hangs up within those in `broken`."""
    pages, asked, broken = {}, [], set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path in pages else 403)
            self.send_header("Content-Length", len(body := pages.get(self.path, b"")))
            self.end_headers()
            self.wfile.write(body[:20] if self.path in broken else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        http.pages, http.asked, http.url = pages, asked, f"http://127.0.0.1:{http.server_port}"
        http.broken = broken
        checksums = {name: hashlib.md5(content).hexdigest() for name, content in idx_files().items()}
        addresses = (f"{http.url}/first/", f"{http.url}/second/")
        monkeypatch.setitem(
            DATASETS, "mnist", DATASETS["mnist"]._replace(files=checksums, addresses=addresses)
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield http
        http.shutdown()


def offer(server, place, level=9):
    server.pages |= {f"/{place}/{name}.gz": gzip.compress(body, level) for name, body in idx_files().items()}


def test_the_next_address_is_tried_and_the_download_is_kept(server, monkeypatch):
    monkeypatch.delenv("NNSPEC_MIRROR")
    offer(server, "second")
    data = opened(SPEC, "mnist", data_dir="sets")
    assert torch.allclose(everything(data.test)["input"][:, 0] * 255, torch.tensor(noise(20, 8, 8)).float())
    assert [path.split("/")[1] for path in server.asked] == ["first", "second"] * 4
    assert sorted(path.name for path in Path("sets/MNIST/raw").iterdir()) == sorted(idx_files())
    opened(SPEC, "MNIST", data_dir="sets")
    assert len(server.asked) == 8


def test_a_mirror_replaces_the_addresses_and_may_pack_the_files_anew(server, monkeypatch):
    monkeypatch.setenv("NNSPEC_MIRROR", f"{server.url}/mirror")
    monkeypatch.setenv("NNSPEC_DATA", "sets")
    offer(server, "mirror", level=1)
    assert len(opened(SPEC, "mnist").train) == 20
    assert all(path.startswith("/mirror/") for path in server.asked)


@pytest.mark.parametrize(
    "body",
    [gzip.compress(b"other"), b"<html>", gzip.compress(bytes(999))[:-9]],
    # gzip stamps the time, and parallel workers must agree on the names of the tests.
    ids=["other content", "a web page", "cut short"],
)
def test_a_wrong_download_is_refused_and_leaves_nothing(server, monkeypatch, body):
    monkeypatch.setenv("NNSPEC_MIRROR", server.url)
    server.pages["/train-images-idx3-ubyte.gz"] = body
    with pytest.raises(DataError, match=r"(?s)403.*Put train-images.* into sets/MNIST/raw.*mnist-sample"):
        opened(SPEC, "mnist", data_dir="sets")
    assert not list(Path("sets/MNIST/raw").iterdir())


def test_a_download_that_breaks_off_goes_on_with_the_files_that_are_missing(server, monkeypatch):
    monkeypatch.delenv("NNSPEC_MIRROR")
    offer(server, "first")
    server.broken.add("/first/t10k-images-idx3-ubyte.gz")
    with pytest.raises(DataError, match="broke off after 20 of"):
        opened(SPEC, "mnist", data_dir="sets")
    offer(server, "second")
    server.asked.clear()
    assert opened(SPEC, "mnist", data_dir="sets").fingerprint == opened(SPEC, idx_folder("own")).fingerprint
    assert not [path for path in server.asked if "train" in path]


def test_an_interrupted_download_leaves_nothing_for_long(server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.delenv("NNSPEC_MIRROR")
    offer(server, "first")
    of_a_killed_process = write("sets/MNIST/raw/.partial-old/train-images-idx3-ubyte.gz", "half").parent
    os.utime(of_a_killed_process, (0, 0))
    monkeypatch.setattr(hashlib, "file_digest", interrupt)
    with pytest.raises(KeyboardInterrupt):
        opened(SPEC, "mnist", data_dir="sets")
    assert not list(Path("sets/MNIST/raw").iterdir())


def test_a_damaged_file_of_a_known_data_set_is_downloaded_again_once_it_is_removed(server, monkeypatch):
    monkeypatch.delenv("NNSPEC_MIRROR")
    offer(server, "first")
    path = idx_folder("sets/MNIST/raw", packed=True) / "train-labels-idx1-ubyte.gz"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match=rf"{path} is damaged.*remove it"):
        opened(SPEC, "mnist", data_dir="sets")
    path.unlink()
    assert len(opened(SPEC, "mnist", data_dir="sets").train) == 20
    assert server.asked == [f"/first/{path.name}"]


def test_cifar_comes_from_its_binary_archive(server, monkeypatch):
    records = np.concatenate([np.arange(6, dtype=np.uint8)[:, None], noise(6, 3072)], 1)
    known, packed = DATASETS["cifar10"], io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in (*(f"cifar-10-batches-bin/{file}" for file in known.files), "../outside"):
            member = tarfile.TarInfo(name)
            member.size = records.nbytes
            archive.addfile(member, io.BytesIO(records.tobytes()))
    checksums = dict.fromkeys(known.files, hashlib.sha1(records.tobytes()).hexdigest())
    monkeypatch.setitem(DATASETS, "cifar10", known._replace(files=checksums))
    monkeypatch.setenv("NNSPEC_MIRROR", server.url)
    server.pages[f"/{known.archive}"] = packed.getvalue()[:-9000]
    with pytest.raises(DataError, match="could not be downloaded"):
        opened(dense([3, 32, 32], 10, **RAW), "CIFAR-10", data_dir="sets")
    assert not list(Path("sets", known.folder).iterdir())
    server.pages[f"/{known.archive}"] = packed.getvalue()
    data = opened(dense([3, 32, 32], 10, **RAW), "CIFAR-10", data_dir="sets")
    images = everything(data.test)["input"]
    assert (len(data.train), labels_of(data, data.test)[:2]) == (30, ["airplane", "automobile"])
    assert torch.allclose(images * 255, torch.tensor(records[:, 1:]).view(6, 3, 32, 32).float())
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert not list(Path().rglob("outside"))


def test_cifar100_uses_the_fine_labels():
    for name in ("train.bin", "test.bin"):
        write(f"sets/cifar-100-binary/{name}", b"".join(bytes([0, fine]) + bytes(3072) for fine in (2, 1)))
    write("sets/cifar-100-binary/fine_label_names.txt", "apple\nbaby\nbear\n")
    data = opened(dense([3, 32, 32], 3, **RAW), "cifar100", data_dir="sets")
    assert labels_of(data, data.test) == ["bear", "baby"]


@pytest.mark.parametrize("packed", [False, True])
def test_torchvisions_layout_is_read_where_it_lies(packed):
    folder = idx_folder("sets/FashionMNIST/raw", packed)
    (folder / "._train-images-idx3-ubyte").write_text("as macOS leaves it in a copy")
    before = sorted(folder.iterdir())
    data = opened(dense([1, 8, 8], 10, **RAW), "fashion-mnist", data_dir="sets")
    assert labels_of(data, data.test)[:3] == ["T-shirt/top", "Trouser", "Pullover"]
    assert sorted(folder.iterdir()) == before
    by_path = opened(SPEC, folder.parent)
    assert torch.equal(everything(by_path.train)["input"], everything(data.train)["input"])


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-5], lambda b: b + b"x", lambda b: b"<html>", lambda b: b[:6]]
)
def test_a_damaged_idx_file_is_named(damage):
    path = idx_folder("digits") / "train-images-idx3-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match="train-images-idx3-ubyte is damaged"):
        opened(SPEC, "digits")


def test_the_sample_has_every_class_in_every_part():
    data = opened(dense([1, 32, 32], 10), "mnist-sample")
    counts = [everything(split)["label"].bincount().tolist() for split in (data.train, data.val, data.test)]
    assert counts == [[360] * 10, [40] * 10, [100] * 10]
    images = everything(data.train)["input"]
    assert images.shape == (3600, 1, 32, 32)
    assert (images.mean(), images.std()) == pytest.approx((0, 1), abs=1e-4)
    assert data.notes == ["input: images of 1x28x28 are fitted to 1x32x32"]


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(DataError, match="did you mean mnist"):
        opened(SPEC, "mnsit")
