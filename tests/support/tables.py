"""Generated tables."""

import csv
import io
import random
from datetime import date, timedelta

HEADER = ["id", "joined", "city", "balance", "visits", "churn"]
CITIES = ["Zürich", "New York", "São Paulo", "Besançon"]


def customers(count=120, seed=0):
    """Those with a low balance, and those in Zürich, mostly leave."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        balance, city = round(draw.gauss(1000, 900), 2), draw.choice(CITIES)
        leaves = (balance < 900 or city == "Zürich") != (draw.random() < 0.03)
        joined = date(2023, 1, 1) + timedelta(draw.randrange(700))
        visits = draw.choice([None, *range(1, 9)])
        rows.append(
            [
                f"{seed * count + number + 1:05}",
                joined,
                city,
                balance,
                visits,
                "yes" if leaves else "no",
            ]
        )
    return rows


def as_csv(rows, header=HEADER, delimiter=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator="\n", **options).writerows(
        [header] * bool(header) + rows
    )
    return file.getvalue()


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
