"""One generator for each shape of algorithm that a rule knows. The names of their Funcs give nothing away."""

import halide as hl

x, y, c = hl.vars("x y c")
WIDTH, HEIGHT = 1024, 768


def register(name, define, dimensions=2, output=(WIDTH, HEIGHT), given=(WIDTH, HEIGHT, 3)):
    @hl.generator(name=name)
    class Shape(hl.Generator):
        src = hl.InputBuffer(hl.Float(32), dimensions)
        out = hl.OutputBuffer(hl.Float(32), len(output))

        def generate(self):
            made = []

            def func():
                made.append(hl.Func(f"step{len(made)}"))
                return made[-1]

            define(self.src, self.out, func)
            self.src.set_estimates([(0, extent) for extent in given[:dimensions]])
            self.out.set_estimates([(0, extent) for extent in output])
            for buffer in made if not self.using_autoscheduler() else ():
                buffer.compute_root()


def chain(src, out, func):
    last = hl.BoundaryConditions.repeat_edge(src)
    for _ in range(14):
        step = func()
        step[x, y] = sum(last[x + dx, y + dy] * (0.1 + dx / 50) for dx in (-1, 0, 1) for dy in (-1, 0, 1))
        last = step
    out[x, y] = last[x, y]


def pyramid(src, out, func):
    edged, small, smooth, large = hl.BoundaryConditions.repeat_edge(src), func(), func(), func()
    small[x, y] = sum(edged[2 * x + dx, 2 * y + dy] for dx in (-1, 0, 1) for dy in (-1, 0, 1))
    smooth[x, y] = small[x - 1, y] + small[x + 1, y] + small[x, y - 1] + small[x, y + 1]
    large[x, y] = hl.sqrt(hl.abs(smooth[x / 2, y / 2] + smooth[x / 2 - 1 + 2 * (x % 2), y / 2]))
    out[x, y] = large[x, y - 1] + large[x, y] + large[x, y + 1]


def there_and_back(src, out, func):
    levels = [hl.BoundaryConditions.repeat_edge(src)]
    for _ in range(9):
        narrow, small = func(), func()
        narrow[x, y] = sum(levels[-1][2 * x + step, y] for step in (-1, 0, 1))
        small[x, y] = sum(narrow[x, 2 * y + step] for step in (-1, 0, 1))
        levels.append(small)
    last = levels.pop()
    for level in reversed(levels):
        wide, large = func(), func()
        wide[x, y] = last[x / 2, y] + last[(x + 1) / 2, y]
        large[x, y] = level[x, y] + wide[x, y / 2] + wide[x, (y + 1) / 2]
        last = large
    out[x, y] = last[x, y]


def product(src, out, func):
    k, total = hl.RDom([(0, 128)]), func()
    total[x, y] = 0.0
    total[x, y] += src[x, k.x] * src[k.x, y]
    out[x, y] = hl.max(total[x, y], 0.0)


def total(src, out, func):
    r, largest = hl.RDom([(0, src.width()), (0, src.height())]), func()
    largest[()] = 0.0
    largest[()] = hl.max(largest[()], hl.sqrt(hl.abs(src[r.x, r.y])))
    out[x] = largest[()] + x


def histogram(src, out, func):
    r, level, counts = hl.RDom([(0, src.width())]), func(), func()
    level[x, y] = hl.clamp(hl.i32(hl.floor(src[x, y] * 64)), 0, 63)
    counts[x, y] = 0
    counts[level[r.x, y], y] += 1
    out[x, y] = hl.f32(counts[level[x, y], y])


def cells(src, out, func):
    r, edged, counts = hl.RDom([(0, 4), (0, 4)]), hl.BoundaryConditions.repeat_edge(src), func()
    value = hl.clamp(edged[4 * x + r.x, 4 * y + r.y], 0.0, 1.0)
    counts[x, y, c] = 0.0
    counts[x, y, hl.i32(hl.floor(value * 7))] += value
    out[x, y] = counts[x, y, 0] - counts[x + 1, y, 7]


def scan(src, out, func):
    r, down = hl.RDom([(1, src.height() - 1)]), func()
    down[x, y] = src[x, y]
    down[x, r.x] = 0.5 * down[x, r.x - 1] + down[x, r.x]
    out[x, y] = down[y, x]


