"""Manifests, as spreadsheets, competitions and labelling tools write them."""

import json
import unicodedata
from pathlib import Path

import openpyxl
import pytest

from lira_pl.errors import LiraError
from lira_pl.sources.manifest import listed_images, read_manifest
from lira_pl.sources.manifest_columns import Columns
from lira_pl.storage.spreadsheets import csv_text

PETS = {"train": [("1.png", "cat"), ("2.png", "dog")]}


def read(text, name="list.csv", **columns):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_manifest(Path(name), columns=Columns(**columns))


def paths(images, split="train"):
    return [picture.source.as_posix() for picture in images.splits[split].pictures]


LINES = [
    ("a/1.png", "001", "train"),
    ("a/2.png", "NA", "train"),
    ("a/3 é.png", "yes", "train"),
    ("a/4.png", "NA", "test"),
]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\n" + "".join(f"{p},{c},{s}\n" for p, c, s in LINES),
        "\ufeffPath;LABEL;Split;\r\n;;;\r\n"
        + "".join(f"{p};{c};{s.title()};\r\n\r\n" for p, c, s in LINES).replace("/", "\\"),
        "sep=,\nMy images\n\nsplit, notes, label, path\n"
        + "".join(f'{s}, "x, y", {c} , "{p}"\n' for p, c, s in LINES[::-1]),
        "path\tlabel\tsplit\n" + "".join(f"{p}\t{c}\t{s}\n" for p, c, s in LINES),
    ],
    ids=["plain", "excel", "title and spaces", "tabs"],
)
def test_dialects(text, contents):
    Path("list.csv").write_text(text, "utf-8", newline="")
    images = read_manifest(Path("list.csv"))
    assert contents(images) == {
        "train": [("1.png", "001"), ("2.png", "NA"), ("3 é.png", "yes")],
        "test": [("4.png", "NA")],
    }
    assert images.splits["test"].pictures[0].source == Path("a/4.png")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'path,label\na.png,"x\nb.png,y\n', "line 2: unexpected end of data"),
        (b"path,label\na.png,\nb.png,x\n", "line 2: the label is empty"),
        (b"path,label\na.png,x,y\n", "line 2: more cells"),
        (b"path,label\na.png,x\na.png,y\n", "both 'x' and 'y'"),
        (b"path,label,split\na.png,x,later\n", "'later'"),
        (b"path,label\nC:\\photos\\a.png,x\n", "Windows drive"),
    ],
)
def test_manifest_mistakes(content, message):
    Path("list.csv").write_bytes(content)
    with pytest.raises(LiraError, match=message):
        read_manifest(Path("list.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "filename,class\n1.png,cat\n2.png,dog",
        "Image,Label\n1.png,cat\n2.png,dog",
        "id,label\n1,cat\n2,dog",
        ",image_id,breed\n0,1,cat\n1,2,dog",
        "id,File Name,size,Category\n7,1.png,5,cat\n8,2.png,6,dog",
        "class id,filepaths,labels\n0,photos/1.png,cat\n1,photos/2.PNG,dog",
        "path,filename,class,label\nphotos/1.png,x,0,cat\nphotos/2.png,y,1,dog",
        "image,cat,dog\n1,1,0\n2,0,1",
    ],
)
def test_the_usual_headers_and_ids(tree, contents, text):
    tree("photos/1.png photos/2.png photos/1.txt")
    images = read(text)
    assert contents(images) == PETS
    assert paths(images) == ["photos/1.png", "photos/2.png"]


@pytest.mark.parametrize(
    ("header", "train", "test"),
    [
        ("set", "train", "test"),
        ("Subset", "Training", "Testing"),
        ("data set", "train", "test"),
        ("is_train", "True", "False"),
    ],
)
def test_a_split_column_of_any_name_keeps_test_rows_out(contents, header, train, test):
    images = read(f"path,label,{header}\n1.png,cat,{train}\n2.png,dog,{train}\n3.png,cat,{test}")
    assert contents(images) == PETS | {"test": [("3.png", "cat")]}


