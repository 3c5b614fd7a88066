"""Thresholds a float blur against the pixel itself, so a rare output flips between 0 and 255 on rounding."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")


@hl.generator(name="ink_mask")
class G:
    page = hl.InputBuffer(hl.UInt(8), 2)
    mask = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(g):
        edge = hl.BoundaryConditions.repeat_edge(g.page)
        gray, across, mean = hl.Func("gray"), hl.Func("across"), hl.Func("mean")
        gray[x, y] = hl.f32(edge[x, y]) / 255
        across[x, y] = sum(gray[x + i, y] for i in range(-2, 3)) / 5
        mean[x, y] = sum(across[x, y + i] for i in range(-2, 3)) / 5
        g.mask[x, y] = hl.select(gray[x, y] < mean[x, y], hl.u8(0), hl.u8(255))
        g.page.set_estimates([(0, 1200), (0, 900)])
        g.mask.set_estimates([(0, 1200), (0, 900)])
        if not g.using_autoscheduler():
            g.mask.parallel(y).vectorize(x, 16)
