import json
import re
import shlex
import shutil

import pytest

from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.frontend.interface import SEED

CHAIN = """
    import halide as hl

    @hl.generator(name="chain")
    class Chain:
        image = hl.InputBuffer(hl.Float(32), 2)
        out = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            x, y = hl.vars("x y")
            across, down = hl.Func("across"), hl.Func("down")
            across[x, y] = self.image[x, y] + self.image[x + 1, y]
            down[x, y] = across[x, y] + across[x, y + 1]
            self.out[x, y] = down[x, y] + down[x + 1, y + 1]
            self.image.set_estimates([(0, 258), (0, 258)])
            self.out.set_estimates([(0, 256), (0, 256)])
"""
# No test may depend on what is faster, so this settles the last race. test_training_files.py covers the real rule.
RIGGED = """
    import os
    from pytest_halide_tune.retrain import promotion
    promotion.should_promote = lambda speedup: "WINS" in os.environ
"""
RETRAIN = ("--halide-retrain", "--halide-autoscheduler-params=beam_size=2")
QUICKLY = "--halide-training=rates=0.001;repeats=2;epochs=20;batches={};batch_size={}"


@pytest.fixture
def chain(project):
    project.write("chain_generator.py", CHAIN)
    project.write("conftest.py", RIGGED)
    return project


def samples(project):
    return sorted(project.store.glob("samples/*/*/*.sample"))


def test_retraining_from_samples_to_promotion_and_back(chain):
    run = chain.tune(*RETRAIN, QUICKLY.format(2, 20))
    run.expect(0, "retraining Adams2019", "Nothing was promoted", "geometric mean", "Rank correlation on held-out")
    assert not (chain.store / "weights").exists()
    records = [json.loads(path.with_suffix(".json").read_text()) for path in samples(chain)]
    assert {record["batch"] for record in records} == {1, 2}
    assert len({path.read_bytes()[:-12] for path in samples(chain)}) == len(records) > 12

    # Train only, with a damaged sample; and the gate of the same run does not see the new weights.
    damaged = samples(chain)[0]
    damaged.write_bytes(damaged.read_bytes()[:100])
    run = chain.tune(*RETRAIN, QUICKLY.format(0, 0), "--halide-autoschedulers=Adams2019", WINS="1")
    run.expect(0, "0 new samples", f"{damaged} is truncated or damaged", "Promoted the weights")
    assert run.row("tuned")["weights"] is None
    name, path = re.search(r"Promoted the weights (\w+)\..*weights_path=(\S+)", run.text, re.DOTALL).groups()
    promoted = (chain.folder / path).read_bytes()
    assert promoted != weights_file.built_in("Adams2019")
    damaged.unlink()
    chain.cli("report").expect(0)
    assert "chain: predicted after retraining" in (chain.folder / "halide-report.html").read_text()

    # What is committed is enough for later runs, and only on this kind of device.
    chain.commit()
    assert not any("samples" in line for line in chain.git("ls-files").split())
    listing = chain.cli("samples", "--all").expect(0, "The best so far", "compute_root").text
    best = re.search(r"^ *[\d.]+ [mu]s +\d +(Adams2019.*?) +\w+ +(pytest .*)", listing, re.MULTILINE)
    repeated = chain.run(*shlex.split(best[2]), "--halide-update", "--halide-threshold=1e9").expect(0)
    assert "could not use" not in repeated.text
    shutil.rmtree(chain.store / "samples")
    shutil.rmtree(chain.store / "baselines")
    search = ["--halide-autoschedulers=Adams2019", "--halide-autoscheduler-params=beam_size=1"]
    assert chain.tune(*search).expect(0, f"weights {name}").row("tuned")["weights"] == name
    shutil.rmtree(chain.store / "baselines")
    assert chain.tune(*search, "--halide-target=host-no_asserts").expect(0).row("tuned")["weights"] is None
    assert (chain.folder / path).read_bytes() == promoted

    kept = next(chain.store.glob(f"weights/*/{name}.weights"))
    kept.write_bytes(promoted[:50])
    chain.tune().expect(4, f"{kept} are truncated or damaged")
    chain.cli("weights", "--restore=builtin").expect(0, "now uses the weights builtin")
    assert (chain.folder / path).read_bytes() == weights_file.built_in("Adams2019")
    kept.write_bytes(promoted)
    chain.cli("weights", "--restore=nonsense").expect(2, "No weights called nonsense")
    chain.cli("weights", f"--restore={name}").expect(0)
    assert re.search(rf"{name} +\*", chain.cli("weights").expect(0).text)


def test_what_earlier_searches_measured_becomes_samples(chain):
    search = ["--halide-autoschedulers=Adams2019", "--halide-edits=0", RETRAIN[1]]
    chain.tune(*search, "--halide-candidates=3", "--halide-seed=7").expect(0)
    chain.tune(*search, RETRAIN[0], QUICKLY.format(1, 1), "--halide-candidates=1").expect(1, "too few samples")
    records = [json.loads(path.with_suffix(".json").read_text()) for path in samples(chain)]
    assert any(record["candidate"]["recipe"]["params"].get(SEED, "").startswith("70000") for record in records)


def test_anderson2021_is_retrained_on_a_gpu_device_from_the_scripts_samples(chain, opencl):
    run = chain.tune(*RETRAIN, opencl, QUICKLY.format(1, 2) + ";beam=off")
    run.expect(1, "1 passed", "There are too few samples", "no weights changed")
    real = samples(chain)[0].read_bytes()

    # As the script lays them out. Each differs in one feature, and in its time.
    for index in range(24):
        path = chain.folder / "old samples" / "batch_1_0_1_1" / str(index) / "demo.sample"
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes([index]) + real[1:-12] + bytes([0, 0, index, 64]) + bytes(8))
    (path.parent / "cut.sample").write_bytes(real[:77])
    run = chain.tune(*RETRAIN, opencl, QUICKLY.format(0, 0), "--halide-import-samples=old samples", WINS="1")
    run.expect(0, "24 were imported", "cut.sample is truncated", "Anderson2021.weights")
    chain.tune(*RETRAIN, "--halide-import-samples=old samples").expect(
        1, "is a sample for Anderson2021, not for Adams2019"
    )


def test_bad_settings_and_weights_are_usage_errors(project):
    (project.folder / "gpu.weights").write_bytes(weights_file.built_in("Anderson2021"))
    for option, phrase in {
        "--halide-weights=gpu.weights": "holds weights for Anderson2021, not for Adams2019",
        "--halide-weights=none.weights": "There is no file",
        "--halide-training=epoch=3": "no setting 'epoch'. There are: batches",
        "--halide-training=rates=0": "rates: expected a number above 0",
        "--halide-training=programs=nowhere": "adams2019_retrain_cost_model",
        "-n2": "can't be split by xdist",
    }.items():
        project.tune("--halide-retrain", option).expect(4, phrase)
