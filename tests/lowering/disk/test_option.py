"""`cache_dir` and its variable. They change no program."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad
from autodiff.interop.command import main


@pytest.fixture(autouse=True)
def no_default(monkeypatch):
    monkeypatch.delenv("AUTODIFF_CACHE_DIR", raising=False)


def test_it_is_off_until_the_variable_or_the_option_names_a_folder(monkeypatch, tmp_path):
    assert ad.config().cache_dir is None
    monkeypatch.setenv("AUTODIFF_CACHE_DIR", "")
    assert ad.config().cache_dir is None
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AUTODIFF_CACHE_DIR", "~/default")
    seen = []
    with ad.with_config(cache_dir=Path("~/chosen")), ad.with_config(debug_nans=True) as inner:
        assert inner.cache_dir == str(tmp_path / "chosen")
        with ad.with_config(cache_dir=None):
            assert ad.config().cache_dir is None
        assert ad.config() == inner
        thread = threading.Thread(target=lambda: seen.append(ad.config().cache_dir))
        thread.start()
        thread.join()
    assert seen == [ad.config().cache_dir] == [str(tmp_path / "default")]
    assert not os.listdir(tmp_path)


def test_a_relative_path_stays_where_it_was_given(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with ad.with_config(cache_dir="here"):
        monkeypatch.chdir(tmp_path.parent)
        assert ad.config().cache_dir == str(tmp_path / "here")


@pytest.mark.parametrize("value", [True, 3, "", b"bytes", "a\0b"])
def test_a_bad_value_is_refused(value):
    with pytest.raises(ValueError, match="cache_dir must be None or the path of a folder"):
        ad.with_config(cache_dir=value)


def test_the_command_shows_it(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("AUTODIFF_CACHE_DIR", str(tmp_path))
    assert main(["info"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {f"cache_dir: {tmp_path}", f"AUTODIFF_CACHE_DIR: {tmp_path}"} <= set(lines)


def test_it_causes_no_trace_and_no_compile_and_reaches_no_module(compiles, tmp_path):
    def f(x):
        return np.sum(np.sin(x))

    def calls():
        return compiled(x), ad.gradient(f, x)

    x, compiled = np.ones(3), ad.compile(lambda x: traces.append(1) or f(x))
    traces = []
    calls()
    before = len(traces), compiles()
    modules = []
    for folder in (None, tmp_path):
        with ad.with_config(cache_dir=folder):
            calls()
            modules.append(ad.export(f, x))
    assert (len(traces), compiles()) == before and modules[0] == modules[1]
    assert not os.listdir(tmp_path)
