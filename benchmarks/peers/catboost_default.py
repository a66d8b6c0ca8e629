"""CatBoost's defaults on clfq's split, from the file to the test score. Validation picks its round.

Usage: catboost_default.py FILE LABEL MANIFEST SEED, and then the columns that clfq leaves out.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier


def main(path, label, manifest, seed, *left_out):
    splits, start = pd.read_csv(manifest)["split"], time.perf_counter()
    names = [f"column_{n}" for n in range(1, 16)] if path.endswith("adult.data") else None
    separator = ";" if "bank" in path or "wine" in path else ","
    frame = pd.read_csv(path, sep=separator, names=names, skipinitialspace=True)
    labels, frame = frame[label], frame.drop(columns=[label, *left_out])
    words = list(frame.select_dtypes(exclude="number"))
    frame[words] = frame[words].fillna("missing").astype(str).astype(object)
    train, val, test = ((frame[splits == s], labels[splits == s]) for s in ("train", "val", "test"))
    model = CatBoostClassifier(
        cat_features=words, random_seed=int(seed), verbose=0, allow_writing_files=False
    )
    shares = model.fit(*train, eval_set=val).predict_proba(test[0])
    right = shares[np.arange(len(shares)), np.searchsorted(model.classes_, test[1])]
    print(json.dumps({"seconds": time.perf_counter() - start, "log_loss": -np.log(right).mean()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
