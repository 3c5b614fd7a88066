"""Damaged files, kills and full disks."""

import json
import signal
import time

import pytest

# Strikes at the Nth write to the store, half-way through it.
SABOTAGE = """
    import errno, os, pathlib, signal

    replace, writes = pathlib.Path.replace, []

    def sabotaged(partial, path):
        writes.append(path)
        if len(writes) == int(os.environ.get("STRIKE_AT", 0)):
            os.truncate(partial, partial.stat().st_size // 2)
            if os.environ["STRIKE"] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(partial, path)

    pathlib.Path.replace = sabotaged
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_damaged_baseline_is_an_error_even_under_update(project):
    project.blur()
    project.tune().expect(0)
    ((path, content),) = project.baselines().items()
    path.write_bytes(content[:200])
    project.tune("--halide-update").expect(1, str(path), "truncated")
    project.cli("show").expect(2, str(path))
    project.cli("prune").expect(2, str(path))
    assert path.read_bytes() == content[:200]

    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    for entry in project.store.glob("cache/v*/*/*/*.entry"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert project.tune().expect(0).verdicts == {"manual": "unchanged"}


def test_an_object_that_does_not_match_its_hash_is_not_loaded(project):
    project.blur()
    name = project.tune().expect(0).row("manual")["object"]
    path = project.store / "objects" / f"{name}.o"
    path.write_bytes(path.read_bytes() + b"\0")
    project.tune().expect(1, str(path), "does not match its hash")
    project.cli("show").expect(0, "damaged")
    path.unlink()
    project.tune().expect(0)


@pytest.mark.parametrize("strike", ["kill", "full disk"])
def test_every_write_can_be_cut_short(project, strike):
    project.write("conftest.py", SABOTAGE)
    project.blur()
    project.tune().expect(0)
    recorded = project.baselines()
    for write in range(1, 30):
        # Other code each time, so that the cache spares no write.
        project.blur(result=f"value + {write}")
        run = project.tune("--halide-update", "--halide-threshold=1e9", STRIKE=strike, STRIKE_AT=str(write))
        if project.baselines() != recorded:  # It got past the baseline, which must then be whole.
            break
        if strike == "kill":
            run.expect(-signal.SIGKILL)
        else:
            run.expect(1, "No space left on device")
    assert write > 6
    assert project.tune().expect(0).verdicts == {"manual": "unchanged"}
    assert len(json.loads(*project.baselines().values())["records"]["manual"]["history"]) == 2
    assert list(project.store.glob("cache/scratch/*")) == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_run_killed_in_any_job_leaves_no_child_and_resumes(project, how):
    project.blur()
    options = ["--halide-autoschedulers=Li2018,Mullapudi2016"]
    built = {}
    # A job is two processes. Each run gets further, since what the last one finished is kept.
    for children_to_see, builds_to_see in [(3, 0), (5, 0), (3, 1), (9, 2), (12, 3)]:
        run, seen = project.start(*options), set()

        def is_time(run=run, seen=seen, children=children_to_see, builds=builds_to_see):
            seen.update(project.children())
            return (len(seen) >= children and len(project.builds()) >= builds) or run.poll() is not None

        wait_until(is_time)
        run.send_signal(how)
        output, _ = run.communicate()
        assert "INTERNALERROR" not in output
        wait_until(lambda: not project.children())
        assert built.items() <= project.builds().items()
        built = project.builds()
    assert built
    project.tune(*options).expect(0)
    assert built.items() <= project.builds().items()
