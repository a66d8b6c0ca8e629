"""A model in this process. Usage: in_process.py HOME JOB DATA clfq.load_model|mlflow.pyfunc"""

import json
import os
import sys
import time
import timeit
from pathlib import Path

import mlflow.pyfunc
import pandas as pd

import clfq


def main(home, job, data, how):
    client = clfq.Client(home=home)
    os.environ.update(client.env())
    uri = client.status(job).result["model_uri"]
    model = mlflow.pyfunc.load_model(uri) if how == "mlflow.pyfunc" else client.load_model(job)
    if Path(data).is_dir():
        inputs = list(map(str, Path(data).rglob("*.jpg")))
    else:
        inputs = pd.read_csv(data, names=[f"column_{n}" for n in range(1, 16)]).iloc[:, :-1]
    start = time.perf_counter()
    model.predict(inputs)
    seconds = time.perf_counter() - start
    print(
        json.dumps(
            {
                "seconds": seconds,
                "one": timeit.timeit(lambda: model.predict(inputs[:1]), number=50) / 50,
            }
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
