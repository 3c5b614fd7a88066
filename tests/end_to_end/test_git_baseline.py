import sys


def repository_state(project):
    return project.git("status", "--porcelain"), project.git("for-each-ref"), project.git("worktree", "list")


def test_earlier_is_built_from_the_revision_with_its_own_helpers(project):
    project.write("pytest.ini", "[pytest]\npythonpath = lib")
    project.write(".gitattributes", "lib export-ignore")
    project.write("lib/amount.py", "WORK = 0")
    project.blur("filters/blur_generator.py", prelude="import amount", work="amount.WORK")
    project.commit()
    options = ["--halide-baseline=HEAD", "--halide-autoschedulers=Li2018"]
    run = project.tune(*options, "--halide-strict").expect(0, "the git revision HEAD")
    assert run.verdicts == {"manual": "unchanged", "tuned": "unchanged"}

    project.write("lib/amount.py", "WORK = 10")
    project.blur("filters/new_generator.py")
    before = repository_state(project)
    run = project.tune(*options).expect(1, "1 failed, 1 passed")
    assert [row["verdict"] for row in run.rows if row["verdict"]] == ["regressed", "regressed", "new", "new"]
    assert repository_state(project) == before
    assert project.baselines() == {}


def test_a_revision_that_reads_todays_files_is_not_taken_for_earlier(project):
    project.write("lib/amount.py", "WORK = 0")
    prelude = f"import sys; sys.path.insert(0, {str(project.folder / 'lib')!r}); import amount"
    project.blur(prelude=prelude, work="amount.WORK")
    project.commit()
    project.write("lib/amount.py", "WORK = 10")
    run = project.tune("--halide-baseline=HEAD").expect(1, "still reads today's lib/amount.py")
    assert run.verdicts == {"manual": "incomparable"}


PACKAGE = """
    [build-system]
    requires = ["hatchling"]
    build-backend = "hatchling.build"
    [project]
    name = "helpers"
    version = "1"
"""


def test_a_helper_that_pip_installed_comes_from_the_revision(project, tmp_path):
    def install():
        options = ["--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed", f"--prefix={base}"]
        project.run(sys.executable, "-m", "pip", "install", *options, ".").expect(0)

    # The user's site-packages count as installed, and spare the test a whole environment.
    base = tmp_path / "user"
    site = base / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    project.environment = project.environment | {"PYTHONUSERBASE": str(base)}
    project.environment["PYTHONPATH"] += f":{site}"
    project.write("pyproject.toml", PACKAGE)
    project.write("src/helpers/__init__.py", "from .amount import WORK")
    project.write("src/helpers/amount.py", "WORK = 0")
    project.blur(prelude="import helpers", work="helpers.WORK")
    project.commit()
    project.write("src/helpers/amount.py", "WORK = 10")
    install()
    project.tune("--halide-baseline=HEAD").expect(1, "manual regressed")

    project.git("rm", "-rq", "--cached", "src")
    project.git("commit", "-qm", "Leave the sources out")
    run = project.tune("--halide-baseline=HEAD").expect(1, "was installed from this repository and can't be taken")
    assert run.verdicts == {"manual": "incomparable"}


def test_a_submodule_comes_from_the_revision_or_is_said_to_be_lacking(project):
    helpers = type(project)(project.folder.with_name("helpers"), project.environment)
    helpers.write("amount.py", "WORK = 0")
    helpers.commit()
    project.write("pytest.ini", "[pytest]\npythonpath = lib")
    project.blur(prelude="try: from amount import WORK\nexcept ImportError: WORK = 10", work="WORK")
    project.git("init", "-q")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", helpers.folder.as_uri(), "lib")
    project.commit()
    project.write("lib/amount.py", "WORK = 10")
    project.git("-C", "lib", "commit", "-qam", "Slower")
    project.commit()
    project.tune("--halide-baseline=HEAD~1").expect(1, "manual regressed")

    project.git("update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    project.git("commit", "-qm", "Pin a commit that was never fetched")
    run = project.tune("--halide-baseline=HEAD").expect(1, "the submodule lib lacks its commit")
    assert run.verdicts == {"manual": "incomparable"}


def test_a_revision_that_cant_be_had_is_explained(project):
    project.blur()
    project.tune("--halide-baseline=main", GIT_CEILING_DIRECTORIES=str(project.folder.parent)).expect(4, "not a git")
    project.commit()
    project.tune("--halide-baseline=--help").expect(4, "does not know the revision '--help'")
    project.blur(result="value * 2")
    project.commit()
    project.git("clone", "-q", "--depth=1", project.folder.as_uri(), "../shallow")
    arguments = ["--halide-tune", "--halide-baseline=HEAD~1", "../shallow"]
    project.run(sys.executable, "-m", "pytest", *arguments).expect(4, "shallow clone", "fetch-depth: 0")
