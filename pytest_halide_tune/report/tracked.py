"""A file for services that chart a benchmark over commits: pytest-benchmark's format, with the gated rows alone."""

import json
from collections.abc import Sequence
from typing import Any

from pytest_halide_tune.gate.decision import GATED


def document(rows: Sequence[dict[str, Any]]) -> bytes:
    """Bencher wants the first two keys, whatever they hold."""
    gated = [row for row in rows if row["extra_info"]["halide"]["role"] in (role.value for role in GATED)]
    kept = [{key: row[key] for key in ("name", "fullname", "group", "params", "stats")} for row in gated]
    machine = {"device": gated[0]["extra_info"]["halide"]["device"]} if gated else {}
    return json.dumps({"machine_info": machine, "commit_info": {}, "benchmarks": kept}, indent=1).encode()
