import gc
import itertools
import logging
import threading
import time
import weakref

import pytest

from support import wait_for_threads
from tfface.core.progress import counted
from tfface.core.threads import Workers, ending, in_threads


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    """The collector is off, so that nothing here relies on it."""
    before = set(threading.enumerate())
    gc.disable()
    yield
    gc.enable()
    assert wait_for_threads(before) == set()


def test_results_come_in_order_and_an_error_that_is_returned_is_a_result():
    def slow_first(number):
        time.sleep(0.02 * (number == 0))
        return ValueError(number)

    assert [error.args[0] for error in in_threads(slow_first, range(50), 3)] == list(range(50))
    assert list(in_threads(str, [], 3)) == []


def test_a_stream_that_is_kept_holds_no_threads_and_can_go_on():
    before, stream = set(threading.enumerate()), in_threads(abs, itertools.count(), 3)
    assert next(stream) == 0
    assert wait_for_threads(before) == set()
    assert list(itertools.islice(stream, 99)) == list(range(1, 100))


def test_dropping_a_stream_waits_for_nothing_and_cancels_the_rest():
    before, go_on, done = set(threading.enumerate()), threading.Event(), []
    stream = in_threads(lambda number: number and done.append((number, go_on.wait(5))), range(99), 2)
    next(stream)
    del stream
    go_on.set()
    wait_for_threads(before)
    assert set(done) <= {(1, True), (2, True)}


def test_abandoned_streams_do_not_pile_threads_up():
    workers, at_work, most = Workers(2), set(), []

    def work(seconds):
        at_work.add(threading.get_ident())
        most.append(len(at_work))
        time.sleep(seconds)
        at_work.remove(threading.get_ident())

    for _ in range(20):
        next(workers.map(work, [0, 0.02, 0.02]))
    assert max(most) == 2


@pytest.mark.parametrize("in_worker", [True, False])
def test_an_error_that_is_kept_does_not_keep_what_was_read_ahead(in_worker):
    made, before = weakref.WeakSet(), set(threading.enumerate())

    def make(number):
        made.add(result := threading.Event() if number or not in_worker else 1 / 0)
        return result

    def consume():
        with ending(in_threads(make, range(99), 2)) as stream:
            next(stream)
            time.sleep(0.05)
            return 1 / 0

    with pytest.raises(ZeroDivisionError) as kept:
        consume()
    wait_for_threads(before)
    assert kept.value.__traceback__
    assert len(made) == 0


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_a_progress_bar_starts_no_thread(level, caplog):
    caplog.set_level(level, "tfface")
    assert list(counted(range(3), "counting", "item")) == [0, 1, 2]
    assert not [thread for thread in threading.enumerate() if "tqdm" in type(thread).__module__]
