"""Work that is spread over slots, and work that is started in the background."""

import threading
from contextlib import closing

import pytest

from relaywatch.execute.pool.slots import Slots

WAIT = 30


@pytest.fixture
def slots():
    with closing(Slots()) as made:
        yield made


def test_each_slot_takes_part_and_the_results_keep_their_order(slots):
    together = threading.Barrier(3, timeout=WAIT)

    def work(item):
        together.wait()
        return item, slots.current

    items, used = zip(*slots.map(work, "abc", 3, pytest.fail), strict=True)
    assert (items, sorted(used)) == (tuple("abc"), [0, 1, 2])


def test_a_slot_that_is_busy_holds_nothing_up_and_is_stopped(slots):
    began, interrupted, done = threading.Event(), threading.Event(), []
    slots.start([lambda: 1 / 0, lambda: began.set() or interrupted.wait(WAIT), done.clear], 2)
    assert began.wait(WAIT)
    done += slots.map(lambda _: slots.current, range(4), 2, pytest.fail)
    slots.stop(interrupted.set)
    assert (done, interrupted.is_set()) == ([0, 0, 0, 0], True)


def test_an_error_on_another_slot_is_raised(slots):
    together, told = threading.Barrier(2, timeout=WAIT), threading.Event()

    def work(_):
        together.wait()
        return 1 / (1 - slots.current)

    with pytest.raises(ZeroDivisionError):
        slots.map(work, "ab", 2, told.set)
    assert told.is_set()
