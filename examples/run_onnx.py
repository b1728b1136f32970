"""Run an exported model with ONNX Runtime, and without Tercet or PyTorch.

python run_onnx.py EXPORT/model.onnx frame0.png frame1.png ...
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the import: ONNX Runtime 1.29 and later send usage data otherwise.

import numpy as np
import onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1])
about = json.loads(session.get_modelmeta().custom_metadata_map["tercet"])
state = {name: np.zeros(each["shape"], each["dtype"]) for name, each in about["state"].items()}

for frame, path in enumerate(sys.argv[2:]):  # One image every 1 / about["fps"] seconds.
    inputs = {"image": np.asarray(Image.open(path).convert("RGB"))}
    if state:
        inputs |= state | {"frame": np.array([frame], np.int64)}
    found = dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
    state = {name: found[f"next_{name}"] for name in state}
    # A model that learned them also has found["phase"] and found["boxes"].
    print(json.dumps(dict(zip(about["classes"], found["probabilities"].tolist(), strict=True))))
