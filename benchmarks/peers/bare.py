"""Decoding and resizing alone, of files in memory. Usage: bare.py FOLDER SIZE"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.nn import functional

CORES = min(16, os.cpu_count())


def resized(pixels, size):
    planes = pixels[None].permute(0, 3, 1, 2)
    return functional.interpolate(planes, size, mode="bilinear", antialias=True)


def seconds(work, items):
    """With a thread for each core."""
    torch.set_num_threads(1)
    with ThreadPoolExecutor(CORES) as pool:
        start = time.perf_counter()
        list(pool.map(lambda part: [work(x) is None for x in items[part::CORES]], range(CORES)))
        return time.perf_counter() - start


def decoding_seconds(files, size):
    """By libjpeg-turbo, at the least of 1/1, 1/2, 1/4 and 1/8 that leaves enough pixels."""
    from simplejpeg import decode_jpeg, decode_jpeg_header

    def decoded(data):
        height, width = decode_jpeg_header(data)[:2]
        scale = max(n for n in (1, 2, 4, 8) if n == 1 or min(height, width) // n >= size)
        least = {"min_height": -(-height // scale), "min_width": -(-width // scale)}
        return resized(torch.from_numpy(decode_jpeg(data, strict=False, **least)), size)

    return seconds(decoded, [file.read_bytes() for file in files])


if __name__ == "__main__":
    photos = list(Path(sys.argv[1]).rglob("*.jpg"))
    print(json.dumps({"seconds": decoding_seconds(photos, int(sys.argv[2]))}))
