"""When `profile` says that FastLoader could replace a pipeline."""

import pytest

from feedbench.commands.profile.replaceable import findings
from feedbench.model.result import Stage
from tests.support import stores


def stages(*names, own=()):
    places = [(name, "torchvision/a.py:1") for name in names] + [
        (name, "train.py:1") for name in own
    ]
    return [Stage(name, where, "worker", 1.0, 0.0, 1 / len(places)) for name, where in places]


@pytest.mark.parametrize(
    ("pipeline", "words"),
    [
        (stages("ImageFolder", "RandomResizedCrop", "ToTensor"), "FastLoader(FOLDER) could"),
        (stages("ImageFolder", "Resize", "CenterCrop"), "train=False"),
        (
            stages("ImageFolder", "RandomResizedCrop", "ColorJitter", own=["Blur"]),
            "no ColorJitter, Blur",
        ),
        (stages("RandomResizedCrop", own=["ImageFolder"]), None),
        (stages("ImageFolder", "RandomCrop", "ToTensor"), None),
        (stages("ImageFolder", "RandomResizedCrop", own=[*"abcdefg"]), None),
    ],
)
def test_it_is_said_only_of_stages_that_fast_loader_has(pipeline, words):
    messages = [each.message for each in findings(pipeline)]
    assert [words in each for each in messages] == [True] * bool(words)


@pytest.mark.slow
def test_torchvisions_own_pipeline_is_recognised(command, tmp_path):
    stores.write_files(tmp_path, {f"a/{index}.jpg": stores.jpeg(0) for index in range(128)})
    done = command(
        "profile", "image_folder.py:build", "--data", tmp_path, "--epochs=2", "--step-time=0.001"
    )
    evidence = done.finding("replaceable")["evidence"]
    assert {"ImageFolder", "RandomResizedCrop"} <= {*evidence["replaces"]}
    assert evidence["others"] == ["RandomInvert"]
