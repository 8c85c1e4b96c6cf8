"""Knows keys and credentials by their files' names, and by their content."""

import codecs
import re
from pathlib import Path

_NAMES = re.compile(
    r".*\.(env|jks|kdbx|key|keystore|keytab|ovpn|p12|pem|pfx|ppk|tfstate|tfvars)"
    r"(\.(bak|backup|dev|local|old|orig|prod|production))?"
    r"|id_(dsa|ecdsa|ed25519|rsa)([-_.].*)?(?<!\.pub)|_?netrc|kaggle\.json|kubeconfig"
    r"|(client_secret|service[-_]?account).*\.json"
    r"|((.*[-_.])?(access_?keys?|api[-_]?keys?|credentials|passwords?|secrets?)|token)"
    r"(\.(cfg|conf|csv|ini|json|toml|txt|ya?ml))?",
    re.IGNORECASE,
)
# One pattern each, since a search for a fixed start is many times faster.
_CONTENT = [
    re.compile(pattern)
    for pattern in (
        rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])",
        rb"PuTTY-User-Key-File-\d:",
        rb"AGE-SECRET-KEY-1[A-Z0-9]{58}",
        rb"A[KS]IA(?<![A-Za-z0-9]....)[A-Z0-9]{16}\b",  # AWS
        rb"(?i:secret_?access_?key)\W{1,9}(?=[A-Za-z/+]*\d)[A-Za-z0-9/+]{20,}(?![\w.(])",
        rb'"type":\s*"service_account"',  # Google
        rb"AIza[\w-]{35}\b",
        rb"AccountKey=[A-Za-z0-9/+]{86}==",  # Azure
        rb"gh[oprsu]_[A-Za-z0-9]{36}",
        rb"github_pat_\w{22}",
        rb"glpat-[\w-]{20}",
        rb"hf_(?<!\w...)[A-Za-z0-9]{34}\b",
        rb"pypi-AgE[\w-]{50}",
        rb"sk-(?<!\w...)((ant|proj)-[\w-]{32}|[A-Za-z0-9]{48})",  # Anthropic and OpenAI
        rb"sk_live_[A-Za-z0-9]{24}",  # Stripe
        rb"xox[abprs]-\d[\w-]{10}",  # Slack
        rb"WANDB_API_KEY\W{1,9}[0-9a-f]{40}",
        rb"://[\w.%-]+:(?=[^\s@]*\d)[\w.%!*+-]{6,}@(?!localhost|127\.)\w",  # In a URL
    )
]


def by_name(name: str) -> bool:
    return bool(_NAMES.fullmatch(name))


def by_content(path: Path, most_bytes: int) -> bool:
    with path.open("rb") as file:
        start = file.read(most_bytes)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        start = start.replace(b"\0", b"")
    return b"\0" not in start[:1024] and any(pattern.search(start) for pattern in _CONTENT)
