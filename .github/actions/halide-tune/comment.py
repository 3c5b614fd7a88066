"""Keeps one comment on a pull request up to date. It never fails the job: a fork's token may not write."""

import hashlib
import itertools
import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

PAGE = 100


def call(method: str, path: str, body: dict[str, str] | None = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}",
        json.dumps(body).encode() if body else None,
        {"Authorization": f"Bearer {os.environ['TUNE_TOKEN']}", "Content-Type": "application/json"},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def main(file: Path) -> None:
    number = int(os.environ["TUNE_PULL_REQUEST"])
    # Each job has a comment of its own. A hash can't end the HTML comment, as a name could.
    mark = f"<!-- halide-tune {hashlib.sha256(os.environ['TUNE_JOB'].encode()).hexdigest()[:16]} -->\n"
    text = file.read_text(encoding="utf-8") if file.exists() else "The Halide schedules were not gated. See the log."
    for page in itertools.count(1):
        comments = call("GET", f"{number}/comments?per_page={PAGE}&page={page}")
        # Anyone can write the mark, but not as a bot.
        if own := [
            comment for comment in comments if comment["body"].startswith(mark) and comment["user"]["type"] == "Bot"
        ]:
            call("PATCH", f"comments/{own[0]['id']}", {"body": mark + text})
            return
        if len(comments) < PAGE:
            break
    call("POST", f"{number}/comments", {"body": mark + text})


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except OSError as error:
        sys.stdout.write(f"No comment was written ({error}). The job needs the permission pull-requests: write.\n")
