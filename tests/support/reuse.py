"""Tell whether a call has run its Python. The function itself cannot count without an effect."""

import contextlib
from unittest import mock

from lowering.runtime import staging
from lowering.runtime.reuse import calls


@contextlib.contextmanager
def counting_traces():
    """Gives a function that tells how many calls have been traced."""
    record = mock.Mock(wraps=calls.record)
    with mock.patch.object(calls, "record", record), mock.patch.object(staging, "record", record):
        yield lambda: record.call_count
    record.call_args_list.clear(), record.mock_calls.clear()
    record.call_args = None  # a mock is in a cycle, and would keep the arguments alive


def is_reused(call):
    """Whether `call()` skips the Python, once it has been made a few times."""
    for _ in range(3):
        call()
    with counting_traces() as traces:
        call()
    return not traces()