def running(src, out, func):
    r, along = hl.RDom([(1, src.width() - 1)]), func()
    along[x, y] = src[0, y]
    along[r.x, y] = 0.5 * along[r.x - 1, y] + src[r.x, y]
    out[x, y] = 2 * along[x, y]


def shares(src, out, func):
    r, most, whole = hl.RDom([(0, src.width())]), func(), func()
    most[y], whole[y] = 0.0, 1.0
    most[y] = hl.max(most[y], src[r.x, y])
    whole[y] += most[y] - src[r.x, y]
    out[x, y] = (most[y] - src[x, y]) / whole[y]


def narrow_and_wide(src, out, func):
    r, level, least, whole = hl.RDom([(0, src.width())]), func(), func(), func()
    level[x, y] = hl.i16(hl.clamp(src[x, y], 0, 1) * 1024)
    least[y], whole[y] = hl.i16(2000), hl.i64(1)
    least[y] = hl.min(least[y], level[r.x, y])
    whole[y] += hl.i64(level[r.x, y] - least[y])
    out[x, y] = hl.f32(level[x, y] - least[y]) / hl.f32(whole[y])


def wide_then_narrow(src, out, func):
    wide, middle, narrow = func(), func(), func()
    wide[x, y] = hl.i64(hl.clamp(src[x, y], 0, 1) * 1024)
    middle[x, y] = hl.i16(wide[x, y] + wide[x + 1, y])
    narrow[x, y] = hl.u8(middle[x / 16, y] + middle[x / 16 + 1, y])
    out[x, y] = hl.f32(narrow[x, y]) + narrow[x + 2, y] + middle[x / 16, y]


def repeated(src, out, func):
    r, total = hl.RDom([(0, 3)]), func()
    total[x, y, c] += src[x / (src.width() / 512), y + r.x, c]
    out[x, y, c] = total[x, y, c]


def looked_up(src, out, func):
    table, pair = func(), func()
    table[x, y, c] = hl.sin(hl.f32(x + y + c))
    pair[x, y, c] = table[hl.i32(hl.clamp(src[x, y], 0, 1) * 255), y / 8, c]
    out[x, y] = pair[x, y, 0] / (2 + pair[x, y, 1])


def patches(src, out, func):
    edged, distance, blurred, total = hl.BoundaryConditions.repeat_edge(src), func(), func(), func()
    shift, r, taps = hl.Var("shift"), hl.RDom([(0, 49)]), hl.RDom([(0, 7)])
    distance[x, y, shift] = sum(hl.abs(edged[x, y, at] - edged[x + shift, y, at]) for at in range(3))
    blurred[x, y, shift] = hl.sum(distance[x, y + taps.x, shift])
    total[x, y, c] += (blurred[x, y, r.x] + blurred[x + 1, y, r.x]) * edged[x + r.x, y, c]
    out[x, y, c] = total[x, y, c] / 49


def centred_planes(src, out, func):
    r, total = hl.RDom([(0, src.width()), (0, src.height())]), func()
    total[c] += src[r.x, r.y, c]
    out[x, y, c] = src[x, y, c] - total[c] / 784


def long_window(src, out, func):
    out[x, y] = hl.sum(src[x + hl.RDom([(0, 80)]).x, y])


def rows(src, out, func):
    r, energy = hl.RDom([(0, src.width())]), func()
    energy[y] = 0.0
    energy[y] += src[r.x, y] * src[r.x, y]
    out[y] = hl.sqrt(energy[y])


def turned_product(src, out, func):
    k, left, right, total = hl.RDom([(0, 256)]), func(), func(), func()
    left[x, y], right[x, y] = src[x, y], src[x + 256, y]
    total[x, y] = 0.0
    total[x, y] += left[k.x, y] * right[k.x, x]
    out[x, y] = total[x, y]


def tally(src, out, func):
    r, counts = hl.RDom([(0, src.width()), (0, src.height())]), func()
    counts[x] = 0
    counts[hl.clamp(hl.i32(hl.floor(src[r.x, r.y] * 64)), 0, 63)] += 1
    out[x] = hl.f32(counts[x])


