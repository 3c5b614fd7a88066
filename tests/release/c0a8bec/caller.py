"""Every name that the release's export offers Python. Never edit it to suit a later release."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

folder = Path(sys.argv[1])
sys.path.insert(0, str(folder))
import halide_tuned  # noqa: E402

image = np.ones((129, 257), np.float32)
assert {"gain": 0.5, "shift": 2, "flip": True, "mode": "odd", "taps": [1, 1]} in halide_tuned.variants("smooth")
assert halide_tuned.exists("smooth") and halide_tuned.exists("smooth", params={"taps": [2, 2]})
assert not halide_tuned.exists("smooth", {"gain": 7})
assert (halide_tuned.call("smooth", image=image, offset=1) == 5).all()
out = np.empty((64, 128), np.float32)
assert (halide_tuned.call("smooth", {"taps": "2,2"}, image=image, offset=0, out=out) == 8).all()
with pytest.raises(LookupError):
    halide_tuned.call("smooth", {"gain": 7}, image=image, offset=0)
with pytest.raises(TypeError):
    halide_tuned.call("smooth", image=image)
with pytest.raises(halide_tuned.HalideError):
    halide_tuned.call("smooth", image=image[:9], offset=0, out=out)

manifest = json.loads((folder / "manifest.json").read_text())
assert manifest["format"] == "pytest-halide-tune export"
assert manifest.keys() >= {"version", "date", "commit", "device", "generators", "files"}
smooth = manifest["generators"]["smooth"]
assert smooth.keys() >= {"function", "parameters", "arguments", "variants"}
for variant in smooth["variants"]:
    assert variant.keys() >= {"variant", "params", "arguments", "role", "schedule", "recipe", "object", "origin"}
    assert variant.keys() >= {"speedup", "seconds", "schedule_files", "withheld"}
    assert variant["recipe"].keys() >= {"schedule", "params", "weights", "inline", "edited"}
print("right")
