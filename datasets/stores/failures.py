"""Say why a request failed. A store's own message may quote credentials, so it is not passed on."""

import re

from feedbench.model.credentials import redacted

_CREDENTIALS = {
    "s3": "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a public bucket set "
    "AWS_SKIP_SIGNATURE=true.",
    "gs": "Check GOOGLE_APPLICATION_CREDENTIALS, or for a public bucket set "
    "GOOGLE_SKIP_SIGNATURE=true.",
}
NO_RANGES = "the server does not serve byte ranges, which streaming a large file needs."
_SIGNED = "If the URL is signed, it may have expired."


def cause(error: str, scheme: str, host: str, retries: int) -> str | None:
    """Return the cause and what to do, or None if the object is merely absent."""
    summary = error.partition("Debug source")[0].strip()
    code = "".join(re.findall(r"<Code>(\w{1,64})</Code>", summary)[:1])
    status = "".join(re.findall(r"status code: (\d{3})", summary)[:1])
    said = " ".join(filter(None, ("HTTP", status, code)))
    credentials = _CREDENTIALS.get(scheme, _SIGNED)
    if code == "NoSuchBucket" or (status == "404" and "list request" in summary):
        return f"there is no bucket {host!r} at this endpoint ({said})."
    if status == "404":
        return None
    if re.search(r"169\.254\.169\.254|metadata\.google|token request|credential provider", summary):
        return f"no credentials were found. {credentials}"
    if "redirect" in summary.lower() or code == "AuthorizationHeaderMalformed":
        return "the request was redirected. Set AWS_REGION to the bucket's region."
    if status in ("401", "403") or "Token" in code:
        return f"access was refused ({said}). {credentials}"
    if status in ("429", "503"):
        return f"the store is throttling, after {retries} retries ({said}). Lower in_flight."
    if status:
        return f"the store answered {said}."
    if "RangeNotSupported" in error or "NotPartial" in error:
        return NO_RANGES
    if re.search(r"timed out|TimedOut", error):
        return "the store did not answer in time."
    if re.search(r"Connect\b|ConnectError", error):
        why = "its certificate is not trusted" if "ertificate" in error else "it cannot be reached"
        return f"no connection to the store: {why}."
    if re.search(r"body error|error decoding response|IncompleteMessage|ConnectionReset", error):
        return f"the connection was cut, and again in {retries} retries."
    return redacted(summary.partition("\n")[0][:300])