def slopes(src, out, func):
    edged, grey, across, down = hl.BoundaryConditions.repeat_edge(src), func(), func(), func()
    grey[x, y] = hl.sqrt(hl.abs(edged[x, y, 0] + edged[x, y, 1]))
    across[x, y] = sum((grey[x + 1, y + d] - grey[x - 1, y + d]) * (3 - d * d) for d in (-1, 0, 1))
    down[x, y] = sum((grey[x + d, y + 1] - grey[x + d, y - 1]) * (3 - d * d) for d in (-1, 0, 1))
    near = [(x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
    out[x, y, c] = hl.mux(c, [sum(across[at] for at in near), sum(down[at] for at in near), grey[x, y]])


def colours(src, out, func):
    entry, table, gain = hl.Var("entry"), func(), func()
    table[entry] = hl.exp(entry / 256.0)
    gain[x, y] = table[hl.clamp(hl.i32(hl.floor(src[x, y, 1] * 256)), 0, 255)] * (src[x, y, 0] + src[x, y, 2])
    out[x, y, c] = src[x, y, c] * gain[x, y]


def weighted(src, out, func):
    product = func()
    product[x, y, c] = hl.sqrt(src[x, y, c])
    out[x, y, c] = product[x, y, c] / product[x, y, 2]


register("weighted", weighted, dimensions=3, output=(WIDTH, HEIGHT, 3))
register("chain", chain)
register("pyramid", pyramid)
register("there_and_back", there_and_back)
register("product", product, output=(256, 240))
register("total", total, output=(4,))
register("histogram", histogram)
register("scan", scan, output=(HEIGHT, WIDTH))
register("cells", cells, output=(WIDTH // 4, HEIGHT // 4))
register("running", running)
register("shares", shares)
register("long_window", long_window, output=(WIDTH - 80, HEIGHT))
register("centred_planes", centred_planes, dimensions=3, output=(28, 28, 200), given=(28, 28, 200))
register("narrow_and_wide", narrow_and_wide)
register("wide_then_narrow", wide_then_narrow)
register("repeated", repeated, dimensions=3, output=(WIDTH, HEIGHT - 2, 3))
register("looked_up", looked_up)
register("patches", patches, dimensions=3, output=(WIDTH, HEIGHT, 3))
register("colours", colours, dimensions=3, output=(WIDTH, HEIGHT, 3))
register("rows", rows, output=(HEIGHT,))
register("turned_product", turned_product, output=(256, 240))
register("tally", tally, output=(64,))
register("slopes", slopes, dimensions=3, output=(WIDTH, HEIGHT, 3))


@hl.generator(name="pair")
class Pair(hl.Generator):
    src = hl.InputBuffer(hl.Float(32), 3)
    low = hl.OutputBuffer(hl.Float(32), 3)
    high = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        self.low[x, y, c] = hl.min(self.src[x, y, c], self.src[x + 1, y, c])
        self.high[x, y, c] = hl.max(self.src[x, y, c], self.src[x + 1, y, c])
        self.src.set_estimates([(0, WIDTH + 1), (0, HEIGHT), (0, 10)])
        for output in (self.low, self.high):
            output.set_estimates([(0, WIDTH), (0, HEIGHT), (0, 10)])


@hl.generator(name="window")
class Window(hl.Generator):
    """A weighted mean over a window whose size is a parameter. The last channel holds the sum of the weights."""

    src = hl.InputBuffer(hl.Float(32), 3)
    size = hl.InputScalar(hl.Int(32))
    out = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        edged, tap, r = hl.BoundaryConditions.repeat_edge(self.src), hl.Var("tap"), hl.RDom([(0, self.size)])
        weight, total = hl.Func("step0"), hl.Func("step1")
        weight[x, y, tap] = hl.exp(-hl.abs(edged[x, y, 0] - edged[x + tap, y, 0]))
        total[x, y, c] += weight[x, y, r.x] * hl.select(c == 3, 1, edged[x + r.x, y, c])
        self.out[x, y, c] = total[x, y, c] / total[x, y, 3]
        self.size.set_estimate(7)
        for buffer in (self.src, self.out):
            buffer.set_estimates([(0, 256), (0, 192), (0, 3)])
