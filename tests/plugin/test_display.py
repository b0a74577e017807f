import io
import re
import time

from inkshield.running.display import ProgressDisplay


def test_a_log_shows_stalled_work_and_then_the_time_left(monkeypatch):
    monkeypatch.setattr("inkshield.running.display._LOG_EVERY_SECONDS", 0.02)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    log, deadline = io.StringIO(), time.monotonic() + 30

    def wait_for(pattern):
        while not re.search(pattern, log.getvalue()):
            assert time.monotonic() < deadline, log.getvalue()
            time.sleep(0.01)

    with ProgressDisplay(log)("Asking", 100_000) as advance:
        wait_for("Asking: 0 of 100,000 ")
        advance(1)
        wait_for(r"Asking: 1 of 100,000, about [\d,]+ min left")
