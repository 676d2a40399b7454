"""Keep the credentials of a URL out of whatever is shown or saved. Any process may import this."""

import dataclasses
import re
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


def redacted(value: T) -> T:
    """Return text, or plain data or dataclasses that hold text, without the secrets of its URLs."""
    clean: Any = value
    if type(clean) is str and ("://" in clean or "?" in clean):
        clean = _QUERY.sub(rf"\1{HIDDEN}", _USER.sub(f"{HIDDEN}@", clean))
        clean = _SIGNATURE.sub(rf"\1{HIDDEN}", clean)
    elif isinstance(value, dict):
        clean = {redacted(key): redacted(each) for key, each in value.items()}
    elif isinstance(value, list):
        clean = [*map(redacted, value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        clean = dataclasses.replace(value, **redacted(vars(value)))
    return clean
