"""A small model on Inductor's Halide backend. docs/pytorch.md takes it through tuning.

python model.py            runs it on the rules' first schedules, and writes its kernels to kernels/
python model.py tuned      runs it on the tuned kernels in that export
"""

import sys
import time

import torch
from torch import nn

from pytest_halide_tune.inductor import use_rules


def main(export: str = "") -> None:
    if export:
        sys.path.insert(0, export)
        import halide_tuned

        used = halide_tuned.use_in_inductor()
    else:
        used = use_rules("kernels")

    model = nn.Sequential(nn.LayerNorm(512), nn.GELU(), nn.Linear(512, 256, bias=False), nn.Softmax(-1)).eval()
    compiled = torch.compile(model, options={"cpu_backend": "halide"})
    batch = torch.randn(1024, 512)
    with torch.no_grad():
        torch.testing.assert_close(compiled(batch), model(batch), rtol=1e-4, atol=1e-6)
        start = time.perf_counter()
        for _ in range(100):
            compiled(batch)
    print(f"{10 * (time.perf_counter() - start):.2f} ms a call, with the kernels", *used, sep="\n  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
