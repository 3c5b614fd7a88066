"""How many of a CMake build's libraries give a verdict with nothing typed but --halide-build."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other arguments go to pytest.")
    parser.add_argument("source", type=Path)
    parser.add_argument("build", type=Path, help="already configured")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        results, rows = Path(folder, "results.xml"), Path(folder, "rows.json")
        files = [f"--junitxml={results}", f"--benchmark-json={rows}", f"--halide-store={folder}/store"]
        command = [sys.executable, "-m", "pytest", f"--halide-build={options.build.resolve()}", *files, *for_pytest]
        subprocess.run([*command, "-q", "--benchmark-quiet"], cwd=options.source, stdout=sys.stderr)
        found = (
            benchmark["extra_info"]["halide"]
            for benchmark in json.loads(rows.read_text() or "{}").get("benchmarks", [])
        )
        workloads = {row["generator"]: row["workload"] for row in found if row["verdict"]}
        cases = list(ElementTree.parse(results).iter("testcase"))
    passed = 0
    for case in cases:
        name, trouble = (
            case.attrib["name"],
            [element for element in case if element.tag in ("failure", "error", "skipped")],
        )
        passed += not trouble and name in workloads
        said = " ".join(trouble[0].attrib["message"].split()) if trouble else workloads.get(name, "no verdict")
        print(f"{name}\t{trouble[0].tag if trouble else 'verdict'}\t{float(case.attrib['time']):.0f} s\t{said}")
    print(f"{passed} of {len(cases)} give a verdict")


if __name__ == "__main__":
    main()
