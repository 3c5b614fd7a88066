"""The HTML report in a real browser, and the usage file that weighs it."""

import os
import re
from html.parser import HTMLParser

import pytest

NASTY = "</pre><script>document.title='broken'</script><img src=x>"
# Added to a copy of the page, to report what the browser made of it.
PROBE = """<script>addEventListener("load", () => {
  const boxes = [...document.querySelectorAll("circle, polyline")]
    .map(m => [m.getBoundingClientRect(), m.closest("svg").getBoundingClientRect()]);
  const strays = boxes.filter(([m, s]) => m.left < s.left || m.right > s.right || m.top < s.top || m.bottom > s.bottom);
  const page = document.documentElement;
  const fetched = performance.getEntriesByType("resource");
  document.body.dataset.found = [boxes.length > 10, strays.length, page.scrollWidth > page.clientWidth, fetched.length];
})</script>"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def in_chromium(project, program, path):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1200,900"]
    flags += [f"--user-data-dir={project.folder.parent / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium's sockets need a short path.
    return Page(project.run(program("chromium"), *flags, "--dump-dom", path.as_uri(), TMPDIR="/tmp").expect(0).text)


def test_a_regression_is_shown_first_and_names_stay_text(project, program):
    def blur(work):
        failing = f"value + (self.autoscheduler().name == 'Mullapudi2016' and int({NASTY!r}))"
        path = project.blur(work=f"{work} * (self.gain == 2) * (not self.using_autoscheduler())", result=failing)
        path.write_text(path.read_text().replace("    image =", "    label = hl.GeneratorParam('')\n    image ="))

    test = f"import pytest\n@pytest.mark.halide('blur_generator.py', params=[{{'label': {NASTY!r}}}, {{'gain': 2}}])\n"
    project.write("test_blur.py", test + "def test_blur(halide_tune): halide_tune()")
    options = ["test_blur.py", "--halide-autoschedulers=Li2018,Mullapudi2016", "--halide-edits=1"]
    blur(0)
    project.tune(*options).expect(0)
    project.write("usage.csv", "Monday\n\nGenerator;Gain;Share\nblur;2,0;30 %\nBlur;2;10 %\nsharpen;;5 %")
    blur(40)
    options[-1] = "--halide-edits=0"
    run = project.tune(
        *options, "--halide-report=out/report.html", "--halide-usage=usage.csv", "--halide-threshold=300"
    )
    run.expect(
        1,
        "Line 6 of the usage file matches no variant of this run: sharpen",
        "has no row for test_blur.py::test_blur[label",
    )
    (speedup,) = (row["speedup"]["value"] for row in run.rows if row["speedup"] and row["params"] == {"gain": 2})
    run.expect(1, f"Time saved: {0.4 * (1 - 1 / speedup):.1%} of the total time, 40.0% of which")

    report = project.folder / "out" / "report.html"
    unguarded = project.write("probed.html", re.sub("<meta http-equiv.*", "", report.read_text()) + PROBE)
    page = in_chromium(project, program, unguarded)
    assert next(attrs for tag, attrs in page.tags if tag == "body")["data-found"] == "true,0,false,0"
    assert [tag for tag, _ in page.tags if tag in ("script", "img")] == ["script"]
    assert all(attrs["href"].startswith("#") for _, attrs in page.tags if "href" in attrs)
    assert page.text.index("1 regressed") < page.text.index("test_blur[gain=2]") < page.text.index(f"label={NASTY}")
    for phrase in (
        "Now / earlier, with",
        "Speedup, with",
        "The stages of manual",
        "History across commits",
        "The 2 variants of blur",
        "Samples, with",
        "What changed in manual",
        "produce ballast",
        "History",
        "Time saved",
    ):
        assert phrase in page.text
    assert "Failed candidates: 1" in page.text and f"invalid literal for int() with base 10: {NASTY!r}" in page.text

    project.cli("report", "again.html").expect(0)
    assert "1 regressed" in Page((project.folder / "again.html").read_text()).text
    for entry in project.store.glob("cache/v*/run/*/*"):
        entry.unlink()
    project.cli("report").expect(0)
    assert "2 not run" in Page((project.folder / "halide-report.html").read_text()).text


def test_calls_become_shares_and_move_the_budget(project):
    project.blur()
    project.write("usage.csv", "variant,calls\nblur[gain=2],900\nblur[gain=3],100")
    project.write(
        "conftest.py",
        "from pytest_halide_tune.plugin.session import tuner\ntune = tuner.tune\n"
        "tuner.tune = lambda context, task, *rest: print('budget', task.search.budget) or tune(context, task, *rest)",
    )
    run = project.tune(
        "--halide-usage=usage.csv", "--halide-args=gain=2 gain=3 gain=4", "--halide-budget=10", "-s"
    ).expect(0)
    assert list(map(float, re.findall(r"budget ([\d.]+)", run.text))) == pytest.approx([25, 3.7, 1])
    hot, cold = (calls * row["stats"]["median"] for calls, row in zip((900, 100), run.benchmarks, strict=False))
    assert re.search(rf"blur\[gain=2\] +{hot / (hot + cold):.1%}", run.text)

    project.write("usage.csv", "variant,calls\nblur,often")
    project.tune("--halide-usage=usage.csv").expect(4, "usage.csv, line 2: expected a number of calls")
    project.tune("--halide-report=usage.csv/report.html").expect(4, "is not a folder that can be written to")
