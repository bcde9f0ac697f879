"""Manifests, as spreadsheets, competitions and labelling tools write them."""

import json
import unicodedata
from pathlib import Path

import openpyxl
import pytest

from lira_pl.errors import LiraError
from lira_pl.sources.listing import items_in
from lira_pl.storage.spreadsheets import csv_text
from tests import helpers

PETS = {"train": [("1.png", "cat"), ("2.png", "dog")]}


def read(text, name="list.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return helpers.read(name, **options)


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
    images = helpers.read(Path("list.csv"))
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
        (b"path,label\na.png,x\nb.png,#N/A\n", "line 3: the label is #N/A"),
        (b"path,label\na.png,x,y\n", "line 2: more cells"),
        (b"path,label\na.png,x\na.png,y\n", "both 'x' and 'y'"),
        (b"path,label,split\na.png,x,later\n", "'later'"),
        (b"path,label\nC:\\photos\\a.png,x\n", "Windows drive"),
    ],
)
def test_manifest_mistakes(content, message):
    Path("list.csv").write_bytes(content)
    with pytest.raises(LiraError, match=message):
        helpers.read(Path("list.csv"))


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
        ("path,patient\n1.png,P1\n2.png,P2", '--label-column "patient"'),
        ("path,blurry,night\n1.png,1,0\n2.png,0,0", '--label-column "blurry"'),
        ("image,labels\n1.png,cat\n2.png,dog\n3.png,cat dog", '--label-column "labels"'),
        ("path,camera_type\n1.png,A\n2.png,B", '--label-column "camera_type"'),
        ("lesion,image,dx,age\nA,1.png,cat,5", '--label-column "dx"'),
        ("image,labels\n1.png,red fox\n2.png,red fox|Grey wolf", '--label-column "labels"'),
        ("image,tags\n1.png,clear water\n2.png,haze water", '--label-column "tags"'),
        ("path,label,set\n1.png,cat,0", "--split-column"),
        ("path,label,run1,run2\n1.png,cat,train,train", "--split-column"),
    ],
)
def test_unclear_columns_name_the_flag(text, flag):
    with pytest.raises(LiraError, match=f"with {flag}"):
        read(text)


def test_flags_name_the_columns(contents):
    text = "Fotos\nDatei;label;Tier;Teil;Patient\n1.png;x;cat;train;A\n2.png;y;dog;train;\n"
    images = read(
        text, path_column="datei", label_column="Tier", split_column="Teil", group_column="Patient"
    )
    assert contents(images) == PETS
    assert images.group_names.tolist() == ["A", ""]
    with pytest.raises(LiraError, match="no column called 'Video'"):
        read(text, path_column="Datei", group_column="Video")


@pytest.mark.parametrize("repeats", [1, 300])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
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


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "thé"), ("cp1250", "kočka"), ("cp1254", "kuş"), ("gbk", "狗")]
)
def test_a_code_page_is_read_only_when_it_is_named(encoding, name):
    text = f"path,label\n1.png,{name}"
    with pytest.raises(LiraError, match="--encoding"):
        read(text.encode(encoding))
    for saved in (encoding, "utf-8-sig", "utf-16"):  # A byte-order mark is never overruled.
        assert read(text.encode(saved), encoding=encoding).class_names == [name]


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
    assert contents(helpers.read(Path("list.xlsx"))) == {
        "train": [("1.png", "7"), ("2.png", "007"), ("3.png", "007")]
    }
    book.copy_worksheet(sheet)
    book.save("list.xlsx")
    with pytest.raises(LiraError, match="several sheets"):
        helpers.read(Path("list.xlsx"))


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
        ("a.csv", "path,label\n1.png,\"['cat', 'dog']\"", "labels cat, dog"),
        ("a.json", '[{"image": "1.png", "label": [{"x": 5}]}]', "such as a box"),
        ("a.json", '[{"image": "1.png", "label": {"choices": 3}}]', "such as a box"),
        ("a.csv", "1.png,cat\n2.png,dog", "no header"),
        ("a.csv", "filename,cat,dog\n1.png,1,1", "line 2: the image has the labels cat, dog"),
        ("a.csv", "path,label,group\n1.png,x,A\n1.png,x,B", "groups 'A' and 'B'"),
        ("a.csv", "path,label,label\n1.png,x,y", "named twice"),
        ("a.csv", bytes(range(256)), "CSV UTF-8"),
        ("a.csv", "path,label\n1.dcm,cat\n2.dcm,dog", "DICOM"),
        ("a.xml", "<annotations/>", "CVAT"),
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
    rows = items_in([Path("list.csv")])
    assert [(row.path.name, row.label) for row in rows] == [
        *zip(["b.png", "a.png"], labels, strict=True)
    ]


