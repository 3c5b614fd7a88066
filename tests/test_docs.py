"""The manual names only what exists."""

import re
from importlib import metadata

from pytest_halide_tune.cli import commands
from pytest_halide_tune.plugin.options import declarations
from pytest_halide_tune.store.store import Store


def test_every_module_that_the_pages_for_contributors_name_exists(repository):
    text = "".join((repository / "docs" / name).read_text() for name in ("architecture.md", "contributing.md"))
    package = repository / "pytest_halide_tune"
    named = [
        name
        for name in re.findall(r"`(\w+/[\w./]*)`", text)
        if not name.startswith(("tests/", "scripts/", "benchmarks/"))
    ]
    assert [name for name in named if not ((package / name).exists() or (package / f"{name}.py").exists())] == []
    assert {f"{path.parent.name}/" for path in package.glob("*/__init__.py")} <= set(named)
    assert sorted(path.name for path in package.glob("*.py")) == ["__init__.py", "inductor.py"]


def test_every_link_leads_to_a_file_and_a_heading(repository):
    for page in [repository / "README.md", *repository.glob("docs/*.md"), *repository.glob("tests/*/README.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"


def test_every_command_and_option_that_is_suggested_exists(repository):
    pages = [repository / "README.md", *repository.glob("docs/*.md"), *repository.glob("pytest_halide_tune/**/*.py")]
    text = "\n".join(page.read_text() for page in pages)
    known = {name for name, *_ in declarations.OPTIONS} | {"bisect", "list-obsolete"}
    assert set(re.findall(r"--halide-([a-z][a-z-]*[a-z])", text)) <= known
    spelled = [
        " ".join(re.findall(r"['\"](.*?)['\"]", words)) for words in re.findall(r"store\.command\((.*?)\)", text)
    ]
    typed = re.findall(r"^(?:\$ )?halide-tune (?!bisect)([^#\n]*)", text, re.MULTILINE)
    assert len(spelled) > 5 and len(typed) > 5
    for command in (*spelled, *typed):
        commands._parser().parse_args(command.split())


def test_the_changelog_starts_with_this_version(repository):
    first = re.search(r"^## (.*)", (repository / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert first[1] == metadata.version("pytest-halide-tune")


def test_every_option_is_in_the_reference(repository):
    listed = set(re.findall(r"--halide-([a-z-]+)", (repository / "docs" / "reference.md").read_text()))
    assert {name for name, *_ in declarations.OPTIONS} <= listed


def test_a_suggested_command_names_the_store_unless_it_would_be_found(tmp_path, monkeypatch):
    (tmp_path / ".halide-tune" / "below").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / ".halide-tune" / "below")
    assert Store(tmp_path / ".halide-tune").command("history") == "`halide-tune history`"
    assert Store(tmp_path / "a b").command("history") == f"`halide-tune history '--store={tmp_path}/a b'`"
