"""Random small pipelines are tuned and exported, and then held to a plain realization on calls of other kinds."""

import random
import sys

import pytest

GENERATOR = """
    import halide as hl

    def define(a, b, gain, out, is_plain):
        x, y = hl.vars("x y")
        f0, f1 = hl.BoundaryConditions.repeat_edge(a), hl.BoundaryConditions.mirror_image(b)
        {body}
        out[x, y] = f{last}[x, y]
        for func in list(locals().values()) if is_plain else ():
            if type(func) is hl.Func and func is not out:
                func.compute_root()

    @hl.generator(name="{name}")
    class Random:
        a, b = hl.InputBuffer(hl.Int(32), 2), hl.InputBuffer(hl.Int(32), 2)
        gain = hl.InputScalar(hl.Int(32))
        out = hl.OutputBuffer(hl.Int(32), 2)

        def generate(self):
            define(self.a, self.b, self.gain, self.out, not self.using_autoscheduler())
            self.gain.set_estimate(0)
            for buffer in (self.a, self.b, self.out):
                buffer.set_estimates([(0, 96), (0, 48)])
"""
# Integers, so that there is one right answer. {f} is the new Func, and {p} and {q} are earlier ones.
STAGES = [
    "{f}[x, y] = ({p}[x - {i}, y] * gain + {q}[x + {j}, y + {i}] - {p}[x, y - {j}]) % 97",
    "{f}[x, y] = hl.select({p}[x, y] > gain, {q}[y, x], {p}[x // 2, y + {j}])",
    "r = hl.RDom([(-{i}, 5), (0, {j})]); {f}[x, y] = hl.sum({p}[x + r.x, y + r.y]) % 13",
    "r = hl.RDom([(0, 3), (-{i}, 4)]); {f}[x, y] = hl.argmax({p}[x + r.x, y + r.y] + {q}[r.y, y])[{i} % 2]",
    "r = hl.RDom([(0, 700)]); m = hl.Func(); m[y] = (hl.i32(999), 0); v = {p}[r.x % 50, y + r.x // 50]; "
    "m[y] = (hl.min(m[y][0], v), hl.select(m[y][0] < v, m[y][1], r.x)); {f}[x, y] = m[y][1] + {q}[x, y]",
    "r = hl.RDom([(0, 40), (0, 20)]); h = hl.Func(); h[x] = 0; h[hl.clamp({p}[r.x, r.y], 0, 15)] += gain + 1; "
    "{f}[x, y] = h[hl.clamp({q}[x, y], 0, 15)] % 11",
    "r = hl.RDom([(1, 20)]); s = hl.Func(); s[x, y] = {p}[x, y]; s[r.x, y] = (s[r.x - 1, y] * 3 + s[r.x, y]) % 17; "
    "{f}[x, y] = s[x, y]",
]
CHECK = """
    import ctypes, importlib, sys
    sys.path.insert(0, "shipped")
    import halide as hl, numpy as np, halide_tuned as tuned

    rng = np.random.default_rng(0)

    def array(shape, layout):
        whole = rng.integers(0, rng.choice([2, 16]), (shape[0] + 3, shape[1] + 5), np.int32)
        return [whole[: shape[0], : shape[1]].copy(), whole[2 : shape[0] + 2, 3 : shape[1] + 3]][layout]

    def exported(name, a, b, gain, out, mins):
        region = lambda values, start: {"type": "int32", "region": [(low, 0) for low in start]}
        buffers = [tuned._buffer(region(values, start), values) for values, start in zip((a, b, out), mins)]
        first, second, third = map(ctypes.byref, buffers)
        assert not getattr(tuned._library(), f"tuned_{name}")(first, second, gain, third)

    for name in sys.argv[1:]:
        a, b, gain, plain = hl.ImageParam(hl.Int(32), 2), hl.ImageParam(hl.Int(32), 2), hl.Param(hl.Int(32)), hl.Func()
        importlib.import_module(f"{name}_generator").define(a, b, gain, plain, True)
        pipeline = hl.Pipeline(plain)
        for trial in range(24):
            shape = (48, 96) if trial % 2 else tuple(rng.integers(1, 130, 2))
            arrays = [array(shape, rng.integers(2) * (trial > 4)) for _ in range(3)]
            mins = [tuple(map(int, rng.integers(-9, 9, 2) * (trial % 3 == 0))) for _ in range(3)]
            value = int(rng.integers(-3, 4))
            buffers = [hl.Buffer(values.copy()) for values in arrays]
            for buffer, start in zip(buffers, mins):
                buffer.set_min(list(start))
            a.set(buffers[0]), b.set(buffers[1]), gain.set(value)
            pipeline.realize(buffers[2])
            exported(name, arrays[0], arrays[1], value, arrays[2], mins)
            assert (arrays[2] == np.asarray(buffers[2])).all(), (name, trial, shape, mins, value)
"""


def source(name, rng):
    stages = [
        f"f{number} = hl.Func('f{number}'); "
        + template.format(
            f=f"f{number}", p=f"f{number - 1}", q=f"f{rng.randrange(number)}", i=rng.randint(1, 3), j=rng.randint(1, 3)
        )
        for number, template in enumerate(rng.sample(STAGES, 3), 2)
    ]
    return GENERATOR.format(name=name, body="\n        ".join(stages), last=len(stages) + 1)


@pytest.mark.parametrize("seed", range(3))
def test_an_export_agrees_with_a_plain_realization(project, seed):
    project.write("random_generator.py", source("random", random.Random(seed)))
    project.write("pytest.ini", f"[pytest]\nhalide_features = random = {'no_asserts' if seed == 2 else 'strict_float'}")
    options = ["--halide-autoschedulers=Mullapudi2016,Li2018", "--halide-edits=4", "--halide-export=shipped"]
    assert project.tune(*options).expect(0).row("tuned")["schedule"]
    project.run(sys.executable, project.write("check.py", CHECK), "random").expect(0)
