"""From a fresh clone: the README's first command, the same again, and what the idle plugin costs pytest."""

import os
import re
import statistics
import subprocess
import tempfile
import time
import xml.etree.ElementTree as ElementTree
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
STARTS = 60


def main() -> None:
    match = re.search(r"^scripts/pytest .*", (REPOSITORY / "README.md").read_text(), re.MULTILINE)
    if match is None:
        raise SystemExit("The README has no command that starts with scripts/pytest.")
    with tempfile.TemporaryDirectory() as folder:
        clone, empty = Path(folder, "clone"), Path(folder, "empty")
        subprocess.run(["git", "clone", "--quiet", REPOSITORY, clone], check=True)
        seconds, _ = timed(["bash", "-c", match[0]], clone)
        print(f"the first command, set-up included: {seconds:.0f} s")

        builds = stamps(clone)
        seconds, output = timed(["bash", "-c", f"{match[0]} --junitxml=rerun.xml"], clone)
        print(output[output.index("= halide-tune:") :])
        each = [float(case.attrib["time"]) for case in ElementTree.parse(clone / "rerun.xml").iter("testcase")]
        print(f"again: {seconds:.1f} s in all, {each} s for the variants; built anything: {stamps(clone) != builds}")

        empty.mkdir()
        (empty / "test_nothing.py").write_text("def test_nothing(): ...")
        pytest = [str(clone / ".venv/bin/python"), "-m", "pytest"]
        pairs = [(timed(pytest, empty)[0], timed([*pytest, "-p", "no:halide_tune"], empty)[0]) for _ in range(STARTS)]
        added = statistics.median(with_it - without for with_it, without in pairs)
        print(
            f"the idle plugin adds {added * 1e3:.1f} ms to {statistics.median(pair[1] for pair in pairs) * 1e3:.0f} ms"
        )


def stamps(clone: Path) -> dict[Path, int]:
    kinds = (clone.glob(f".halide-tune/cache/v*/{kind}/*/*") for kind in ("build", "findings"))
    return {path: path.stat().st_mtime_ns for paths in kinds for path in paths}


def timed(command: list[str], folder: Path) -> tuple[float, str]:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.monotonic() - start, done.stdout


if __name__ == "__main__":
    main()
