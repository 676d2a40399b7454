"""Tell which workloads a dataset fits, from what its first samples hold. Runs in the command."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from feedbench.datasets import fields
from feedbench.datasets.errors import BadFileError, DatasetError, StoreError
from feedbench.datasets.index.detect import open_source
from feedbench.datasets.source import Dataset, Source
from feedbench.model.errors import UsageError
from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.prepare import hints_of
from feedbench.system.logs import tolerate
from feedbench.system.scratch import Scratch

_SAMPLES_TRIED, _SAMPLES_FETCHED = 64, 4


class SampleFields(NamedTuple):
    """The standard `fields` that the samples have, and the `keys` that they are stored under."""

    fields: set[str]
    keys: list[str]
    has_text: bool
    has_labels: bool

    @property
    def workloads(self) -> list[str]:
        return [name for name, each in WORKLOADS.items() if self.fields >= set(each.fields)]


def contents_of(source: Source) -> SampleFields:
    held, keys, has_text, has_labels = set[str](), dict[str, None](), False, False
    for row in range(min(len(source), _SAMPLES_FETCHED if source.is_remote else _SAMPLES_TRIED)):
        with tolerate(BadFileError):
            held |= (record := Dataset(source).apply(dict, row)).keys()
            keys |= dict.fromkeys(source.keys(row))
            has_text |= isinstance(record.get("document"), str)
            has_labels |= fields.label_of(record) != fields.NO_LABEL
    return SampleFields(held, list(keys), has_text, has_labels)


def workload_for(data: str, options: Mapping[str, Any]) -> str:
    """Return the one workload that the data is for, or refuse and name the choices."""
    contents = None
    # Data that cannot be read gets its message when it is opened for the run.
    with tolerate(DatasetError, StoreError, OSError, ModuleNotFoundError), Scratch() as scratch:
        glance = hints_of(options, classes_only=True, first_files_only=True, most_bytes=1)
        contents = contents_of(open_source(data, scratch, hints=glance))
    if not contents or not contents.keys:
        return "classify"
    choices = contents.workloads
    # Any image fits classify, so choose it only if there are labels, or nothing else fits.
    if "classify" in choices and contents.has_labels:
        return "classify"
    choices = [name for name in choices if name != "classify"] or choices
    if len(choices) == 1:
        return choices[0]
    if choices:
        raise UsageError(f"--data fits {' and '.join(choices)}. Choose one with --workload.")
    raise UsageError(
        f"--data fits no workload: there is no image, audio, points or text among its keys, "
        f"which are {', '.join(contents.keys[:40])}. Name one, as with --field image=KEY or "
        "--field text=KEY."
    )
