"""The folder is private, and nothing that happens to its files gives a wrong result."""

import errno
import gzip
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import autodiff as ad
from lowering import disk

CODE = bytes(range(256)) * 40


def is_made(folder, key="key", load=bytes):
    """Whether a look-up had to make its result."""
    make = mock.Mock(return_value=CODE)
    with ad.with_config(cache_dir=folder):
        assert disk.cached(make, key=key, suffix=".o", dump=bytes, load=load) == CODE
    return make.called


def test_an_entry_is_a_private_gzip_file_for_each_key(tmp_path):
    folder = tmp_path / "new" / "cache"
    assert [is_made(folder, key) for key in "aaba"] == [True, False, True, False]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    files = [
        (stat.S_IMODE(x.stat().st_mode), gzip.decompress(x.read_bytes())) for x in folder.iterdir()
    ]
    assert files == [(0o600, CODE)] * 2


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_to_is_refused(mode, tmp_path, compiles):
    tmp_path.chmod(mode)
    with (
        ad.with_config(cache_dir=tmp_path),
        pytest.raises(ad.Error, match=r"others(?s:.*)chmod 700"),
    ):
        ad.gradient(np.sum, np.ones(2))
    assert not os.listdir(tmp_path)


def test_the_folder_of_another_user_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(ad.Error, match="belongs to another user"):
        is_made(tmp_path)


def test_a_file_is_refused_as_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ad.Error, match="is not a folder"):
        is_made(tmp_path / "file")


def test_an_entry_that_others_can_write_to_is_replaced(tmp_path):
    is_made(tmp_path)
    next(tmp_path.iterdir()).chmod(0o666)
    assert is_made(tmp_path) and not is_made(tmp_path)


def test_a_damaged_entry_is_replaced(tmp_path):
    is_made(tmp_path)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    truncated = [whole[:n] for n in (0, 1, 10, len(whole) // 2, len(whole) - 1)]
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in (0, 12, 100, -6, -2)]
    for damaged in (*truncated, *flipped, bytes(len(whole))):
        entry.write_bytes(damaged)
        assert is_made(tmp_path) and not is_made(tmp_path)
    assert is_made(tmp_path, load=mock.Mock(side_effect=ImportError))


@pytest.mark.parametrize(
    ("call", "number"), [("replace", errno.ENOSPC), ("open", errno.EROFS), ("mkdir", errno.EACCES)]
)
def test_a_write_that_fails_warns_and_leaves_nothing(call, number, tmp_path):
    reason = os.strerror(number)
    failing = mock.patch.object(os, call, side_effect=OSError(number, reason))
    with pytest.warns(ad.PerformanceWarning, match=reason), failing:
        assert is_made(tmp_path / "cache")
    assert not list(tmp_path.glob("*/*"))


def test_writers_may_race(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: is_made(tmp_path / "cache", i // 4), range(80)))
    assert len(os.listdir(tmp_path / "cache")) == 20
