"""Tables: `auto` beside CatBoost, and ten million rows beside one."""

from harness import Peak, timed, warm_stack

LABELS = {
    "adult.data": "column_15",
    "bank-additional.csv": "y",
    "titanic-train.csv": "Survived",
    "penguins.csv": "species",
    "winequality-red.csv": "quality",
}


def catboost(bench, seed):
    runs = {}
    with warm_stack() as machine:
        for name, label in LABELS.items():
            path, folder = bench.data / "tables" / name, machine.home / name
            seconds, job = timed(
                machine.json, "submit", "train", path, "--label", label, "--seed", seed
            )
            machine.run("fetch", job["id"], "-o", folder)
            ids = [
                column
                for column, kind in job["result"]["columns"].items()
                if kind in ("id", "text")
            ]
            peer = bench.peer("catboost_default", path, label, folder / "manifest.csv", seed, *ids)
            runs[name] = (
                seconds,
                peer["seconds"],
                job["result"]["metrics"]["test_log_loss"],
                peer["log_loss"],
            )
    ours, theirs, loss, peer_loss = map(sum, zip(*runs.values(), strict=True))
    runs["all five"] = ours, theirs, loss / 5, peer_loss / 5
    for name, (ours, theirs, loss, peer_loss) in runs.items():
        bench.compare(
            f"`auto` on {name}",
            "CatBoost",
            ours,
            theirs,
            "2" * (name == "all five"),
            log_loss=loss,
            peer=peer_loss,
        )


def rows(bench, seed):
    source, found = bench.data / "tables/adult.data", []
    lines = [line for line in source.read_text().splitlines() if line]
    with warm_stack() as machine:
        job = machine.json("submit", "train", source, "--seed", seed)["id"]
        for count in (10**6, 10**7):
            with (path := machine.home / "rows.csv").open("w") as file:
                for number in range(count):  # the third column makes every row differ
                    age, work, _, rest = lines[number % len(lines)].split(",", 3)
                    file.write(f"{age},{work}, {(count + 7 * number) % 1_000_003},{rest}\n")
            with Peak(machine) as peak:
                seconds, _ = timed(
                    machine.run, "submit", "predict", job, path, "-o", machine.home / f"{count}.csv"
                )
            found.append(seconds)
    bench.compare(
        "Predicting ten million rows",
        "Ten times one million",
        found[1],
        10 * found[0],
        "0.83",
        MB_in_the_largest_process=peak.bytes / 1e6,
    )


MEASURES = (catboost, rows)
