"""The code that a user is told to paste gives the tuned schedule."""

import re
import textwrap
from dataclasses import replace

import pytest

from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.schedule.advice import code_to_paste
from pytest_halide_tune.schedule.descriptions import func_titles, grouped
from pytest_halide_tune.schedule.differences import differences
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.tree import FastPath
from pytest_halide_tune.search.space import loops

# No Var has a name. `first` keeps its schedule, and `rows` is computed at a loop that must be made again.
SOURCES = {
    "blur_generator.cpp": """
        #include "Halide.h"
        using namespace Halide;
        struct Blur : Generator<Blur> {
            Input<Buffer<float, 3>> image{"image"};
            Output<Buffer<float, 3>> out{"out"};
            void generate() {
                Var x, y, n, yi;
                Func first("first"), rows("rows");
                RDom r(0, 3);
                first(x, y, n) = sqrt(image(x, y, n));
                rows(x, y, n) = sum(first(x + r, y, n));
                out(x, y, n) = sum(rows(x, y + r, n));
                first.compute_root();
                out.split(y, y, yi, 8).vectorize(x, 4); rows.compute_at(out, yi);
            }
        };
        HALIDE_REGISTER_GENERATOR(Blur, blur)
    """,
    "blur_generator.py": """
        import halide as hl
        # The pasted code has this name too, and must not hide it.
        pipeline = "blur"
        @hl.generator(name="blur")
        class Blur:
            image = hl.InputBuffer(hl.Float(32), 3)
            out = hl.OutputBuffer(hl.Float(32), 3)
            def generate(self):
                x, y, n, yi = (hl.Var() for _ in range(4))
                first, rows, r = hl.Func("first"), hl.Func("rows"), hl.RDom([(0, 3)])
                first[x, y, n] = hl.sqrt(self.image[x, y, n])
                rows[x, y, n] = hl.sum(first[x + r.x, y, n])
                self.out[x, y, n] = hl.sum(rows[x, y + r.x, n])
                assert pipeline == "blur"
                first.compute_root()
                self.out.split(y, y, yi, 8).vectorize(x, 4); rows.compute_at(self.out, yi)
    """,
}


def outline(tree):
    """With no names of variables."""
    return [
        (
            node.compute and node.compute.func and tree[node.compute.func].nests[0].names.index(node.compute.loop),
            [[(loop.kind, loop.partition) for loop in nest.loops] for nest in node.nests],
            [split.factor for nest in node.nests for split in nest.splits],
        )
        for node in tree.nodes
    ]


@pytest.mark.parametrize("file", SOURCES)
def test_pasted_code_gives_the_tuned_schedule(direct, file):
    def model_of(source):
        (direct.folder / file).write_text(source)
        direct.context.builder.forget()
        return direct.context.builder_of(Variant(file, "blur"), SourceTree(direct.folder)).model(MANUAL)

    manual = lift(model := model_of(source := textwrap.dedent(SOURCES[file])))
    out = next(node for node in manual.nodes if node.is_output)
    nest = loops.partitioned_along(loops.resized(out.nests[0], 0, 16), out.args[0].name)
    tuned = manual.with_nodes([replace(out, nests=(nest,))])
    is_python = file.endswith(".py")

    def pasted(tree):
        heading, *code = code_to_paste(
            manual, tree, model, inputs="self.image", outputs="self.out", is_python=is_python
        )
        assert "calls on rows, out," in heading and "out.args()[2]" in "".join(code)
        assert not re.search(r"v\d", "".join(code))
        return model_of(re.sub(r".*\.vectorize\(x, 4\).*", textwrap.indent("\n".join(code), " " * 8), source))

    assert list(grouped(manual, tuned, differences(manual, tuned))) == [
        "out: never_partition(args[1]_inner, args[1], args[2])",
        "out: split args[1] by 16, not 8",
    ]
    assert {"sum in rows", "sum in out"} < set(func_titles(manual).values())

    assert outline(lift(pasted(tuned))) == outline(tuned) != outline(manual)

    buffers = tuple(node.name for node in tuned.nodes if node.is_input or node.is_output)
    fast = tuned.with_nodes([replace(tuned[out.name], fast_path=FastPath(4, buffers))])
    specialized = pasted(fast)
    (condition,) = next(func for func in specialized.funcs if func.is_output).stages[0].schedule.specializations
    assert all(f"{name}.stride.2" in str(condition) for name in ("image", "out"))

    caution, *_ = code_to_paste(manual, tuned, specialized, inputs="", outputs="", is_python=is_python)
    assert caution.startswith("They drop your specializations of out,")
