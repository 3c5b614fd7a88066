import ctypes
import subprocess

import pytest

from pytest_halide_tune.export import library


@pytest.fixture
def compiled(tmp_path, program):
    """The generated dispatcher, over functions that do nothing but return what `body` says for each."""

    def build(planned, body):
        library.write_sources(tmp_path, [planned], ["halide_error_access_out_of_bounds"])
        stubs = [
            f"int {planned.schedule_symbol(member, routing, number)}"
            f"({', '.join(slot.declaration for slot in planned.slots_of(member))}) "
            f"{{ return {body(member, number)}; }}\n"
            for member in planned.members
            for routing in member.routings
            for number in range(len(routing.schedules))
        ]
        (tmp_path / "all.c").write_text('#include "src/dispatch.c"\n' + "".join(stubs))
        flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", "-isystem", "include"]
        subprocess.run([program("cc"), *flags, "all.c", "-o", "all.so"], cwd=tmp_path, check=True)
        return ctypes.CDLL(str(tmp_path / "all.so"))

    return build
