"""From a user's layout, archive or labels file to labelled samples."""

import io
import os
import tarfile
import unicodedata
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clfq import BadInput, Reporter
from clfq.data.findings import respelt
from clfq.listing import Images
from clfq.settings import Settings
from clfq.specs import EvaluateSpec, PredictSpec, PreprocessSpec
from clfq.store import archives
from clfq.submission import prepare


class Folder:
    def __init__(self, root):
        self.root, self.settings = root / "data", Settings(home=root / "home")

    def make(self, *paths, root=None):
        for path in " ".join(paths).split():
            file = (root or self.root) / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.fsencode(path))
        return self

    def table(self, content, name="labels.csv"):
        (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.root / name

    def samples(self, data=None, spec=PreprocessSpec, **options):
        spec = spec.parse(data=str(data or self.root), **options)
        return [s for part in Images(spec, self.settings, Reporter()).parts for s in part.samples]

    def read(self, data=None, **options):
        """Each path's label, with its given split, or else why it is set aside."""
        return {
            s.path: f"!{s.error}" if s.error else " ".join(filter(None, (s.label, s.given_split)))
            for s in self.samples(data, **options)
        }

    def refusal(self, data=None, **options):
        with pytest.raises(BadInput) as refused:
            self.samples(data, **options)
        return str(refused.value)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_clutter_is_neither_a_class_nor_a_sample_nor_damage(folder):
    folder.make("cat/1.JPG dog/1.png cat/._1.jpg cat/.DS_Store cat/Thumbs.db LICENSE.txt")
    folder.make(".ipynb_checkpoints/1.jpg cat/.ipynb_checkpoints/1.jpg __MACOSX/cat/1.jpg")
    assert folder.read() == {"cat/1.JPG": "cat", "dog/1.png": "dog"}


def test_ignore_leaves_out_folders_by_name_or_by_path(folder, monkeypatch):
    folder.make("cat/1.jpg cat/old/2.jpg dog/1.jpg dog/old/2.jpg to,sort/3.jpg old/4.jpg")
    monkeypatch.chdir(folder.root.parent)
    kept = {"cat/1.jpg": "cat", "dog/1.jpg": "dog"}
    assert folder.read(ignore=["old", "to,sort"]) == kept
    assert folder.read(ignore=["cat/old/,data/dog/old", "./to,sort", folder.root / "old"]) == kept
    assert "dog/old/2.jpg" in folder.read(ignore="data/old")
    assert "no such folder" in folder.refusal(folder.root.parent, ignore="./dog")
    monkeypatch.chdir(folder.root / "cat")
    assert "old/4.jpg" in folder.read(ignore="./old")
    assert folder.read(
        folder.root.parent, ignore=["Cat/old", "dog/old/", "data/old", "to,sort"]
    ) == {f"data/{path}": label for path, label in kept.items()}
    assert "no such folder of images. There are: cat," in folder.refusal(ignore="old,ca")


def test_ignore_reaches_held_out_folders_but_not_a_labels_file(folder, tmp_path):
    folder.make("cat/1.jpg dog/1.jpg").make("cat/2.jpg cat/old/3.jpg", root=tmp_path / "hold")
    assert len(folder.read(test_data=tmp_path / "hold", ignore="old")) == 3
    folder.make("old/1.jpg").table("file,label\ncat/1.jpg,x\ndog/1.jpg,y\n")
    assert "a file lists" in folder.refusal(label="label", ignore="old")


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("train", "val", "test"),
        ("Train", "valid", "Test"),
        ("train_v2", "eval", "holdout"),
        ("training_set/training_set", "validate", "test_set/test_set"),
        ("download/seg_train", "download/validation", "download/seg_test"),
    ],
)
def test_the_users_split_folders_are_kept(folder, train, val, test):
    folder.make(f"{train}/cat/a/b/1.jpg {train}/dog/1.jpg {val}/Cat/2.jpg {test}/dog/x/3.jpg")
    assert sorted(folder.read().values()) == ["cat train", "cat val", "dog test", "dog train"]


def test_split_folders_inside_the_class_folders(folder):
    folder.make("cat/train/1.jpg cat/test/2.jpg dog/train/1.jpg")
    assert list(folder.read().values()) == ["cat test", "cat train", "dog train"]


