from types import SimpleNamespace

from pytest_halide_tune.plugin.output import progress


def test_a_log_gets_a_line_every_ten_seconds_and_a_long_wait_is_named_only_while_it_lasts(monkeypatch):
    clock, lines = SimpleNamespace(now=100.0), []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shown = progress.TerminalProgress(SimpleNamespace())
    monkeypatch.setattr(shown, "_write", lines.append)
    with shown.following("blur"):
        shown.say("racing")
        for waited in (1, 11, None):
            clock.now += 9
            shown.tick()
            clock.now += 1
            if waited:
                shown.queue(waited)
            shown.tick()
    assert lines[0] == "halide-tune: blur: racing (10 s)"
    assert ["to finish timing or building" in line for line in lines[:3]] == [False, True, False]
