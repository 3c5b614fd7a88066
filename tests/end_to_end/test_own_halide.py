"""A team's own Halide, for which the 19 wheel stands."""

import json
import shutil

import pytest

from pytest_halide_tune.common import digest
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.frontend.installation import Installation

SEARCH = ("--halide-autoschedulers=Adams2019", "--halide-autoscheduler-params=beam_size=1", "--halide-edits=2")
LENIENT = "--halide-threshold=1e6"


@pytest.fixture
def source(project, repository):
    return shutil.copy(repository / "tests" / "release" / "c0a8bec" / "rows_generator.cpp", project.folder)


def records(project):
    return [record for text in project.baselines().values() for record in json.loads(text)["records"].values()]


def test_an_executable_keeps_the_halide_that_it_was_linked_to(project, program, source, halide_19):
    def link(name, *flags):
        libraries = [halide_19 / "lib64" / "libHalide_GenGen.a", f"-L{halide_19}/lib64", "-lHalide"]
        project.run(program("c++"), "rows.o", *libraries, *flags, "-o", name).expect(0)

    project.run(program("c++"), "-std=c++17", f"-I{halide_19}/include", "-c", source, "-o", "rows.o").expect(0)
    link("runpath", f"-Wl,--enable-new-dtags,-rpath,{halide_19}/lib64")
    link("rpath", f"-Wl,--disable-new-dtags,-rpath,{halide_19}/lib64")
    project.tune("runpath", "rpath", *SEARCH).expect(0, f"Built by Halide 19.0.0, {halide_19}/lib64/libHalide.so")

    options = ["-g", "rows", "-f", "pipeline", "-r", "runtime", "-e", "object", "-o", "."]
    target = json.loads(next(iter(project.baselines().values())))["identity"]["device"]["target"]
    target = Installation("19.0.0").spell(target)
    project.run("./runpath", *options[4:], f"target={target}").expect(0)
    project.run("./runpath", *options[:4], *options[6:], f"target={target}-no_runtime").expect(0)
    own = {name: digest.of_file(project.folder / f"{name}.o") for name in ("pipeline", "runtime")}
    assert {record["halide"] for record in records(project)} == {"19.0.0"}
    assert [record["candidate"]["code"] for record in records(project)[::2]] == [own, own]

    link("lost")
    assert project.tune("lost", f"--halide-root={halide_19}").expect(0).row("manual")["object"] == own["pipeline"]
    assert "does not find its libHalide.so" in project.tune("lost", LENIENT).text


@pytest.mark.usefixtures("source", "cpp_programs")
def test_an_upgrade_is_raced_from_the_store_and_from_git(project, halide_19):
    project.write("pytest.ini", f"[pytest]\nhalide_root = {halide_19.parent}")
    run = project.tune(*SEARCH, "--halide-export=shipped").expect(0, "Exported 1 variant")
    assert "header is withheld" not in run.text
    old = run.row("manual")
    assert old["halide_version"] == "19.0.0"
    project.commit()

    project.write("pytest.ini", "[pytest]")
    run = project.tune(LENIENT, "--halide-profile")
    run.expect(0, f"manual is from Halide {wheel.version()}, and was from 19.0.0")
    assert any(stage["earlier_seconds"] for stage in run.row("manual")["stages"])
    run = project.tune(LENIENT, "--halide-baseline=HEAD").expect(0)
    assert run.row("earlier-manual")["object"] == old["object"] != run.row("manual")["object"]


def test_a_halide_that_cannot_be_driven_is_refused_by_name(project):
    header = "#define HALIDE_VERSION_MAJOR {}\n#define HALIDE_VERSION_MINOR 0\n#define HALIDE_VERSION_PATCH 1"
    project.tune("--halide-root=halide").expect(4, "--halide-root: ", "is not a Halide installation")
    project.write("halide/include/Halide.h", header.format(20))
    for major, phrase in ((14, "Halide 14.0.1, and only"), (22, "Halide 22.0.1, and only"), (19, "beside it is 20")):
        project.write("halide/lib/libHalide.so", header.format(major))
        project.tune("--halide-root=halide").expect(4, phrase)
