"""What `halide-tune bisect` says."""

import pytest

from pytest_halide_tune.cli.bisect import _gist


@pytest.mark.parametrize(
    ("why", "gist"),
    [
        (
            "it fails:\n  SyntaxError: '(' was never closed\n    from helper import A",
            "SyntaxError: '(' was never closed",
        ),
        ("it does not compile:\nblur.cpp:3:1: error: expected ';'\n    3 | }", "blur.cpp:3:1: error: expected ';'"),
        ("it does not exist yet", "it does not exist yet"),
    ],
)
def test_a_skipped_commits_reason_is_the_error_and_not_a_source_line(why, gist):
    assert _gist(why) == gist
