"""A manual schedule that uses each of Halide's techniques once, and one that a tree can't hold."""

import halide as hl


@hl.generator(name="techniques")
class Techniques:
    image = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        x, y, c, u, xi, yi = hl.vars("x y c u xi yi")
        soft, across, down, mixed, counts, total, tint = map(
            hl.Func, ["soft", "across", "down", "mixed", "counts", "total", "tint"]
        )
        clamped = hl.BoundaryConditions.repeat_edge(self.image)
        soft[x, y] = clamped[x - 1, y] + clamped[x + 1, y]
        across[x, y] = soft[x - 1, y] - soft[x + 1, y]
        down[x, y] = soft[x, y - 1] - soft[x, y + 1]
        r = hl.RDom([(0, 128), (0, 64)], "r")
        counts[x] = 0
        counts[hl.clamp(hl.i32(soft[r.x, r.y] * 8), 0, 15)] += 1
        total[()] = 0.0
        total[()] += clamped[r.x, r.y]
        tint[c] = hl.f32(counts[c]) / total[()]
        mixed[x, y, c] = (across[x, y - 1] + down[x, y + 1]) * tint[c]
        self.out[x, y, c] = mixed[x, y, c] + mixed[x + 1, y, c]
        self.image.set_estimates([(0, 128), (0, 64)])
        self.out.set_estimates([(0, 128), (0, 64), (0, 3)])
        if self.using_autoscheduler():
            return

        self.out.bound(c, 0, 3).split(y, y, yi, 16, hl.TailStrategy.GuardWithIf).reorder(c, x, yi, y)
        self.out.unroll(c).vectorize(x, 8).parallel(y)
        mixed.compute_at(self.out, yi).hoist_storage(self.out, y).reorder_storage(c, x, y).align_storage(c, 4)
        mixed.split(x, x, xi, 4, hl.TailStrategy.RoundUp).vectorize(xi).never_partition([x])
        for gradient in (across, down):
            gradient.compute_at(self.out, yi).store_at(self.out, y).store_in(hl.MemoryType.Stack).vectorize(x, 8)
        across.fold_storage(y, 4).compute_with(down, x)
        soft.clone_in(counts).compute_at(counts, r.y).vectorize(x, 8)
        soft.compute_root().vectorize(x, 8)
        soft.in_([across, down]).compute_at(self.out, y).vectorize(x, 8).prefetch(soft, y, y, 2)
        counts.compute_root().update().atomic().parallel(r.y)
        total.compute_root().update().rfactor(r.y, u).compute_root().update().parallel(u)
        tint.compute_root().specialize(self.image.width() > 100).unroll(c, 2, hl.TailStrategy.GuardWithIf)
