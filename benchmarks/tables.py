"""Tables: `auto` beside CatBoost, and ten million rows beside one."""

from pathlib import Path

from harness import Peak, timed, warm_stack

LABELS = {
    "adult.data": "column_15",
    "bank-additional.csv": "y",
    "titanic-train.csv": "Survived",
    "penguins.csv": "species",
    "winequality-red.csv": "quality",
}
# Choose no setting on these, or they are unseen no more.
UNSEEN = {
    "AER.HousePrices": "aircon",
    "AER.NMES1988": "health",
    "AER.CPS1988": "parttime",
    "COUNT.medpar": "died",
    "Ecdat.DoctorAUS": "insurance",
    "Ecdat.Unemployment": "reason",
    "Ecdat.Workinghours": "owned",
    "Ecdat.Mathlevel": "major",
    "ISLR.Credit": "Student",
    "MASS.Boston": "chas",
    "Stat2Data.NCbirths": "Premie",
    "carData.Mroz": "lfp",
    "causaldata.social_insure": "takeup_survey",
    "ggplot2.midwest": "inmetro",
    "mlmRev.Contraception": "use",
    "modeldata.check_times": "status",
    "mosaicData.SaratogaHouses": "heating",
    "mosaicData.HELPrct": "substance",
    "openintro.hsb2": "prog",
    "wooldridge.alcohol": "abuse",
}


def beside_catboost(bench, machine, path, label, seed):
    """Each side's seconds, and then each side's test log loss."""
    folder = machine.home / f"{path.name}-job"
    seconds, job = timed(machine.json, "submit", "train", path, "--label", label, "--seed", seed)
    machine.run("fetch", job["id"], "-o", folder)
    columns = job["result"]["columns"]
    unused = [name for name, kind in columns.items() if kind in ("id", "text", "group")]
    peer = bench.peer("catboost_default", path, label, folder / "manifest.csv", seed, *unused)
    return seconds, peer["seconds"], job["result"]["metrics"]["test_log_loss"], peer["log_loss"]


def compare(bench, runs):
    ours, theirs, loss, peer_loss = map(sum, zip(*runs.values(), strict=True))
    runs["all"] = ours, theirs, loss / len(runs), peer_loss / len(runs)
    for name, (ours, theirs, loss, peer_loss) in runs.items():
        target = "2" * (name == "all")
        losses = {"log_loss": loss, "peer": peer_loss}
        bench.compare(f"`auto` on {name}", "CatBoost", ours, theirs, target, **losses)


def catboost(bench, seed):
    with warm_stack() as machine:
        runs = {
            name: beside_catboost(bench, machine, bench.data / "tables" / name, label, seed)
            for name, label in LABELS.items()
        }
    compare(bench, runs)


def unseen(bench, seed):
    with warm_stack() as machine:
        paths = bench.peer("r_tables", machine.home, *UNSEEN)
        runs = {
            name: beside_catboost(bench, machine, Path(paths[name]), label, seed)
            for name, label in UNSEEN.items()
        }
    compare(bench, runs)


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


MEASURES = (catboost, unseen, rows)