def test_a_class_may_be_called_train(folder):
    assert list(folder.make("bus/1.jpg train/1.jpg").read().values()) == ["bus", "train"]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("cat/1.jpg dog/1.jpg test/1.jpg", ["cat", "dog", "!no label"]),
        ("control/1.jpg test/1.jpg", ["control", "test"]),
        (
            "extra/a/1.jpg extra/b/1.jpg train/a/1.jpg train/b/1.jpg",
            ["!no label: outside the split folders"] * 2 + ["a train", "b train"],
        ),
        ("images/cat/1.jpg images/dog/1.jpg preview.jpg", ["cat", "dog", "!no label"]),
        ("A/1.jpg a/1.jpg Cat/1.jpg cat/2.jpg cat/3.jpg", ["A", "a", "cat", "cat", "cat"]),
    ],
)
def test_layouts_that_could_be_misread(folder, paths, expected):
    assert list(folder.make(paths).read().values()) == expected


class Notes(Reporter, list):
    note = list.append


@pytest.mark.parametrize(
    ("paths", "by_name"),
    [
        ("cats-dogs/cat.1.jpg cats-dogs/dog.1.jpg", True),
        ("train/cat.1.jpg train/dog.1.jpg test/cat/2.jpg", True),
        ("CAT/cat.1.jpg cat/2.jpg cat/3.jpg dog/dog.1.jpg", False),
    ],
)
def test_labels_from_names_are_noted(folder, paths, by_name):
    spec = PreprocessSpec.parse(data=str(folder.make(paths).root))
    Images(spec, folder.settings, said := Notes())
    assert ("cat.1.jpg is cat" in " ".join(said)) == by_name


def test_other_readings_and_ignored_files_are_noted(folder):
    folder.make("b1/cat/1.jpg b1/dog/1.jpg b2/cat/1.jpg b2/cat/2.jpg_large README")
    (folder.root / "annotations.csv").write_text("age,sex\n31,f\n42,m\n")
    (folder.root / "labels.csv").write_text("file,label\nb1/cat/1.jpg,a\nb1/dog/1.jpg,b\n")
    Images(PreprocessSpec.parse(data=str(folder.root)), folder.settings, said := Notes())
    for words in ("Ignored 1 file", "b1/cat, b1/dog count as one class", "from labels.csv"):
        assert words in " ".join(said)


@pytest.mark.parametrize("model", ["2", "churn@prod", "models:/churn/1"])
def test_data_before_the_model_is_told_the_order(folder, model):
    spec = PredictSpec.parse(model=str(folder.make("1.jpg").root), data=model)
    with pytest.raises(BadInput, match=f"comes first: clfq submit predict {model} /"):
        prepare(spec, folder.settings, None, Reporter(), None)


def test_the_pattern_that_a_refusal_offers_reads_names_that_start_with_their_class(folder):
    folder.make("all-of-them/daisy.1_f5_n.jpg all-of-them/rose-2_e0_m.jpg")
    pattern = folder.refusal().split("--label-pattern '")[1].partition("'")[0]
    assert pattern in folder.refusal(label_pattern="*.jpg")
    assert list(folder.read(label_pattern=pattern).values()) == ["daisy", "rose"]


def test_no_pattern_is_offered_that_would_be_refused(folder):
    assert "--label-pattern '" not in folder.make("a1_f5.jpg b2_e0.jpg c3_d7.jpg").refusal()


def test_a_pattern_that_gives_each_image_its_own_class_is_refused(folder):
    assert "class of their own: 1, 2, 3." in folder.make("1.jpg 2.jpg 3.jpg").refusal(
        label_pattern="[0-9]"
    )


def test_a_dry_run_holds_out_no_class_s_last_image(folder):
    spec = PreprocessSpec.parse(data=str(folder.make(*map("{}/1.jpg".format, range(9))).root))
    counts = Images(spec, folder.settings, Reporter()).preview(spec)[1]
    assert counts == {"train": 9, "val": 0, "test": 0}


def test_a_split_column_is_never_dropped_in_silence(folder):
    rows = "file,label,split\n1.jpg,a,train\n2.jpg,b,train\n3.jpg,a,tset"
    assert "Line 4" in folder.make("1.jpg 2.jpg 3.jpg").refusal(folder.table(rows))
    flagged = rows.replace("split", "is_train").replace(",train", ",1").replace("tset", "0")
    assert list(folder.read(folder.table(flagged)).values()) == ["a train", "b train", "a test"]


