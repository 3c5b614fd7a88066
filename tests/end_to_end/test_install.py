"""The package as users install it: not editable, outside the checkout, and on each Python in $TEST_PYTHONS."""

import ast
import os
import re
import shutil
import sys

import pytest

PYTHONS = os.environ.get("TEST_PYTHONS", "").split(os.pathsep) if os.environ.get("TEST_PYTHONS") else [sys.executable]
# What these modules hold depends on the headers that Python was built against.
CONFIGURED = {"os", "fcntl", "socket", "signal", "select", "resource", "mmap", "errno", "time", "hashlib"}


def names_in_use(package):
    nodes = (node for path in package.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    attributes = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name))
    return {f"{attribute.value.id}.{attribute.attr}" for attribute in attributes if attribute.value.id in CONFIGURED}


def test_ci_tries_the_oldest_and_the_newest_python_that_we_claim(repository):
    claimed = re.findall(r"Python :: (3\.\d+)", (repository / "pyproject.toml").read_text())
    tried = re.search(r"for version in ([\d. ]+);", (repository / ".ci" / "run").read_text())[1].split()
    assert {claimed[0], claimed[-1]} <= set(tried)


@pytest.mark.parametrize("python", PYTHONS)
def test_the_main_job_runs_from_an_install(project, repository, tmp_path, opencl, python):
    project.environment = {name: value for name, value in project.environment.items() if "PYTHONPATH" not in name}
    del project.environment["PYTEST_PLUGINS"]
    project.run(python, "-m", "venv", tmp_path / "venv").expect(0)
    programs = tmp_path / "venv" / "bin"
    project.run(programs / "pip", "install", "--quiet", "--no-compile", repository).expect(0)
    uses = names_in_use(repository / "pytest_halide_tune")
    assert "fcntl.F_SETSIG" in uses
    project.run(programs / "python", "-c", f"import {', '.join(CONFIGURED)}; {', '.join(uses)}").expect(0)

    project.run(programs / "halide-tune", "doctor").expect(0, "ok      cpu", "ok      opencl 0", str(programs))
    project.write("conftest.py", "import pytest_halide_tune as p; assert '/venv/' in p.__file__")
    project.write("usage.csv", "variant,calls\nblur,1")
    shutil.copy(repository / "example_pipelines" / "sharpen_generator.cpp", project.folder)
    project.blur()

    def tune(*arguments):
        return project.run(programs / "pytest", *project.tune_arguments("--halide-usage=usage.csv", *arguments))

    search = ["--halide-autoschedulers=Li2018", "--halide-edits=1", "blur_generator.py"]
    tune(*search, "--halide-export=shipped", "--halide-report=report.html").expect(0, "Exported 1 variant")
    assert tune(*search, opencl).expect(0).row("tuned")["ran_on"] == "device"
    tune("sharpen_generator.cpp::sharpen").expect(0, "1 passed")
    project.blur(work=100)
    for device in ("--halide-device=cpu", opencl):
        tune("blur_generator.py", device).expect(1, "manual regressed")


def test_a_python_without_ctypes_is_told_so(project):
    crippled = project.write("../crippled/sitecustomize.py", "import sys; sys.modules['_ctypes'] = None").parent
    path = f"{crippled}:{project.environment['PYTHONPATH']}"
    project.tune(PYTHONPATH=path).expect(4, "was built without ctypes", "libffi-dev")
    project.run("halide-tune", "doctor", PYTHONPATH=path).expect(2, "was built without ctypes")
