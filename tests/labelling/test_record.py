import shutil
from pathlib import Path

from lira_pl.labelling.journal.file import Journal
from lira_pl.labelling.journal.record import Answer, WorkRecord
from tests.helpers import REPOSITORY

# A journal as users have it on disk. Later releases must go on reading it.
VERSION_1 = """\
{"kind":"lira-pl labelling","format_version":1}
{"event":"settings","target_accuracy":0.9,"backbone":"RN50","precision":"auto"}
{"event":"answers","origin":"brought","new_classes":["cat","dog"],"answers":[{"image":"a","path":"/a.png","answer":0,"label":"cat"}]}
{"event":"offers","offers":{"b":[0,1.5,1],"c":[1,-0.25,1]},"labels":1,"estimate":[0.6,0.5,0.7]}
{"event":"answers","origin":"offered","new_classes":["pup"],"answers":[{"image":"b","path":"b.png","answer":2,"label":"pup"},{"image":"c","path":"c.png","answer":-1,"label":-1}]}
{"event":"merge","number":2,"into":1}
{"event":"rename","number":1,"name":"hound"}
{"event":"answers","origin":"chose","new_classes":[],"answers":[{"image":"a","path":"a.png","answer":-2,"label":-2}]}
{"event":"undo"}
{"event":"audit","seed":7,"certainty":0.95,"pile":"0123","guesses":[null,null,null,1]}
{"event":"end_audit"}
{"event":"answers","origin":"brought","new_classes":["fxo"],"answers":[]}
{"event":"drop","numbers":[3]}
{"event":"tables","digests":{"labels.csv":"4567"}}
{"event":"sorting","folder":"../sorted","copy":false}
"""


def test_a_version_1_journal_gives_its_answers():
    Path("journal.jsonl").write_text(VERSION_1)
    Journal(Path()).replay((record := WorkRecord()).apply)
    assert [record.name(record.answer(image)) for image in "abc"] == [
        "cat",
        "hound",
        Answer.NONE_OF_THESE,
    ]
    assert (record.classes, record.tables) == ({0: "cat", 1: "hound"}, {"labels.csv": "4567"})
    assert record.trials == {"b": (0, 1.5, 1, 0), "c": (1, -0.25, 1, 0)}
    assert (record.audit, record.audits, record.settings["target_accuracy"]) == (None, 1, 0.9)


def test_a_version_2_journal_gives_its_start_its_pile_and_its_hits():
    shutil.copy(REPOSITORY / "tests/stored/v3/labelling/journal.jsonl", ".")
    Journal(Path()).replay((record := WorkRecord()).apply)
    assert [*record.classes.values()] == [*record.start["classes"], "grey"]
    assert (record.settings["sample_size"], record.settings["by"]) == (200, "site")
    assert (len(record.pile), record.period.files) == (312, None)
    assert (len(record.replies), len(record.trials), len(record.hits)) == (10, 7, 3)
    assert set(filter(record.is_unchecked, record.replies)) == record.hits
    assert record.trials["e9e5578001468ea15fcff786c3590d55"] == (2, 3.96, 9, 2)