def test_a_hidden_test_split_is_left_out(contents):
    assert contents(read("path,label,split\n1.png,cat,train\n2.png,dog,train\n3.png,,test")) == PETS


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("a,b\n1.png,cat", "--path-column"),
        ("image,photo,label\n1.png,2.png,cat", "--path-column"),
        ("path,class,category\n1.png,cat,pet", "--label-column"),
        ("path,kind,size\n1.png,cat,5", "--label-column"),
        ("path,label,set\n1.png,cat,0", "--split-column"),
        ("path,label,run1,run2\n1.png,cat,train,train", "--split-column"),
    ],
)
def test_unclear_columns_name_the_flag(text, flag):
    with pytest.raises(LiraError, match=f"with {flag}"):
        read(text)


def test_flags_name_the_columns(contents):
    text = "Fotos\nDatei;label;Tier;Teil;Patient\n1.png;x;cat;train;A\n2.png;y;dog;train;\n"
    images = read(text, path="datei", label="Tier", split="Teil", group="Patient")
    assert contents(images) == PETS
    assert images.splits["train"].group_names.tolist() == ["A", ""]
    with pytest.raises(LiraError, match="no column called 'Video'"):
        read(text, path="Datei", group="Video")


@pytest.mark.parametrize("repeats", [1, 300])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", "café thé"),
        ("cp1252", "größe Äpfel"),
        ("cp1252", "araña niño"),
        ("utf-16", "café 猫"),
        ("utf-8", "狗 猫"),
    ],
)
def test_as_excel_saves_text(encoding, names, repeats):
    lines = [
        f"{n}{at}.png\t{name}\r\n" for n in range(repeats) for at, name in enumerate(names.split())
    ]
    images = read("".join(["path\tlabel\r\n", *lines]).encode(encoding), "list.txt")
    assert images.class_names == names.split()


def test_only_a_code_page_brings_a_warning(caplog):
    for text in ("cat", "thé"):
        read(f"path,label\n1.png,{text}")
    assert not caplog.text
    read("path,label\n1.png,thé".encode("cp1252"))
    assert "as Windows-1252" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "кошка"), ("gbk", "狗"), ("cp949", "개"), ("cp1253", "γάτα")]
)
def test_another_alphabets_code_page_is_refused_and_not_garbled(encoding, name):
    with pytest.raises(LiraError, match="CSV UTF-8"):
        read(f"path,label\n1.png,{name}".encode(encoding))


def test_a_column_of_labels_beside_a_switch_is_not_one_hot(contents):
    images = read("image,target,blurred\n1.png,0,0\n2.png,1,0\n3.png,0,1")
    assert contents(images) == {"train": [("1.png", "0"), ("2.png", "1"), ("3.png", "0")]}
    assert read("image,target,decoy\n1.png,0,1\n2.png,1,0").class_names == ["decoy", "target"]


def test_letter_case_parts_only_lone_letters():
    labels = ["Cat", "cat", "cat", "CAT", "letter A", "Letter a", "letter a"]
    images = read("path,label\n" + "".join(f"{n}.png,{name}\n" for n, name in enumerate(labels)))
    assert images.class_names == ["Letter a", "cat", "letter A"]
    assert images.splits["train"].labels.tolist() == [1, 1, 1, 1, 2, 0, 0]


def test_a_workbook(tree, contents):
    tree("1.png 2.png 3.png")
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("Labels")
    for row in (["Images"], [], ["id", "label"], [1, 7], [], [2, "007"], [3]):
        sheet.append(row)
    sheet.merge_cells("B6:B7")
    book.save("list.xlsx")
    assert contents(read_manifest(Path("list.xlsx"))) == {
        "train": [("1.png", "7"), ("2.png", "007"), ("3.png", "007")]
    }
    book.copy_worksheet(sheet)
    book.save("list.xlsx")
    with pytest.raises(LiraError, match="several sheets"):
        read_manifest(Path("list.xlsx"))


def task(address, *choices):
    results = [{"type": "choices", "from_name": "pet", "value": {"choices": [c]}} for c in choices]
    annotations = [{"id": 1, "result": [result]} for result in results]
    return {"id": 1, "data": {"image": address}, "annotations": annotations}


