"""What an export has to say."""

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import counted, duration
from pytest_halide_tune.export.exporting import Export
from pytest_halide_tune.gate.statistics import Ratio, interval

_LANGUAGES = {"h": "C++ header", "py": "Python file"}


def describe(export: Export) -> list[str]:
    table, asides = [["function", "variant", "schedule", "time", "tuned's speedup", "schedule files"]], []
    for generator in export.manifest["generators"].values():
        for index, one in enumerate(generator["variants"]):
            name = one["variant"].rpartition("::")[2]
            speedup = interval(Ratio(**one["speedup"])) if one["speedup"] else ""
            files = " ".join(one["schedule_files"])
            table.append(
                [generator["function"] * (index == 0), name, one["schedule"], duration(one["seconds"]), speedup, files]
            )
            asides += [
                f"{name}: the {_LANGUAGES[suffix]} is withheld, since {why}" for suffix, why in one["withheld"].items()
            ]
    count = counted(len(table) - 1, "variant")
    if export.was_up_to_date:
        return [f"{export.folder} is up to date, with {count}.", *export.notes]
    closing = f"Exported {count} to {export.folder}. Each was verified and timed in the merged library."
    return [*as_text(table), "", *asides, *export.notes, closing]
