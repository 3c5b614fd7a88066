"""Takes in the samples that Halide's autotuning scripts made."""

from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.retrain.sample_file import Sample, pipeline_id_in
from pytest_halide_tune.retrain.samples import Provenance, Samples
from pytest_halide_tune.store.device_kind import DeviceKind


def import_folder(samples: Samples, device: DeviceKind, autoscheduler: str, folder: Path) -> tuple[int, list[str]]:
    """Gives the number of new samples, and an error for each file that was left out."""
    paths = sorted(path for path in folder.rglob("*.sample") if path.is_file())
    if not paths:
        raise TuneError(f"There is no .sample file under {folder}.")
    new, errors = 0, []
    for path in paths:
        try:
            sample = Sample.decode(content := path.read_bytes(), autoscheduler)
        except ValueError as error:
            errors.append(f"{path} {error}, so it was left out.")
            continue
        # The scripts number pipelines from 0 in every run, so the id alone does not tell two generators apart.
        identity = [str(folder.resolve()), pipeline_id_in(content), sample.pipeline_digest]
        into = samples.pipeline_folder(device, f"imported-{folder.resolve().name}", identity)
        if not (into / f"{sample.name}.sample").exists():
            label = f"pipeline {pipeline_id_in(content)} imported from {folder.resolve().name}"
            command = path.with_name("autoschedule_command.txt")
            text = command.read_text(errors="replace").strip() if command.is_file() else ""
            provenance = Provenance(device, label, digest.of_bytes(content), sample.seconds, command=text)
            samples.add(into, sample.name, content, provenance)
            new += 1
    if len(errors) == len(paths):
        raise TuneError(f"No sample under {folder} can be used. {errors[0]}")
    return new, errors
