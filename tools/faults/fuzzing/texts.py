"""Spoil what people type or edit, write the files around it, and return the argument."""

import json
import re
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.result import Environment, Metrics, Result
from feedbench.model.scenario import Scenario
from tools.faults.fuzzing import samples
from tools.faults.fuzzing.mutations import spoil_bytes, spoil_text, spoil_value

_TARGETS = (
    "torch",
    "tfdata:shuffle=1024,cache=memory",
    "torch:workers=1|2, prefetch = 2|4",
    "fast:memory_limit=2GiB,step_time=0.5,seed=0x1f",
    "loader.py:build:size=224,name=\"a,b=|\",path='x',on=true",
    "pkg.module:build:data=shard-{0,1}.tar,note= a\nb",
    "~/loader.py:build",
)
_SETTINGS = (
    "size=224",
    "workers=0x2",
    'a="x"\nb=[1]',
    "a=1\nb.c={d=1}",
    "when=2024-01-02",
    "r=1e3",
)
_PATTERNS = ("a/{0..2}.jpg", "{a,b}/{00..10..2}.jpg", "**/*.jpg", "{a..c}/[0-9].{jpg,p{n,p}g}", "a")
_TABLES = {
    "a.csv": 'Title\n\nwav,start,end,text\na.wav,0,0.05,"one, two"\n$root/a.wav,0,1,three\n',
    "b.csv": "\ufeffimage;mask;label\r\na.jpg;a.png;1\r\n.\\a.jpg;a.png;2\r\n",
    "c.csv": "id,breed\na,dog\na,cat\n",
    "a.tsv": 'client\tpath\tsentence\nx\ta.wav\t"one"\n',
    "a.txt": "a|7|one\na|8|two\n",
    "b.txt": "a.wav one two\n",
}
_ROW = {"audio_filepath": "a.wav", "offset": 0.01, "duration": 0.05, "text": "one"}
_COCO = {
    "images": [
        {"id": 1, "file_name": "a.jpg", "width": 24, "height": 40},
        {"id": "2", "file_name": "a.png"},
    ],
    "annotations": [{"image_id": 1, "bbox": [1, 2, 3, 4], "category_id": 1, "iscrowd": 0}] * 2,
    "categories": [{"id": 1, "name": "cat"}],
}
_RESULT = Result(
    status="ok",
    scenario=Scenario(target="torch", module="m", function="build", settings={"a": 1}),
    environment=Environment(),
    metrics=Metrics(step_s=0.1, samples=8),
    findings=[Finding(Code.LEAK, "error", "It leaks.", {"bytes_per_sample": 1})],
)


def targets(rng: Random, folder: Path) -> str:
    (folder / "loader.py").touch()
    return spoil_text(rng, rng.choice(_TARGETS), 3900)


def settings(rng: Random, folder: Path) -> str:
    return spoil_text(rng, rng.choice(_SETTINGS))


def sizes(rng: Random, folder: Path) -> str:
    return spoil_text(rng, rng.choice(("2GiB", "1.5 gb", ".5Ti", "512M", "1048576")), 25)


def patterns(rng: Random, folder: Path) -> str:
    (folder / "a/b/c/d").mkdir(parents=True)
    (folder / "a/0.jpg").write_bytes(samples.picture())
    pattern = spoil_text(rng, rng.choice(_PATTERNS), 2000)
    # Only a range's dots and a suffix's stay, so that no expansion can climb out of the folder.
    return f"{folder}/" + re.sub(r"((?<=\w)\.\.(?=-?\w)|\.(?=\w))|\.", r"\1", pattern)


def _spoilt_json(rng: Random, value: Any) -> str:
    text = json.dumps(spoil_value(rng, value))
    return spoil_text(rng, text) if rng.random() < 0.3 else text


def _saved(rng: Random, path: Path, text: str) -> str:
    media = {
        "a.wav": samples.clip(),
        "a.jpg": samples.picture(),
        "a.png": samples.picture("PNG", "L"),
    }
    for name, content in media.items():
        path.with_name(name).write_bytes(content)
    encoding = rng.choice(("utf-16", "utf-32-be", "latin-1", *["utf-8"] * 9))
    content = text.encode(encoding, "replace")
    path.write_bytes(spoil_bytes(rng, content) if rng.random() < 0.15 else content)
    return str(path)


def tables(rng: Random, folder: Path) -> str:
    name = rng.choice(list(_TABLES))
    return _saved(rng, folder / name, spoil_text(rng, _TABLES[name]))


def json_rows(rng: Random, folder: Path) -> str:
    values = rng.choice(
        ([_ROW, _ROW], [[_ROW, _ROW]], [{"1": _ROW}], [{"image": {"path": "a.jpg"}}])
    )
    text = "\n".join(_spoilt_json(rng, value) for value in values)
    return _saved(rng, folder / rng.choice(("a.jsonl", "a.json")), text)


def coco(rng: Random, folder: Path) -> str:
    path = _saved(rng, folder / "instances.json", _spoilt_json(rng, _COCO))
    return rng.choice((path, str(folder)))


def results(rng: Random, folder: Path) -> str:
    return _saved(rng, folder / "result.json", _spoilt_json(rng, msgspec.to_builtins(_RESULT)))
