"""`clfq jobs` beside a Python that only imports redis, typer and pydantic."""

import statistics
import subprocess
import sys

from harness import timed, warm_stack


def main():
    with warm_stack("--workers", 0) as machine:
        for _ in range(20):
            machine.run("submit", "preprocess", "sample:digits", "--detach")
        imports = [sys.executable, "-c", "import redis, typer, pydantic"]
        pairs = [
            (timed(subprocess.run, imports)[0], timed(machine.run, "jobs")[0]) for _ in range(20)
        ]
    floor, jobs = map(statistics.median, zip(*pairs, strict=True))
    print(f"imports {floor:.3f} s, clfq jobs {jobs:.3f} s, ratio {jobs / floor:.2f}")


if __name__ == "__main__":
    main()
