"""Unlike pipelines whose work, and whose bytes, can be changed without changing their workloads."""

import halide as hl

ROWS = 1100


@hl.generator(name="calibration")
class Calibration(hl.Generator):
    """Compute the first `rows` rows, and leave the rest of the output alone.

    `spelling` goes into the names of the Funcs, which changes the object's bytes and not its speed.
    """

    kind = hl.GeneratorParam("memory")
    rows = hl.GeneratorParam(1000)
    spelling = hl.GeneratorParam("a")

    image = hl.InputBuffer(hl.Float(32), 2)
    filtered = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        # A row's width, the polynomial's degree, and how many of them are summed for each value.
        width, degree, terms = {
            "memory": (12288, 1, 1),
            "arithmetic": (256, 200, 1),
            "allocation": (256, 1, 1),
            "short": (64, 10, 1),
            "long": (256, 200, 35),
        }[self.kind]
        x, y, thread = hl.vars(f"x_{self.spelling} y thread")
        polynomial = hl.Func(f"polynomial_{self.spelling}")
        term = hl.RDom([(0, terms)], "term")
        value = self.image[x, y] + (term.x if terms > 1 else 0)
        for power in range(degree):
            value = value * self.image[x, y] * 0.5 + 1 / (power + 2)
        polynomial[x, y] = hl.sum(value) if terms > 1 else value
        rows = hl.RDom([(0, self.rows)], "rows")
        self.filtered[x, y] = hl.undef(hl.Float(32))
        self.filtered[x, rows.x] = polynomial[x, rows.x]
        self.add_requirement(self.image.width() > 0, f"spelled {self.spelling}")
        for buffer in (self.image, self.filtered):
            buffer.set_estimates([(0, width), (0, ROWS)])

        update, on_gpu = self.filtered.update(), self.target().has_gpu_feature()
        if on_gpu:
            update.split(x, x, thread, 64).reorder(thread, x, rows.x).gpu_threads(thread).gpu_blocks(x, rows.x)
        elif self.kind == "short":
            update.vectorize(x, 64).reorder(x, rows.x)
        else:
            update.vectorize(x, 64).reorder(x, rows.x).parallel(rows.x, 10)
        if self.kind == "allocation":
            # Over 32 MiB, which glibc maps afresh for each call. Each row is a page fault, and little else.
            polynomial.compute_root().align_storage(x, 10240)
            polynomial.gpu_tile(x, thread, 64).gpu_blocks(y) if on_gpu else polynomial.vectorize(x, 64).parallel(y, 10)


@hl.generator(name="nothing")
class Nothing(hl.Generator):
    """The least that a pipeline can do, for measuring what calling one costs."""

    value = hl.OutputScalar(hl.Int(32))

    def generate(self) -> None:
        self.value[()] = 1
