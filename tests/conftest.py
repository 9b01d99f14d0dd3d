import os
import signal

import pytest

# The suite runs one process for each core, so more threads in each would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell starts a background job deaf to Ctrl-C, and so would be the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in its own folder, with no user's data, cache or network address in reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NNSPEC_DATA", raising=False)
    monkeypatch.delenv("NNSPEC_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("NNSPEC_MIRROR", (tmp_path / "no-mirror").as_uri())
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
