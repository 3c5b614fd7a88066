"""docs/tutorial.md, followed to the letter, but for a shorter search."""

import re

import pytest

SHORT = " --halide-autoschedulers=Mullapudi2016 --halide-edits=0"
# What must stand in the real output wherever the page shows it.
LANDMARKS = (
    r"\d+ (?:passed|failed)|manual regressed in \w+|has another definition|Exported \d+ variants?|^\(\d+, \d+\).*"
)


@pytest.mark.parametrize("path", ["With Python", "With CMake"])
def test_every_command_does_what_the_page_shows(project, repository, program, path):
    program("cmake")
    page = (repository / "docs" / "tutorial.md").read_text()
    (part,) = re.findall(rf"^## {path}\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)
    (project.folder / "pytest.ini").unlink()
    environment = {
        "CLONE": str(repository),
        "NO_SHORTCUTS": "1",
        "PYTEST_ADDOPTS": project.environment["PYTEST_ADDOPTS"] + SHORT,
    }
    seen = []
    for name, kind, text in re.findall(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", part, re.DOTALL):
        if kind != "console":
            project.write(name, text)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            seen += (landmarks := re.findall(LANDMARKS, shown, re.MULTILINE))
            status = int(any("failed" in landmark for landmark in landmarks))
            project.run("bash", "-c", command, **environment).expect(status, *landmarks)
    assert all(any(word in landmark for landmark in seen) for word in ("passed", "failed", "regressed in", "Exported"))