ONE, TWO = "/data/upload/1/0a1b2c3d-1.png", "/data/local-files/?d=my%20pets/2.png"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", f"annotation_id,annotator,choice,id,image\n1,1,cat,1,{ONE}\n2,1,dog,2,{TWO}\n3,1,,3,s3://b/3.png"),
        ("a.json", json.dumps([task(ONE, "cat", "cat"), task(TWO, "dog"), task("s3://b/3.png")])),
        ("a.json", json.dumps([{"image": ONE, "annotation_id": 1, "pet": "cat"}, {"image": TWO, "pet": "dog"}])),
    ],
)  # fmt: skip
def test_label_studio(tree, name, text):
    tree("my+pets/1.png my+pets/2.png other/2.png")
    images = read(text, name)
    assert paths(images) == ["my pets/1.png", "my pets/2.png"]
    assert images.class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", json.dumps([task(ONE, "cat", "dog")]), "both 'cat' and 'dog'"),
        ("a.jsonl", '{"file_name": "1.png", "label": ["cat", "dog"]}', "labels cat, dog"),
        ("a.csv", "filename,cat,dog\n1.png,1,1", "line 2: the image has the labels cat, dog"),
        ("a.csv", "path,label,group\n1.png,x,A\n1.png,x,B", "groups 'A' and 'B'"),
        ("a.csv", "path,label,label\n1.png,x,y", "named twice"),
        ("a.csv", bytes(range(32)) * 9, "CSV UTF-8"),
        ("a.csv", "", "is empty"),
        ("a.csv", "path,label\n1.png,", "no row with a label"),
        ("a.json", '{"images": []}', "list of records"),
        ("a.json", "[{", "not valid JSON"),
        ("a.xlsx", "path,label", "not a workbook"),
    ],
)
def test_other_mistakes(name, text, message):
    with pytest.raises(LiraError, match=message):
        read(text, name)


def test_an_id_is_never_matched_to_a_namesake(tree):
    tree("train/1.png train/2.png test/1.png test/2.png test/3.png")
    text = "id,label\n1,cat\n2,dog\n3,dog"
    assert paths(read(text, "train_labels.csv")) == ["3", "train/1.png", "train/2.png"]
    assert paths(read(text, "test.csv")) == ["test/1.png", "test/2.png", "test/3.png"]
    assert paths(read("path,label\n1.png,cat\ntrain/2.png,dog")) == ["1.png", "train/2.png"]
    tree("train/1.jpg")
    with pytest.raises(LiraError, match=r"line 2: 1 could be train/1\.jpg or train/1\.png"):
        read(text)


def test_the_label_tells_namesakes_in_class_folders_apart(tree):
    tree("cat/1.png dog/1.png")
    assert paths(read("file,label\n1.png,cat\n1.png,dog")) == ["cat/1.png", "dog/1.png"]


@pytest.mark.parametrize(("on_disk", "written"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_unicode_forms_name_one_file(tree, on_disk, written):
    name = unicodedata.normalize(on_disk, "été/thé.png")
    tree(name)
    images = read(f"path,label\n{unicodedata.normalize(written, name)},tea\n{name},tea")
    assert [picture.source.is_file() for picture in images.pictures] == [True]


def test_our_guarded_cells_read_back(contents):
    images = read(csv_text([("path", "label"), ("-1.png", "=cat"), ("2.png", "'tis")]))
    assert contents(images) == {"train": [("-1.png", "=cat"), ("2.png", "'tis")]}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("path\nb.png\na.png", ["", ""]),
        ("path,notes,split\nb.png,blurred,x\na.png,,y", ["", ""]),
        ("filename,class\nb.png,dog\na.png,", ["dog", ""]),
    ],
)
def test_predicting_needs_only_paths(text, labels):
    Path("list.csv").write_text(text)
    rows = listed_images(Path("list.csv"))
    assert [(row.path.name, row.label) for row in rows] == [
        *zip(["b.png", "a.png"], labels, strict=True)
    ]