def test_classes_missing_from_val_or_only_in_val_and_an_unlabelled_test(folder):
    folder.make("train/ant/1.jpg train/bee/1.jpg val/bee/2.jpg val/wasp/1.jpg test/1.jpg")
    (folder.root / "val/ant").mkdir()
    assert folder.read() == {
        "test/1.jpg": "!no label",
        "train/ant/1.jpg": "ant train",
        "train/bee/1.jpg": "bee train",
        "val/bee/2.jpg": "bee val",
        "val/wasp/1.jpg": "!train has no class wasp",
    }


def test_kaggles_download(folder):
    folder.make("train/cat.0.jpg train/dog.0.jpg test1/1.jpg test1/2.jpg")
    folder.table("id,label\n1,0\n2,0\n", "sampleSubmission.csv")
    assert list(folder.read().values()) == [
        "!no label",
        "!no label",
        "cat train",
        "dog train",
    ]


def test_labels_in_file_names(folder):
    folder.make("cat.12.jpg cat13.jpg great_dane_103.jpg great_dane_4.png 7_001.png 7_002.png")
    (folder.root / "cat.12 (1).jpg").touch()
    (folder.root / "cat (3).jpg").touch()
    assert list(folder.read().values()) == ["7"] * 2 + ["cat"] * 4 + ["great_dane"] * 2


@pytest.mark.parametrize(
    "names",
    [
        "IMG_0001.jpg IMG_0002.jpg",
        "IMG_0001.jpg IMG_0002.jpg DSC_0001.jpg DSC_0002.jpg",
        "20240101_120000.jpg 20240101_120001.jpg 20240102_120000.jpg",
        "a9f_1.jpg b3e_1.jpg c77d_1.jpg d0a_1.jpg",
        "1.jpg 2.jpg",
    ],
)
def test_names_that_hold_no_labels(folder, names):
    assert "No labels were found" in folder.make(names).refusal()


def test_patterns_pick_labels_and_groups_out_of_paths(folder):
    folder.make("p1-ok-a.jpg p1-bad-b.jpg p2-ok-a.jpg overview.jpg")
    samples = folder.samples(label_pattern="-(ok|bad)-", group_pattern=r"p\d+")
    assert [(s.label, s.group) for s in samples] == [
        (None, None),
        ("bad", "p1"),
        ("ok", "p1"),
        ("ok", "p2"),
    ]
    assert "matches no path" in folder.refusal(label_pattern="nope")
    assert "matches no path" in folder.refusal(label_pattern="ok|bad", group_pattern="nope")
    assert "regular expression" in folder.refusal(label_pattern="(")
    assert "--group-pattern" in folder.refusal(label_pattern="ok|bad", group_by="patient")


def test_both_unicode_forms_are_one_class_and_any_file_name_is_text(folder):
    composed, decomposed = (unicodedata.normalize(form, "é") for form in ("NFC", "NFD"))
    folder.make(f"{composed}/1.jpg {decomposed}/2.jpg 猫/\udcff.jpg")
    assert sorted(folder.read().values()) == [composed, composed, "猫"]
    assert "猫/\\xff.jpg" in folder.read()


def test_a_symlink_loop_ends_and_a_linked_class_is_read(folder, tmp_path):
    folder.make("cat/1.jpg").make("1.jpg", root=tmp_path / "elsewhere")
    (folder.root / "dog").symlink_to(tmp_path / "elsewhere")
    (folder.root / "cat/up").symlink_to("..")
    (folder.root / "cat/out").symlink_to(tmp_path)
    (folder.root / "cat/self").symlink_to("self")
    assert folder.read() == {"cat/1.jpg": "cat", "dog/1.jpg": "dog"}


def test_too_many_classes(folder, monkeypatch):
    monkeypatch.setattr("clfq.data.layout.MAX_CLASSES", 2)
    assert "the limit is 2" in folder.make("a/1.jpg b/1.jpg c/1.jpg").refusal()


def test_val_data_and_test_data(folder, tmp_path):
    folder.make("cat/1.jpg dog/1.jpg holdout/cat/2.jpg").make("dog.3.jpg", root=tmp_path / "new")
    assert folder.read(val_data=folder.root / "holdout", test_data=tmp_path / "new") == {
        "cat/1.jpg": "cat",
        "dog/1.jpg": "dog",
        "holdout/cat/2.jpg": "cat val",
        "../new/dog.3.jpg": "dog test",
    }
    assert "the training data itself" in folder.refusal(test_data=folder.root)
    folder.make("fox/1.jpg", root=tmp_path / "wild")
    assert "No labels were found" in folder.refusal(test_data=tmp_path / "wild")


