"""Pipelines that do nothing but move memory, or nothing but arithmetic. Only loaded in a child."""

import halide as hl

# explain/roofline.py counts on these.
LANES = 256
SUMS = 12
STEPS = 1024


@hl.generator(name="copy")
class Copy(hl.Generator):
    source = hl.InputBuffer(hl.UInt(32), 2)
    copied = hl.OutputBuffer(hl.UInt(32), 2)

    def generate(self) -> None:
        x, y, lane, thread = hl.vars("x y lane thread")
        # Plus one, or LLVM calls memcpy, which has instructions that no schedule would get.
        self.copied[x, y] = self.source[x, y] + 1
        if self.target().has_gpu_feature():
            self.copied.split(x, x, lane, 4).vectorize(lane).gpu_tile(x, thread, LANES // 4).gpu_blocks(y)
        else:
            self.copied.vectorize(x, 2 * self.natural_vector_size(hl.UInt(32))).parallel(y)


@hl.generator(name="read")
class Read(hl.Generator):
    source = hl.InputBuffer(hl.UInt(32), 2)
    total = hl.OutputBuffer(hl.UInt(32), 2)

    def generate(self) -> None:
        x, y = hl.vars("x y")
        on_gpu = self.target().has_gpu_feature()
        lanes = LANES if on_gpu else 4 * self.natural_vector_size(hl.UInt(32))
        step, partial = hl.RDom([(0, self.source.width() / lanes)], "step"), hl.Func("partial")
        partial[x, y] = hl.u32(0)
        partial[x, y] += self.source[x + lanes * step.x, y]
        self.total[x, y] = partial[x % lanes, y]
        self.total.bound(x, 0, LANES)
        if on_gpu:
            self.total.gpu_threads(x).gpu_blocks(y)
        else:
            self.total.vectorize(x, lanes).parallel(y)
            partial.compute_at(self.total, y).bound(x, 0, lanes).vectorize(x).update().vectorize(x)


@hl.generator(name="arithmetic")
class Arithmetic(hl.Generator):
    """Enough sums, none waiting for another, to keep every multiplier busy."""

    factor = hl.InputScalar(hl.Float(32))
    total = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        x, y, k, lane = hl.vars("x y k lane")
        step, sums = hl.RDom([(0, STEPS)], "step"), hl.Func("sums")
        sums[x, k, y] = hl.f32(x + y + k)
        sums[x, k, y] = sums[x, k, y] * self.factor + hl.f32(step.x)
        self.total[x, y] = sum(sums[x, index, y] for index in range(SUMS))
        sums.unroll(k).update().reorder(x, k, step.x).unroll(k)
        if self.target().has_gpu_feature():
            self.total.gpu_tile(x, lane, LANES).gpu_blocks(y)
            sums.compute_at(self.total, lane)
        else:
            self.total.split(x, x, lane, self.natural_vector_size(hl.Float(32))).vectorize(lane).parallel(y)
            sums.compute_at(self.total, x).vectorize(x).update().vectorize(x)
