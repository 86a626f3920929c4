"""Takes secrets out of an error's text, before it is stored, logged or shown.

The text may come from anyone, so each pattern starts at a fixed mark and never backtracks far.
"""

import re
from functools import cache

_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|signature|credentials?|session_?id|"
    r"(?:api|access|secret|private|account|signing|subscription)[_-]?key)"
)
_QUOTE = r"""\\?["']"""
_IN_QUOTES = r"""(?:(?<=")(?:[^"\\\n]|\\[^"\n]|\\"(?![,}]))++|(?<=')(?:[^'\\\n]|\\.)++)"""
_HEADER = r"(?:authorization|cookie)"

# Each is what stays, and then the secret.
_RULES = [
    # A URL's password, which may hold an @; or a token in place of its user.
    (r"://[^\s:/?#]*+:", r"[^\s/]+(?=@)"),
    (r"://", r"[^\s:/?#@]{16,}+(?=@)"),
    (r"\b(?:redis|valkey)s?://", r"[^\s:/?#@]++(?=@)"),
    # Names that mean a secret only in a query.
    (r"[?&](?:key|sig|auth|code|pass|jwt)=", r"""[^\s&#"'<>]++"""),
    (rf"(?:{_NAME}|{_HEADER})(?:{_QUOTE})? ?[:=] ?b?{_QUOTE}", _IN_QUOTES),
    (rf"{_NAME}=", r"""(?!b?\\?["'])[^\s&;"'<>]++"""),
    (rf"(?:{_HEADER}|api-key|-token): ", r"[^\r\n]++"),
    # Not the next word of a sentence, as in "Bearer token is missing".
    (r"\bbearer ", r"(?!(?-i:[A-Za-z][a-z]{0,14})(?![\w~+/=-]|\.\w))[\w.~+/=-]++"),
    (r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----", r"(?:[\w\s+/=\\:,]|-(?!-))++"),
    # Tokens whose issuers mark them: Stripe, GitHub, Slack, and any JSON Web Token.
    (r"\b(?-i:[sr]k_(?:live|test)_|whsec_|gh[opsur]_|github_pat_|xox[abprs]-)", r"[\w-]{8,}+"),
    (r"\b(?-i:eyJ)", r"[\w.-]{20,}+"),
    (r"hooks\.slack\.com/services/|api\.telegram\.org/bot", r"[\w:/-]++"),
]


def mask_secrets(text: str) -> str:
    for pattern in _patterns():
        text = pattern.sub(_masked, text)
    return text


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(f"(?i)({kept})(?:{secret})") for kept, secret in _RULES]


def _masked(found: re.Match[str]) -> str:
    return f"{found[1]}***"