def archived(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
        link = tarfile.TarInfo("top/cat/link.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, str(path)
        archive.addfile(link)
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_archives(folder, tmp_path, name):
    members = {"./top/cat/1.jpg": b"one", "../../top/猫/2.jpg": b"two", "__MACOSX/top/._1.jpg": b""}
    path = archived(tmp_path / name, members)
    assert folder.read(path) == {"top/cat/1.jpg": "cat", "top/猫/2.jpg": "猫"}
    source = archives.Archive(path, tmp_path)
    assert [source.read(file.location, None) for file in source.files(Reporter())] == [
        b"one",
        b"two",
    ]
    assert not list(tmp_path.parent.parent.glob("top")) + list(tmp_path.rglob("*.jpg"))

    labelled = {"1.jpg": b"1", "2.jpg": b"2", "meta.csv": b"file,label\n1.jpg,a\n2.jpg,b\n"}
    assert folder.read(archived(path, labelled)) == {"1.jpg": "a", "2.jpg": "b"}


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_that_is_cut_short_or_too_large_is_refused(folder, tmp_path, name, monkeypatch):
    path = archived(tmp_path / name, {f"{n % 2}/{n}.jpg": os.urandom(5000) for n in range(9)})
    with monkeypatch.context() as patch:
        patch.setattr(archives, "MAX_UNPACKED_BYTES", 20_000)
        assert "unpacks to more than the limit" in folder.refusal(path)
    path.write_bytes(path.read_bytes()[:30_000])
    assert "damaged or incomplete" in folder.refusal(path)


EXPECTED = {"images/a1.jpg": "01", "images/a2.jpg": "NA", "images/a3.jpg": "café"}
CLEAN = "file,label\na1.jpg,01\na2.jpg,NA\na3.jpg,café\n"


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("a1", "images/a1").replace("a2", "./images/a2").replace("a3", "images\\a3"),
        CLEAN.replace("\na", "\n/home/me/old/images/a"),
        CLEAN.replace(".jpg", ""),
        CLEAN.partition("\n")[2],
        CLEAN.partition("\n")[2].replace(",", " "),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Our labels\n\n" + CLEAN.replace(",", ", ").replace("\n", "\n,\n"),
        CLEAN + CLEAN + "Total,\n",
        CLEAN.replace("label\n", "label,kg\n(name),(text),\n").encode("cp1252"),
        ",class,width,name\n0,01,5,a1\n1,NA,6,a2\n2,café,7,a3\n",
        parquet(image=["a1.jpg", "a2.jpg", "a3.jpg"], breed=["01", "NA", "café"]),
    ],
)
def test_labels_files_as_people_save_them(folder, content):
    assert folder.make(*EXPECTED).read(folder.table(content)) == EXPECTED


def test_a_workbook_of_labels(folder):
    import openpyxl

    book = openpyxl.Workbook()
    for row in (["id", "label"], [1, 0], [2, 1]):
        book.active.append(row)
    book.save(folder.make("1.jpg 2.jpg").root / "labels.xlsx")
    assert folder.read(folder.root / "labels.xlsx") == {"1.jpg": "0", "2.jpg": "1"}


def test_missing_files_blank_labels_and_mixed_case(folder):
    folder.make("1.jpg 2.jpg 3.jpg 4.jpg 5.jpg")
    table = folder.table("0.jpg,no\n1.jpg,Yes\n2.jpg,yes \n3.jpg,yes\n4.jpg,no\n5.jpg,\n")
    assert list(folder.read(table).values()) == [
        "!listed, but not found",
        "yes",
        "yes",
        "yes",
        "no",
        "!no label",
    ]


def test_images_elsewhere(folder, tmp_path):
    folder.make("logo.png").make("a1.jpg a2.jpg a3.jpg", root=tmp_path / "disk")
    assert "--images" in folder.refusal(folder.table(CLEAN))
    assert list(folder.read(folder.table(CLEAN), images=tmp_path / "disk")) == [
        "a1.jpg",
        "a2.jpg",
        "a3.jpg",
    ]


