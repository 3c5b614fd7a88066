import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.cli import main
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.baselines import Acceptance, Baseline, Baselines, Conditions, Identity, Record
from pytest_halide_tune.gate.decision import Judgement, Role
from pytest_halide_tune.gate.recording import drift_warning
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.retrain.ledger import Ledgers
from pytest_halide_tune.retrain.samples import Samples
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.predictions import load_predictions
from pytest_halide_tune.store.store import Store

RELEASED = Path(__file__).parents[1] / "store"
IDENTITY = Identity(Variant("a/blur_generator.py", "blur", {"sigma": 2.0, "n": 1}), DeviceKind("cpu", "A CPU", "x86"))
ACCEPTED = Acceptance("2026-01-01T00:00:00+00:00", None, "manual", 1.0, None)
CANDIDATE = Candidate(MANUAL, Code("a" * 64, "b" * 64), ("produce out:", "<<<<<<< [", "1,"))
RECORD = Record(CANDIDATE, "21.0.0", Conditions("image float32[4]", 2, False), ((1.0, 2e-5), (3.0,)), (ACCEPTED,))
BASELINE = Baseline(IDENTITY, {"manual": RECORD})


@pytest.fixture
def baselines(tmp_path):
    made = Baselines(Store(tmp_path))
    made.change(IDENTITY, lambda _: BASELINE)
    return made


def resave(content, **options):
    return json.dumps(json.loads(content, **options), sort_keys=True).encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.decode().encode("utf-16"),
        lambda content: content.rstrip(),
        resave,
        lambda content: resave(content, parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n),
    ],
    ids=["crlf", "bom", "utf-16", "no last newline", "reformatted", "2.0 as 2"],
)
def test_a_resaved_file_just_works(baselines, save):
    path = baselines.path(IDENTITY)
    path.write_bytes(save(path.read_bytes()))
    assert baselines.load(IDENTITY) == BASELINE


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda content: b"", "truncated"),
        (lambda content: content[:-20], "truncated"),
        (lambda content: b"\xff\xfe\xfd", "truncated"),
        (lambda content: b"[]", "not a baseline"),
        (lambda content: content.replace(b"3.0", b"4.0"), "was edited"),
        (lambda content: re.sub(rb'"version": \d+', b'"version": 99', content), "Upgrade pytest-halide-tune"),
        (lambda content: b"<<<<<<< HEAD\n" + content + b"=======\n>>>>>>> main\n", "merge conflict"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(baselines, damage, phrase):
    path = baselines.path(IDENTITY)
    path.write_bytes(damaged := damage(path.read_bytes()))
    for action in (baselines.load, baselines.siblings, lambda identity: baselines.change(identity, lambda _: BASELINE)):
        with pytest.raises(TuneError, match=phrase) as error:
            action(IDENTITY)
        assert str(path) in str(error.value)
    assert path.read_bytes() == damaged


def test_a_file_copied_from_another_device_is_refused(baselines):
    other = replace(IDENTITY, device=DeviceKind("cpu", "Another CPU", "x86"))
    baselines.path(other).parent.mkdir(parents=True)
    shutil.copy(baselines.path(IDENTITY), baselines.path(other))
    with pytest.raises(TuneError, match="moved or copied"):
        baselines.load(other)


@given(st.text(), st.text(), st.text())
def test_any_names_stay_inside_the_store(value, device, test):
    baselines = Baselines(Store(Path("/store")))
    path = baselines.path(Identity(Variant("g.py", "g", {"p": value}), DeviceKind("cpu", device, "t"), test))
    assert path.resolve().parents[2] == baselines.folder
    assert max(map(len, path.parts)) < 100


def test_version_1_still_opens_whole():
    """These files were written by a release. Never regenerate them."""
    baselines = Baselines(Store(RELEASED / "version_1"))
    (path,) = baselines.paths()
    baseline = baselines.load(baselines.read(path).identity)
    assert baseline.identity.variant == Variant("blur_generator.py", "blur", {"gain": 2.0})
    assert baseline.records["tuned"].candidate.recipe.scheduler == "Li2018"
    assert baseline.records["manual"].candidate.schedule[0] == "produce out:"
    assert [acceptance.ratio is None for acceptance in baseline.records["manual"].history] == [True, False]


def test_version_2_still_opens_whole():
    """These files were written by a release. Never regenerate them."""
    store = Store(RELEASED / "version_2")
    (baseline,) = Baselines(store).read_all(errors := [])
    assert (errors, baseline.configuration.typed) == ([], {"sigma": 1.0})
    assert "func clamped x y" in baseline.records["tuned"].candidate.recipe.edited
    (ledger,) = Ledgers(store).read_all()
    assert ledger.current == ledger.promotions[0].name and ledger.promotions[0].samples == 80
    (sample,) = Samples(store).read(*Samples(store).pipeline_folders(), errors)
    assert (errors, sample.provenance.candidate.recipe.weights) == ([], "e42eeca1e15e")
    assert len(load_predictions(store)[0].predictions) == 80


def test_version_3_still_opens_whole():
    """These files were written by a release. Never regenerate them."""
    (baseline,) = Baselines(Store(RELEASED / "version_3")).read_all(errors := [])
    tuned = baseline.records["tuned"]
    first, last = (acceptance.object for acceptance in tuned.history)
    assert (errors, len(first), last) == ([], 64, tuned.candidate.code.pipeline)
    assert first != last


def test_ten_accepted_slowdowns_add_up_to_a_warning():
    def warning(*ratios):
        record = replace(RECORD, history=(ACCEPTED, *(replace(ACCEPTED, ratio=ratio) for ratio in ratios)))
        return drift_warning(
            Role.MANUAL, record, Judgement(Verdict.UNCHANGED, 3.0, same_code=True), CANDIDATE.code, Store(Path("s"))
        )

    assert warning(1.02) is None
    assert "21.9% slower than the best ever recorded" in warning(*[1.02] * 10)


def test_version_4_still_opens_whole():
    """Written by 08041fd."""
    baselines = Baselines(Store(RELEASED / "version_4"))
    (path,) = baselines.paths()
    baseline, stored = baselines.read(path), json.loads(path.read_bytes())
    assert not baseline.retired and list(baseline.records) == ["manual", "tuned"]
    for role, record in baseline.records.items():
        assert (record.algorithm, record.python) == (None, ())
        assert msgspec.json.decode(msgspec.json.encode(record)).items() >= stored["records"][role].items()


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_the_command_reads_released_stores(version, tmp_path, capsys):
    store = shutil.copytree(RELEASED / f"version_{version}", tmp_path / "store")
    for command in (["show"], ["history"], ["samples"], ["weights"], ["report", str(tmp_path / "report.html")]):
        assert main([*command, f"--store={store}"]) == 0
    name = {1: "blur[gain=2.0]", 2: "gaussian", 3: "downsample", 4: "tone"}[version]
    assert name in capsys.readouterr().out
    assert name in (tmp_path / "report.html").read_text()
