"""Messy folders through the whole stack: the report, the exports, and what a model carries."""

import csv
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

from support.pictures import blob_of, class_folders, encoded, photo

NAMES = ["猫", "e\u0301", "a,b", "c (d)", "<b>x", "[red]", "=1+1"]
CLASSES = [name.replace("e\u0301", "\u00e9") for name in NAMES]


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def succeeded(local, job):
    job = local.client.wait(job, 120)
    assert job.state == "succeeded", job.error
    return job


def from_mlflow_model(local, job, paths):
    code = (
        "import sys, mlflow.pyfunc as p; "
        "print(p.load_model(sys.argv[1]).predict(sys.argv[2:]).to_csv(index=False))"
    )
    command = [sys.executable, "-c", code, job.result["model_uri"], *paths]
    printed = subprocess.check_output(command, env=os.environ | local.client.env(), text=True)
    return list(csv.DictReader(printed.splitlines()))


def test_odd_names_train_and_come_back_as_text_everywhere(local, tmp_path):
    data = tmp_path / "data"
    for number, name in enumerate(NAMES):
        (data / name).mkdir(parents=True)
        for seed in range(3):
            blob_of((30 * number, 0, 99), seed).save(data / name / f"{name}{seed}.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(0).save(data / "猫/upright.png")
    photo(0).transpose(Image.Transpose.ROTATE_90).save(data / "猫/turned.jpg", "PNG", exif=exif)

    ran = local.run("submit", "train", data, "--epochs", 2)
    job = local.client.jobs(1)[0]
    assert sorted(job.result["classes"]) == sorted(CLASSES)
    assert all(name in ran.stdout for name in CLASSES)

    local.run("submit", "predict", job.id, data, "-o", tmp_path / "p.csv")
    predicted = {row.pop("path"): row for row in rows(tmp_path / "p.csv")}
    assert "'=1+1/=1+10.png" in predicted
    assert predicted["猫/upright.png"] == predicted["猫/turned.jpg"]
    served = from_mlflow_model(local, job, [data / "猫/upright.png", data / "猫/turned.jpg"])
    for name in CLASSES:
        batch = pytest.approx(float(predicted["猫/upright.png"][f"p_{name}"]), abs=1e-4)
        assert [float(row[f"p_{name}"]) for row in served] == [batch, batch]

    report = (local.client.fetch(job, tmp_path / "out") / "dataset.html").read_text()
    assert "&lt;b&gt;x" in report
    assert "<b>x" not in report


def test_copies_conflicts_and_damage_are_reported_and_kept_apart(local, tmp_path):
    data = tmp_path / "data"
    for number in range(40):
        (data / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photo(number).save(data / "ab"[number % 2] / f"{number}.jpg")
    for number in range(0, 20, 2):
        photo(number).resize((160, 120)).save(data / f"a/small-{number}.webp")
    shutil.copy(data / "b/1.jpg", data / "a/stray.jpg")
    (data / "a/half.jpg").write_bytes(encoded(photo(99), "JPEG")[:3000])

    summary = local.run("submit", "preprocess", data).stdout
    job = local.client.jobs(1)[0]
    assert (job.result["duplicates"], job.result["label_conflicts"]) == (10, 1)
    for words in ("a/stray.jpg = b/1.jpg", "a/half.jpg", "320x240 to 224x224", "shrunk 1.2 times"):
        assert words in summary

    fetched = local.client.fetch(job, tmp_path / "out")
    manifest = {row["path"]: row for row in rows(fetched / "manifest.csv")}
    copies = [row for row in manifest.values() if row["copy_of"]]
    assert len(copies) == 11
    assert all(row["split"] == manifest[row["copy_of"]]["split"] for row in copies)

    report = (fetched / "dataset.html").read_text()
    for heading in ("Label conflicts: 1 picture", "Duplicates: 10 pictures", "Skipped: 1 file"):
        assert heading in report
    assert {source[:10] for source in re.findall(r'(?:src|href)="(.*?)"', report)} == {"data:image"}
    with local.mlflow() as mlflow:
        assert "dataset.html" in [file.path for file in mlflow.list_artifacts(job.result["run_id"])]


def test_a_model_carries_its_frame_and_its_scale(local, tmp_path):
    random, data = np.random.default_rng(0), tmp_path / "stacks"
    for name, level in (("dim", 900), ("bright", 3000)):
        (data / name).mkdir(parents=True)
        for number in range(12):
            stack = random.integers(0, 600, (2, 16, 16), dtype=np.uint16)
            stack[1] += level
            tifffile.imwrite(data / name / f"{number}.tif", stack, photometric="minisblack")
    assert "--frame" in local.json("submit", "train", data, expect=1)["error"]["message"]

    job = succeeded(local, local.client.train(data, frame=1, epochs=20))
    arrays = np.load(local.client.fetch(job, tmp_path / "d.npz", format="npz"))
    bright, dim = (arrays["x_train"][arrays["y_train"] == label].mean() for label in (0, 1))
    assert bright - dim > 120

    succeeded(local, local.client.predict(job, data / "dim", tmp_path / "p.parquet"))
    assert set(pq.read_table(tmp_path / "p.parquet")["prediction"].to_pylist()) == {"dim"}
    assert from_mlflow_model(local, job, [data / "bright/0.tif"])[0]["prediction"] == "bright"


def test_a_growing_dataset_keeps_its_split_and_its_patients_whole(local, tmp_path):
    def add_patients(numbers):
        for patient in numbers:
            for view in range(3):
                name = f"p{patient}-{view}.png"
                blob_of((patient, 9, 9), view).save(tmp_path / name)
                table.append(f"{name},{'ill' if patient % 2 else 'well'},{patient}")
        (tmp_path / "labels.csv").write_text("\n".join(table))
        return tmp_path / "labels.csv"

    def manifest(job):
        return rows(local.client.fetch(job, tmp_path / f".{job.id}") / "manifest.csv")

    table = ["file,label,patient"]
    first = succeeded(local, local.client.preprocess(add_patients(range(10)), group_by="patient"))
    assert first.result["counts"]["val"] > 0 < first.result["counts"]["test"]
    options = {"group_pattern": r"p\d+", "split_from": first.id, "seed": 7}
    second = succeeded(local, local.client.preprocess(add_patients(range(10, 14)), **options))
    assert second.result["decoded"] == 12

    before, after = manifest(first), manifest(second)
    assert {(r["path"], r["split"]) for r in before} < {(r["path"], r["split"]) for r in after}
    assert len({(row["group"], row["split"]) for row in after}) == 14


def test_exports_hold_the_same_pixels_and_stay_inside_their_folder(local, tmp_path):
    data = class_folders(tmp_path / "data", 10, seed=300)
    labels = {"red": "../../up", "blue": "..\\..\\up"}
    lines = [f"{p.relative_to(data)},{labels[p.parent.name]}" for p in data.rglob("*.png")]
    (data / "labels.csv").write_text("\n".join(lines))
    archive = shutil.make_archive(tmp_path / "data", "zip", data)
    job = succeeded(local, local.client.preprocess(archive, label=2, size=12, fit="pad"))

    out = tmp_path / "deep/er/out"
    local.run("fetch", job.id, "--format", "folders", "-o", out)
    local.run("fetch", job.id, "--format", "folders", "-o", out, "--force")
    local.run("fetch", job.id, "--format", "npz", "-o", tmp_path / "arrays")
    arrays = np.load(tmp_path / "arrays/dataset.npz")
    assert len(list((tmp_path / "deep").rglob("*.png"))) == len(list(out.glob("*/*/*.png"))) == 20
    for split, name in {"train": "train", "val": "validate", "test": "test"}.items():
        pictures = sorted(Image.open(path).tobytes() for path in (out / name).rglob("*.png"))
        assert pictures == sorted(image.tobytes() for image in arrays[f"x_{split}"])
        assert len(pictures) == job.result["counts"][split]
        for path, label in zip(arrays[f"paths_{split}"], arrays[f"y_{split}"], strict=True):
            assert arrays["classes"][label] == labels[path.split("/")[0]]

    mine = class_folders(tmp_path / "mine/train", 1).parent
    local.run("fetch", job.id, "--format", "folders", "-o", mine, "--force", expect=2)
    assert (mine / "train/red/0.png").exists()


@pytest.mark.parametrize(
    ("images", "options"), [(5, {}), (65, {"batch_size": 64, "split": "100/0/0"})]
)
def test_awkward_numbers_of_images_train(local, tmp_path, images, options):
    for path in sorted(class_folders(tmp_path, images - 1, seed=400).glob("red/*"))[1:]:
        path.unlink()
    job = succeeded(local, local.client.train(tmp_path, epochs=2, **options))
    assert job.result["classes"] == ["blue", "red"]
    assert options or "cannot be scored" in " ".join(job.result["notes"])
