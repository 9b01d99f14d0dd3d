"""Files that appear whole or not at all."""

from pathlib import Path

import pytest

from nnspec.drafts import drafting


def test_a_failed_draft_leaves_the_file_as_it_was():
    Path("file").write_text("old")
    with pytest.raises(KeyboardInterrupt), drafting(Path("file")) as draft:
        draft.write_text("new")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"file": "old"}


def test_a_file_keeps_its_mode_and_gets_its_companions():
    Path("file").touch(0o640)
    with drafting(Path("file")) as draft:
        draft.write_text("new")
        draft.with_suffix(".data").write_text("more")
    assert [Path(name).read_text() for name in ("file", "file.data")] == ["new", "more"]
    assert Path("file").stat().st_mode & 0o777 == 0o640
