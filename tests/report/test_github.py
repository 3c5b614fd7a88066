"""GitHub's limits, and the action's comment, against a server that stands in for GitHub."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import pytest

from pytest_halide_tune.gate.decision import Remarks
from pytest_halide_tune.report import github
from pytest_halide_tune.report.summary import Entry


def entries(count, **remarks):
    return [Entry(f"{next(iter(remarks))}{n}", "g.py", 1, None, Remarks(**remarks)) for n in range(count)]


@pytest.mark.parametrize("count", [10, 11, 300])
def test_ten_annotations_of_a_kind_name_every_variant(count):
    commands = github.annotations(entries(count, problems=["slow"]) + entries(count, warnings=["noisy"]), str)
    assert [command.split()[0] for command in commands] == ["::error"] * 10 + ["::warning"] * 10
    assert f"problems{count - 1}" in commands[9]


@pytest.mark.parametrize("most", [github.SUMMARY_BYTES, github.COMMENT_BYTES, 3000])
def test_a_summary_fits_and_keeps_its_failures(most):
    text = github.markdown("CPU", entries(400, notes=["é" * 5000]) + entries(1, problems=["too slow"]), ["End."], most)
    assert len(text.encode()) <= most
    assert all(phrase in text for phrase in ("too slow", "End.", "did not fit"))
    assert text.count("```") % 2 == 0


class Issues(BaseHTTPRequestHandler):
    def answer(self):
        comments, url = self.server.comments, urlparse(self.path)
        if self.headers["Authorization"] != "Bearer writer":
            return self.send_error(403)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.command == "GET":
            sent = comments[100 * (int(parse_qs(url.query)["page"][0]) - 1) :][:100]
        elif self.command == "POST":
            assert url.path == "/repos/team/filters/issues/7/comments"
            comments.append({"id": len(comments), "user": {"type": "Bot"}, **sent})
        else:
            comments[int(url.path.removeprefix("/repos/team/filters/issues/comments/"))] |= sent
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps(sent).encode())

    do_GET = do_POST = do_PATCH = answer


def test_each_job_keeps_one_comment_up_to_date(repository, tmp_path):
    def comment(text, job="cpu", token="writer"):
        (file := tmp_path / "summary.md").write_text(text)
        variables = {"TUNE_TOKEN": token, "TUNE_JOB": job, "TUNE_PULL_REQUEST": "7", "no_proxy": "127.0.0.1"}
        variables |= {"GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}", "GITHUB_REPOSITORY": "team/filters"}
        command = [sys.executable, repository / ".github/actions/halide-tune/comment.py", file]
        return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout

    with HTTPServer(("127.0.0.1", 0), Issues) as server:
        server.comments = [{"id": n, "user": {"type": "User"}, "body": "Nice."} for n in range(150)]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        comment("first")
        quoted = server.comments[0]["body"] = server.comments[-1]["body"]
        comment("other", job="cuda")
        comment("second")
        assert "pull-requests: write" in comment("third", token="reader")
        server.shutdown()
    assert [comment["body"].splitlines()[1] for comment in server.comments[150:]] == ["second", "other"]
    assert server.comments[0]["body"] == quoted
