"""Show an Inspection in a terminal."""

from rich.console import Console

from feedbench.commands.inspect.entry import Inspection
from feedbench.datasets.index.findings import listed
from feedbench.model.units import counted, duration, size
from feedbench.report import terminal

_SHOWN = 20
_NO_WORKLOAD = (
    "none: no image, audio, points or text among its keys. "
    "Name one, as with --field image=KEY or --field text=KEY"
)


def show(found: Inspection, out: Console) -> None:
    parts = [counted(found.samples, "sample")]
    if found.frames:
        parts = [
            counted(len(found.frames), "video"),
            counted(sum(found.frames.values()), "frame"),
            counted(found.samples, "clip"),
        ]
    parts += [counted(found.tokens, "token")] if found.tokens else []
    parts += [counted(found.classes, "class")] if found.classes else []
    if found.boxes is not None:
        parts.append(f"{found.boxes:,} {'box' if found.boxes == 1 else 'boxes'}")
    parts += [f"{duration(found.audio_s)} of audio"] if found.audio_s else []
    parts += [f"{len(found.bad_files):,} bad"] if found.bad_files else []
    if found.missing_shards:
        parts.append(f"{counted(len(found.missing_shards), 'shard')} missing")
    out.print(terminal.plain(f"{found.format}: {', '.join(parts)}.", "bold"), soft_wrap=True)
    rows = [
        ("split", found.split or ""),
        ("holds", _some(found.keys)),
        ("classes", _some(found.class_names or [])),
        ("frames", _some([f"{name} {count:,}" for name, count in (found.frames or {}).items()])),
        ("tokenizer", found.tokenizer or ""),
        ("workloads", ", ".join(found.workloads) or _NO_WORKLOAD),
        ("stored" if "://" in found.path else "on disk", size(found.stored_bytes)),
        ("decoded", _decoded(found)),
    ]
    terminal.show_rows([row for row in rows if row[1]], out)
    if found.bad_files:
        names = listed(found.bad_files, _SHOWN)
        out.print(terminal.plain(f"\nCannot be read:{names}"), soft_wrap=True)
    terminal.show_findings(found.findings, out)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")


def _decoded(found: Inspection) -> str:
    decoded, memory = found.decoded_bytes, found.memory_limit_bytes
    if not decoded or not memory:
        return ""
    fits = "fits" if decoded < memory else "does not fit"
    share = f"{decoded / memory:.1%} of this host's {size(memory)}"
    return f"{size(decoded)}, {share}: one decoded copy {fits} in memory"
