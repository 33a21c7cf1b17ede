import contextlib
import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import autodiff as ad
from tests.support.kernels import forced_in_turn

os.environ.setdefault("AUTODIFF_DEBUG_IR", "verify")  # after every pass, in subprocesses too

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if there is no GPU")
    parser.addoption("--exhaustive", action="store_true", help="run the dense sweeps too")
    parser.addoption("--scale", type=int, default=1, help="how large the stress tests are")
    parser.addoption("--programs", type=int, default=30, help="how many random programs to try")
    parser.addoption("--python-programs", type=int, default=300, help="the same, of Python")
    parser.addoption("--changes", type=int, default=200, help="how many, between repeated calls")
    parser.addoption("--first-seed", type=int, default=0, help="for the random programs")
    parser.addoption("--xla-every", type=int, default=1, help="compile only every Nth of them")
    parser.addoption(
        "--force-kernels", action="store_true", help="compile all that can be natively"
    )


def pytest_sessionstart(session):
    if session.config.getoption("--require-gpu") and ad.devices()[0].platform != "gpu":
        pytest.exit("no GPU was found: install the `cuda12` or `cuda13` extra", returncode=1)


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection would scan every test and module."""
    gc.freeze()
    gc.set_threshold(10_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("exhaustive") and not item.config.getoption("--exhaustive"):
        pytest.skip("only with --exhaustive")
    if item.get_closest_marker("gpu") and ad.devices()[0].platform != "gpu":
        pytest.skip("no GPU")
    if item.get_closest_marker("cpu") and ad.devices()[0].platform != "cpu":
        pytest.skip("only for a CPU")


@pytest.fixture(scope="session", autouse=True)
def kernels_if_forced(pytestconfig):
    with (
        forced_in_turn() if pytestconfig.getoption("--force-kernels") else contextlib.nullcontext()
    ):
        yield


@pytest.fixture
def compiles():
    """A function that tells how many programs were compiled since the test began."""
    ad.clear_cache()
    return lambda: ad.cache_info().compiles


@pytest.fixture
def scale(pytestconfig):
    return pytestconfig.getoption("--scale")
