"""Pipelines whose bytes and operations can be counted by hand, with schedules that are about as good as there are."""

import halide as hl

SIDE = 768


@hl.generator(name="large_copy")
class LargeCopy(hl.Generator):
    image = hl.InputBuffer(hl.UInt(16), 2)
    copied = hl.OutputBuffer(hl.UInt(16), 2)

    def generate(self) -> None:
        x, y = hl.vars("x y")
        self.copied[x, y] = self.image[x, y]
        for buffer in (self.image, self.copied):
            buffer.set_estimates([(0, 8000), (0, 6000)])
        if self.target().has_gpu_feature():
            lane, thread = hl.vars("lane thread")
            self.copied.split(x, x, lane, 8).vectorize(lane).gpu_tile(x, thread, 250).gpu_blocks(y)
        else:
            self.copied.vectorize(x, 32).parallel(y, 50)


@hl.generator(name="matrix_product")
class MatrixProduct(hl.Generator):
    left = hl.InputBuffer(hl.Float(32), 2)
    right = hl.InputBuffer(hl.Float(32), 2)
    product = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        x, y, xi, yi = hl.vars("x y xi yi")
        k, total = hl.RDom([(0, SIDE)], "k"), hl.Func("total")
        total[x, y] = 0.0
        total[x, y] += self.left[k.x, y] * self.right[x, k.x]
        self.product[x, y] = total[x, y]
        for buffer in (self.left, self.right, self.product):
            buffer.set_estimates([(0, SIDE), (0, SIDE)])
        lanes = self.natural_vector_size(hl.Float(32))
        self.product.tile(x, y, xi, yi, 3 * lanes, 4).reorder(xi, yi, y, x).vectorize(xi).unroll(yi).parallel(x)
        total.compute_at(self.product, y).vectorize(x).unroll(y).update().reorder(x, y, k.x).vectorize(x).unroll(y)
        self.right.in_().compute_at(self.product, x).vectorize(hl._0)
