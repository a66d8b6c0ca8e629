"""Ultralytics' smallest classifier from scratch, with its defaults, for a fixed time.

Usage: ultralytics_scratch.py FOLDER SEED MINUTES, where FOLDER holds train/, val/ and test/.
Ultralytics is under the AGPL, so it runs in an environment of its own.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time

multiprocessing.set_start_method("fork", force=True)  # the default starts a loader far more slowly


def main(folder, seed, minutes):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=scratch)
        os.chdir(scratch)
        from ultralytics import YOLO, settings

        settings.update(sync=False, mlflow=False)
        start = time.perf_counter()
        model = YOLO("yolo26n-cls.yaml")
        model.train(data=folder, time=minutes / 60, seed=seed, pretrained=False, plots=False)
        seconds = time.perf_counter() - start
        accuracy = model.val(data=folder, split="test", plots=False).top1
    print(json.dumps({"seconds": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
