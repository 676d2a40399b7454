"""Keep tokens, keys and passwords out of whatever is shown or saved. Any process may import this.

A secret is known by its place in a URL, by the name that it is given, or by its own shape.
"""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

T = TypeVar("T")

HIDDEN = "REDACTED"
_USER = re.compile(r"""(?<=://)[^\s/"'<>\\]{1,4096}@""")
# Any part of a query may be the secret. In a target, a comma and a name start the next setting.
_QUERY = re.compile(r"""(https?://[^\s?"'<>\\]{1,4096}\?)(?:(?!,[\w-]+=)[^\s"'<>\\])+""")
# An HTTP library's error may quote a signed URL without its scheme.
_SIGNATURE = re.compile(
    r"""([?&;](?:x-(?:amz|goog)-(?:signature|credential|security-token)|signature|sig|token"""
    r"""|awsaccesskeyid|googleaccessid)=)[^\s&"'<>\\]+""",
    re.IGNORECASE,
)
# The tokens of Hugging Face, W&B, GitHub, GitLab, Slack, OpenAI, AWS and Google, and HTTP's own.
_SHAPE = re.compile(
    r"\b(?:(?:hf|gh[opsu])_[A-Za-z0-9]{30,}|(?:wandb_v1_|github_pat_|glpat-|xox[abp]-)[\w-]{20,}"
    r"|sk-[\w-]{32,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|(?<=Bearer )(?!\$)[\w.~+/=-]{8,})"
)
_MAY_NAME_ONE = re.compile(r"token|key|secret|pass|pwd|credential|auth|dsn|sas", re.IGNORECASE)
# A name, as in `NAME=`, `--flag ` or `"name": `, and in Python's repr of a list of words.
_NAME = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--?[\w.-]{1,80})(?:=|["']?[ \t]+|["'], )"""
    r"""|(?P<name>[\w.-]{1,80})(?:=|["']: ?))"""
)
_VALUE = re.compile(
    r"""(?P<quote>["'])(?P<quoted>[^"'\n\\]{1,4096})(?P=quote)"""
    r"""|["'\\]{0,9}(?P<bare>(?:(?!,\s?[\w-]{1,80}=)[^\s"'])+)"""
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ALWAYS = ("password", "passwd", "passphrase", "secret", "apikey", "accesskey", "secretkey")
_SELF_EVIDENT = {"pass", "pwd", "auth", "authorization", "credential", "credentials", "dsn", "sas"}
# Names such as pad_token or image_key are no secrets.
_OTHER_TOKENS = set(
    "pad padding eos bos eot eod unk mask cls sep start end stop special new per max min num first "
    "last class image audio video prefix suffix placeholder initializer instance blank".split()
)
_SECRET_KEYS = set(
    "api access secret private license account auth app client service session subscription "
    "encryption master wandb comet neptune clearml mlflow hf aws azure openai kaggle".split()
)
_RANDOM = re.compile(r"(?=[A-Za-z]{0,64}\d)(?=\d{0,64}[A-Za-z])[A-Za-z0-9]{10,}")
_NO_VALUE = re.compile(rf"{HIDDEN}.*|\$[{{(A-Z_].*|(?i:true|false|none|null)\W*|[01]")
_SHORTEST_SOUGHT = 8  # A shorter secret may be any word, so it is hidden only beside its name.

_remembered: set[str] = set()


def redacted(value: T, also: Iterable[str] = ()) -> T:
    """Return text, or plain data or dataclasses that hold text, without its secrets."""
    return _cleaned(value, sorted({*_remembered, *also}, key=len, reverse=True))


def remember(value: object) -> None:
    """Hide this value's secrets from now on wherever they come, as when a script prints one."""
    _remembered.update(each for each in _secrets_in(value) if len(each) >= _SHORTEST_SOUGHT)


def in_environment() -> list[str]:
    """Return the secrets among this process's variables, which a script may print too."""
    named = (value for name, value in os.environ.items() if is_secret(name, value))
    return [value for value in named if len(value) >= _SHORTEST_SOUGHT and not os.path.isdir(value)]


def is_secret(name: str, value: str) -> bool:
    """Whether that is the value of a secret, by the name of its flag, variable or setting."""
    if not value or not _MAY_NAME_ONE.search(name) or _NO_VALUE.fullmatch(value):
        return False
    before, last = ["", *(word.lower() for word in _WORDS.findall(name))][-2:]
    if last.endswith(_ALWAYS):
        return True
    if last.endswith("token"):
        return before not in _OTHER_TOKENS and value[0] not in "<["
    if last == "key":
        return before in _SECRET_KEYS or (before != "cache" and bool(_RANDOM.search(value)))
    is_file = value.startswith(("/", "~", ".")) or value.endswith(".json")
    return last in _SELF_EVIDENT and not is_file and len(value) >= _SHORTEST_SOUGHT


def _cleaned(value: Any, known: list[str]) -> Any:
    if type(value) is str:
        return _cleaned_text(value, known)
    if isinstance(value, dict):
        return {
            _cleaned(key, []): HIDDEN if _is_named(key, each) else _cleaned(each, known)
            for key, each in value.items()
        }
    if type(value) is tuple:
        return tuple(_cleaned(list(value), known))
    if isinstance(value, list) and value and not isinstance(value[0], int | float):
        return [
            HIDDEN if _follows_flag(before, each) else _cleaned(each, known)
            for before, each in pairwise([None, *value])
        ]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_cleaned(vars(value), known))
    return value


def _cleaned_text(text: str, known: list[str]) -> str:
    for secret in known:
        text = text.replace(secret, HIDDEN)
    if "://" in text or "?" in text:
        text = _QUERY.sub(rf"\1{HIDDEN}", _USER.sub(f"{HIDDEN}@", text))
        text = _SIGNATURE.sub(rf"\1{HIDDEN}", text)
    pieces, shown_from = [], 0
    for start, end in _named_values(text):
        pieces += [text[shown_from:start], HIDDEN]
        shown_from = end
    return _SHAPE.sub(HIDDEN, "".join(pieces) + text[shown_from:])


def _named_values(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each value that is named as a secret starts and ends."""
    end = 0
    for named in _NAME.finditer(text) if _MAY_NAME_ONE.search(text) else ():
        name = named["flag"] or named["name"]
        if named.start() < end or not _MAY_NAME_ONE.search(name):
            continue
        if found := _VALUE.match(text, named.end()):
            part = "quoted" if found["quoted"] else "bare"
            is_next_flag = found[part].startswith("--") and not named[0].endswith("=")
            if is_secret(name, found[part]) and not is_next_flag:
                end = found.end(part)
                yield found.start(part), end


def _secrets_in(value: object) -> Iterator[str]:
    if type(value) is str:
        yield from (value[start:end] for start, end in _named_values(value))
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from [each] if _is_named(key, each) else _secrets_in(each)
    elif isinstance(value, list) and value and not isinstance(value[0], int | float):
        for before, each in pairwise([None, *value]):
            yield from [str(each)] if _follows_flag(before, each) else _secrets_in(each)
            # An argument NAME=VALUE gives a secret whole, spaces and all, unless it follows -c.
            name, _, rest = str(each).partition("=")
            is_word = type(each) is str and " " not in name and not str(before).endswith("c")
            if is_word and is_secret(name, rest):
                yield rest
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _secrets_in(vars(value))


def _is_named(name: object, value: object) -> bool:
    return type(name) is str and type(value) is str and is_secret(name, value)


def _follows_flag(before: object, word: object) -> bool:
    is_flag = type(before) is str and re.fullmatch(r"--?[\w.-]+", before)
    return bool(is_flag) and _is_named(before, word) and not str(word).startswith("--")