def test_names_that_share_a_word_are_not_tags(caplog):
    text = "image,labels\n1.png,apple\n2.png,apple pie"
    assert read(text).class_names == ["apple", "apple pie"]
    assert len(read("image,label\n1.png,mammal;cat\n2.png,mammal;dog").class_names) == 2
    assert not caplog.text
    assert len(read(text + "\n3.png,pie", label_column="labels").class_names) == 3


def test_a_competitions_sample_submission_names_the_label():
    Path("sample_submission.csv").write_text("id,has_cactus\n3.png,0.5")
    assert read("id,site,has_cactus\n1.png,a,0\n2.png,a,1").class_names == ["0", "1"]


def test_labels_that_say_there_is_none(caplog):
    items = read("path,label\n1.png,cat\n2.png,no_label\n3.png,N/A")
    assert items.class_names == ["N/A", "cat"]
    assert "having no label: 1" in caplog.text
    assert "'N/A' is read as a class" in caplog.text


def test_inspect_counts_the_files_that_are_not_there(lira, tree):
    tree("1.png")
    items = read(f"path,label\n1.png,cat\n2\0.png,dog\n{'x' * 400}.zip/3.png,dog")
    assert [bool(one.digest_if_readable()) for one in items.pictures] == [True, False, False]
    assert "2 of the images are not there" in lira("inspect list.csv")


@pytest.mark.parametrize("folder", ["masks", "labels", "ground_truth"])
def test_a_mask_is_never_taken_for_its_image(tree, caplog, folder):
    tree(f"{folder}/1.png {folder}/2.png")
    text = "path,label\n1.png,cat\n2.png,dog"
    assert paths(read(text)) == ["1.png", "2.png"]
    assert f"as {folder}/1.png does" in caplog.text
    tree("images/1.png images/2.png small/1.png")
    assert paths(read(text, exclude=["small"])) == ["images/1.png", "images/2.png"]


def test_other_columns_stay_with_their_rows(tree):
    tree("b/cat/1.png a/dog/2.png a/dog/3.png")
    text = ",path,notes\n0,b/cat/1.png,dark\n1,a/dog/3.png,x\n2,a/dog/2.png,"
    items = read(text, layout="{site}/{label}", exclude=["3.png"])
    assert (items.paths, items.labels.tolist()) == (["a/dog/2.png", "b/cat/1.png"], [1, 0])
    assert items.columns == {"site": ["a", "b"], "notes": ["", "dark"]}


def test_coco(tree, contents):
    tree("d/images/default/1.png d/images/default/2.png d/images/default/3.png d/annotations/")
    content = {
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "images": [{"id": n, "file_name": f"{n}.png"} for n in (1, 2, 3)],
        "annotations": [{"image_id": n, "category_id": n} for n in (1, 2, 2)],
    }
    assert contents(read(json.dumps(content), "d/annotations/labels.json")) == PETS
    content["annotations"].append({"image_id": 1, "category_id": 2})
    with pytest.raises(LiraError, match="record 1: the image has the labels cat, dog"):
        read(json.dumps(content), "d/annotations/labels.json")
