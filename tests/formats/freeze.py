"""Write a release's jobs, datasets, checkpoints and models to a zip, for later releases to open.

Run it once for each new format version, from tests/: python -m formats.freeze formats/v2.zip
"""

import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

from support.machines import Machine, until
from support.pictures import class_folders
from support.tables import as_csv, customers

KEYS = ("clfq:job:*", "clfq:last-id", "clfq:ids", "clfq:index:*", "clfq:blobs:*")


def write_inputs():
    class_folders(Path("photos"), 8, side=8)
    Path("rows.csv").write_text(as_csv(customers(60)))


def run_jobs(client):
    for data, options in (
        ("photos", {"model": "cnn", "size": 8, "epochs": 8}),
        ("rows.csv", {"epochs": 2}),
    ):
        trained = client.wait(client.train(data, **options))
        client.wait(client.predict(trained, data))
        slow = (
            {"epochs": 300} if data == "photos" else {"epochs": 150, "model": "gbdt", "leaves": 2}
        )
        halted = client.train(trained, **options | slow)
        until(lambda halted=halted: client.status(halted).checkpoint)
        assert client.cancel(halted).state == "cancelled"


def contents(redis, key):
    read = {
        "string": redis.get,
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True)),
    }
    return redis.type(key), read[redis.type(key)](key)


def main(target):
    os.environ["LOGNAME"] = "ml"
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(target, "x", zipfile.ZIP_LZMA) as archive,
    ):
        os.chdir(scratch)
        write_inputs()
        machine = Machine(Path(scratch, "home"), CLFQ_CHECKPOINT_SECONDS=0.1)
        try:
            machine.run("up")
            run_jobs(machine.client)
            redis = machine.client.cluster.redis
            keys = sorted(key for pattern in KEYS for key in redis.keys(pattern))
            archive.writestr("redis.json", json.dumps({key: contents(redis, key) for key in keys}))
            for digest in redis.hkeys("clfq:blobs:stored"):
                archive.writestr(f"blobs/{digest}", machine.client.cluster.store.read(digest))
        finally:
            machine.close()
        for path in filter(Path.is_file, [*Path("photos").rglob("*"), Path("rows.csv")]):
            archive.write(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
