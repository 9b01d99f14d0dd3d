import numpy as np
import pytest
import torch

from nnspec.diagnostics import DataError
from tests.data.support import RAW, embedded, encoded, everything, noise, noted, opened, save_image, write

SETS = {"input": {"type": "text", "sets": "vocab"}}


def spelled(data, ids, field="input"):
    tokens = ["_", *data.learned["fields"][field]["tokens"], "?"]
    return [[tokens[number] if number >= 0 else "ignored" for number in row] for row in ids.tolist()]


def test_words_are_padded_cut_and_unknown_beyond_training():
    write("set/train.csv", 'review,mood\n"Good, good film",up\nBad,down\n')
    write("set/test.csv", "review,mood\ngood plot,up\n,down\n")
    data = opened(embedded(3, fields=SETS, **RAW), "set")
    assert spelled(data, everything(data.train)["input"]) == [["good", ",", "good"], ["bad", "_", "_"]]
    assert spelled(data, everything(data.test)["input"]) == [["good", "?", "_"], ["?", "_", "_"]]
    assert data.spec.tree["params"]["vocab"] == 6 and noted(data, "cut 1 text")
    assert spelled(data, encoded(data, ["BAD film", "x" * 999])) == [["bad", "film", "_"], ["?", "_", "_"]]


def test_folders_of_text_files_are_classes():
    for name, text in (("neg/1.txt", "no no"), ("pos/1.txt", "yes")):
        write(f"set/{name}", text)
    data = opened(embedded(2, **RAW), "set")
    assert spelled(data, everything(data.train)["input"]) == [["no", "no"], ["yes", "_"]]


def test_a_vocabulary_that_does_not_fit_is_refused_or_limited():
    path = write("t.csv", "text,label\na a a b b c d e f,x\ng,y\n")
    with pytest.raises(DataError, match=r"needs 9 ids.*num_embeddings = 4; use --set vocab=9"):
        opened(embedded(4, vocab=4, **RAW), path)
    data = opened(embedded(6, vocab=4, fields={"input": {"type": "text", "max_vocab": 4}}, **RAW), path)
    assert spelled(data, everything(data.train)["input"])[0] == [*"aaabb?"]


def test_running_text_is_tiled_and_its_end_is_held_out():
    text = "".join(chr(0x410 + n) for n in range(40))
    data = opened(embedded(4, target="input.next", fields=SETS, val_split=0.25), write("t.txt", text))
    assert sorted(data.learned["fields"]["input"]["tokens"]) == list(text[:30])
    batch = everything(data.train)
    assert [token for row in spelled(data, batch["input.next"]) for token in row] == [
        *text[1:30],
        *["ignored"] * 3,
    ]
    assert {token for row in spelled(data, everything(data.val)["input"]) for token in row} == {"?", "_"}
    starts = set()
    for seed in range(30):
        batch = everything(data.train, seed)
        for window, following in zip(
            *(spelled(data, batch[name]) for name in ("input", "input.next")), strict=True
        ):
            assert "".join(window) + following[-1] in text[:30] and window[1:] == following[:-1]
            starts.add(window[0])
    assert starts == set(text[:26])


def successor(data, field):
    """A model that always answers the letter that follows in the alphabet."""
    tokens = data.learned["fields"][field]["tokens"]
    following = {"<start>": "a", "a": "b", "b": "c", "c": "<end>" if "<end>" in tokens else "a", "<end>": "a"}
    table = torch.tensor([0, *(1 + tokens.index(following[token]) for token in tokens), 0])
    return lambda batch: [9.0 * torch.nn.functional.one_hot(table[batch[field]], len(table))]


def test_a_prompt_is_continued():
    data = opened(embedded(4, target="input.next", fields=SETS), write("t.txt", "abc" * 20))
    (split,) = data.codec.encode(["a", "cabcab"])
    rows = data.codec.predict(successor(data, "input"), everything(split))
    assert [(row["prediction"], row["continuation"][:7]) for row in rows] == [
        ("b", "bcabcab"),
        ("c", "cabcabc"),
    ]


def test_a_text_of_a_table_gets_a_start_and_an_end():
    ids = {"shape": [5], "dtype": "int64"}
    spec = {
        "inputs": {"source": ids, "target": ids},
        "layers": [
            {"type": "Embedding", "name": "read", "num_embeddings": 9, "embedding_dim": 2},
            {"type": "Embedding", "from": "target", "num_embeddings": 7, "embedding_dim": 2},
            {"type": "Add", "from": ["prev", "read"]},
            {"type": "Linear", "out_features": 7},
        ],
        "loss": {"type": "CrossEntropyLoss", "target": "target.next"},
        "data": RAW,
    }
    data = opened(spec, write("t.csv", "source,target\nx y,a b c\ny,b\n"))
    batch = everything(data.train)
    assert spelled(data, batch["target"], "target")[1] == ["<start>", "b", "_", "_", "_"]
    assert spelled(data, batch["target.next"], "target")[1] == ["b", "<end>", *["ignored"] * 3]
    (split,) = data.codec.encode("x")
    assert data.codec.predict(successor(data, "target"), everything(split))[0]["prediction"] == "a b c"


def test_ready_ids_offer_their_next_too():
    data = opened(embedded(3, target="input.next", **RAW), np.array([[4, 5, 6, 7]]))
    assert {name: ids.tolist() for name, ids in everything(data.train).items()} == {
        "input": [[4, 5, 6]],
        "input.next": [[5, 6, 7]],
    }


READER = {
    "input": [1, 4, 4],
    "layers": [
        {"type": "Flatten", "end_dim": 2},
        {"type": "Linear", "out_features": 4},
        {"type": "LogSoftmax", "dim": 2},
    ],
    "loss": "CTCLoss",
    "data": RAW,
}


def test_ctc_targets_are_kept_as_typed_and_read_back():
    save_image("a.png", noise(4, 4))
    data = opened(READER, write("t.csv", "file,label\na.png,007\na.png,71\n"))
    targets = everything(data.train)["label"]
    assert spelled(data, targets, "label") == [[*"007_"], [*"71__"]]
    path = torch.nn.functional.one_hot(torch.tensor([[1, 0, 1, 2]]), 4).float().log()
    assert data.codec.predict(lambda _: [path], {})[0]["prediction"] == "007"


def test_a_ctc_target_that_cannot_fit_is_refused_by_name():
    save_image("a.png", noise(4, 4))
    with pytest.raises(DataError, match=r"t.csv, line 3: label has 3 symbols and needs 5 steps.*gives 4"):
        opened(READER, write("t.csv", "file,label\na.png,12\na.png,111\n"))
    with pytest.raises(DataError, match=r"data\[1\]: label has 5 symbols"):
        opened(READER, (noise(2, 4, 4), [[1], [1, 2, 1, 2, 1]]))


def test_a_small_max_vocab_keeps_the_start_and_the_end():
    spec = embedded(4, target="input.next", fields={"input": {"type": "text", "max_vocab": 3}}, **RAW)
    data = opened(spec, write("t.csv", "text\na b\nb c\n"))
    assert everything(data.train)["input.next"][0, :3].tolist() == [3, 3, 2]