def test_a_name_in_two_folders_is_settled_by_the_files_name_or_refused(folder):
    folder.make("train/1.jpg train/2.jpg test/1.jpg")
    rows = "id,label\n1,a\n2,b\n"
    assert list(folder.read(folder.table(rows, "train.csv"))) == ["train/1.jpg", "train/2.jpg"]
    assert "Line 2" in folder.refusal(folder.table(rows))


def test_columns_for_labels_groups_and_splits(folder):
    rows = ["1.jpg,p1,ill,left,train", "2.jpg,p1,well,left,train", "3.jpg,p2,ill,right,valid"]
    table = folder.make("1.jpg 2.jpg 3.jpg").table(
        "\n".join(["file,Patient,state,eye,split", *rows])
    )
    assert "--label: Patient, state, eye" in folder.refusal(table)
    assert "It has: file, Patient" in folder.refusal(table, label="colour")
    samples = folder.samples(table, label=3, group_by="patient")
    assert [(s.label, s.group, s.given_split) for s in samples] == [
        ("ill", "p1", "train"),
        ("well", "p1", "train"),
        ("ill", "p2", "val"),
    ]


@pytest.mark.parametrize(
    "rows",
    [
        "file,label\n1.jpg,cat\n2.jpg,dog\n1.jpg,dog",
        "file,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat dog",
        "file,label\n1.jpg,cat|sofa\n2.jpg,dog\n3.jpg,cat",
        "file,label\n1.jpg,['cat']\n2.jpg,['dog']\n3.jpg,\"['cat', 'dog']\"",
        "file,cat,dog,sofa\n1.jpg,1,0,1\n2.jpg,0,1,1\n3.jpg,0,1,0",
    ],
)
def test_several_labels_for_one_image_are_refused(folder, rows):
    assert "Multi-label data" in folder.make("1.jpg 2.jpg 3.jpg").refusal(folder.table(rows))


def test_a_class_of_several_words_is_one_label(folder):
    rows = 'file,label\n1.jpg,great dane\n2.jpg,"a,b"\n3.jpg,dane'
    assert list(folder.make("1.jpg 2.jpg 3.jpg").read(folder.table(rows)).values()) == [
        "great dane",
        "a,b",
        "dane",
    ]


def test_predict_takes_a_list_of_files_in_its_own_order(folder):
    table = folder.make("1.jpg 2.jpg").table("file\n2.jpg\n9.jpg\n1.jpg\n")
    samples = folder.samples(table, spec=PredictSpec, model="1")
    assert [(s.path, bool(s.error)) for s in samples] == [
        ("2.jpg", False),
        ("9.jpg", True),
        ("1.jpg", False),
    ]


def test_the_folder_of_one_class_can_be_evaluated(tmp_path):
    folder = Folder(tmp_path).make("Roses/a_81.jpg Roses/x7q.jpg")
    spec = EvaluateSpec.parse(model="1", data=str(folder.root / "Roses"))
    (part,) = Images(spec, folder.settings, Reporter(), ["daisy", "roses"]).parts
    assert [sample.label for sample in part.samples] == ["roses", "roses"]


def test_the_images_of_one_lesion_are_a_group_unless_the_user_has_own_sets(folder):
    rows = "".join(f"{n}.jpg,L{n // 2},{'ab'[n // 2 % 2]}\n" for n in range(60))
    table = folder.make(*(f"{n}.jpg" for n in range(60))).table("file,lesion_id,dx\n" + rows)
    assert [s.group for s in folder.samples(table, label="dx")[:3]] == ["l0", "l0", "l1"]
    held_out = folder.make("a/1.jpg b/2.jpg", root=folder.root.parent / "new").root.parent / "new"
    assert not any(s.group for s in folder.samples(table, label="dx", test_data=str(held_out)))


def test_a_pattern_is_offered_without_the_strays_that_it_would_make_classes_of(folder):
    folder.make(*(f"{name}_{n}x.jpg" for name in ("cat", "dog") for n in range(8)), "logo.png")
    assert "cat (8), dog (8), rename or remove logo.png, and add" in folder.refusal()


def test_classes_that_are_one_word_spelt_twice_are_pointed_out():
    assert respelt(["roses", "Rose", "sun flower", "sunflower"]) == (
        "Rose and roses; sunflower and sun flower"
    )
    assert not respelt(["plan", "plane", "M", "Ms", "HER2+", "HER2-", "1-10", "110", "-100", "100"])
