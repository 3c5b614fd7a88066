"""The manual names only what exists."""

import re


def test_every_module_that_the_architecture_names_exists(repository):
    text, package = (repository / "docs" / "architecture.md").read_text(), repository / "pytest_halide_tune"
    named = [name for name in re.findall(r"`(\w+/[\w./]*)`", text) if not name.startswith(("tests/", "scripts/"))]
    assert [name for name in named if not ((package / name).exists() or (package / f"{name}.py").exists())] == []
    assert {f"{path.parent.name}/" for path in package.glob("*/__init__.py")} <= set(named)
    assert [path.name for path in package.glob("*.py")] == ["__init__.py"]


def test_every_link_leads_to_a_file_and_a_heading(repository):
    for page in [repository / "README.md", *repository.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"
