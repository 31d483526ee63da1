import _thread
import threading

import pytest

from netsim.learning import set_threads
from netsim.learning.threads import Workers


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_tasks_may_share_out_work_of_their_own(threads):
    set_threads(threads)
    workers = Workers()

    def row(i):
        return workers.map(lambda j: 10 * i + j, range(4), parallel=True)

    assert workers.map(row, range(3), parallel=True) == [[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]]


def test_a_failure_stops_the_tasks_beside_it():
    set_threads(2)
    workers, started, stopped = Workers(), threading.Event(), threading.Event()

    def task(fails):
        if fails:
            started.wait()
            raise KeyError
        started.set()
        try:
            while not stopped.wait(0.001):
                workers.stop_if_abandoned()
        finally:
            stopped.set()

    with pytest.raises(KeyError):
        workers.map(task, [True, False], parallel=True)
    assert stopped.wait(60)


@pytest.mark.parametrize("failing", [[False], [False, True]])
def test_ctrl_c_is_noticed_though_it_does_not_end_a_wait(failing):
    """Like Ctrl-C on Windows, `interrupt_main` leaves a thread that is waiting for a lock asleep."""
    set_threads(2)
    workers, noticed, outlasted = Workers(), threading.Event(), []

    def task(fails):
        if fails:
            raise KeyError
        noticed.wait(0.3)  # The caller falls asleep.
        _thread.interrupt_main()
        outlasted.append(not noticed.wait(30))

    with pytest.raises(KeyboardInterrupt):
        workers.map(task, failing, parallel=True)
    noticed.set()
    assert not any(outlasted)
