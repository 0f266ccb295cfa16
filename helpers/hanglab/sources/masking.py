"""Finds the secrets on a job's command line, and masks them in its record. People share their reports."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

MASK = "***"
# A shorter secret could be any word or number, and is masked on the command line only.
SHORTEST_DISTINCT = 8

# Only the end of a name counts: --max-tokens and --tokenizer take no secret.
_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|api_?key"
    r"|(?<![a-z])(?:key(?:[_-]id)?|auth|pass|pwd|pat|sig|signature|dsn))"
)
_VALUE = r"""(?:"(?P<double>[^"]+)"|'(?P<single>[^']+)'|(?P<bare>[^\s"'&;,}]+))"""
_SCHEME = r"(?:(?:bearer|basic|token) )?"
_OPTION = re.compile(rf"-[\w.-]*{_NAME}", re.IGNORECASE)
_ASSIGNMENT = re.compile(rf"[\w.+-]*{_NAME}=(?P<bare>.+)", re.IGNORECASE | re.DOTALL)
# Within one argument, which may be a whole shell command, a URL or JSON.
_WITHIN = (
    re.compile(rf"""{_NAME}["']?(?:=|: ?){_SCHEME}{_VALUE}""", re.IGNORECASE),
    re.compile(rf"(?<!\S)-[\w.-]*{_NAME}\s+(?!--){_VALUE}", re.IGNORECASE),
    re.compile(r"://(?:[^/\s:@]*:)?(?P<bare>[^/\s]+)@"),
    re.compile(r"\blogin\s+(?P<bare>[0-9a-f]{40})\b"),
    re.compile(
        r"(?<![\w/-])(?P<bare>(?:(?:hf|gh[opsur])_(?=[A-Za-z]*[A-Z0-9])[A-Za-z0-9]{16,}|eyJ[\w-]{10,}\.[\w.-]+"
        r"|(?:github_pat_|wandb_v1_|glpat-|sk-|xox[abp]-)[\w-]{16,}|A[KS]IA[A-Z0-9]{16}))"
    ),
)


def masked(record: dict[str, Any]) -> dict[str, Any]:
    command = record.get("command", ())
    secrets = list(_secrets(command))
    if not secrets:
        return record
    words = list(command)
    for position, start, end in sorted(secrets, reverse=True):
        word = words[position]
        words[position] = word[:start] + "\0" * (end - start) + word[end:]  # spans may overlap
    values = {command[position][start:end] for position, start, end in secrets}
    record = record | {"command": [re.sub("\0+", MASK, word) for word in words]}
    if distinct := sorted(filter(_is_distinct, values), key=len, reverse=True):
        record = _without(re.compile("|".join(map(re.escape, distinct))), record)
    return record


def _secrets(command: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Each as an argument's position, and a span in that argument."""
    for position, word in enumerate(command):
        if position and _OPTION.fullmatch(command[position - 1]) and not word.startswith("--"):
            yield position, 0, len(word)
        found = [_ASSIGNMENT.fullmatch(word) if " " not in word else None]
        for match in filter(None, found + [one for pattern in _WITHIN for one in pattern.finditer(word)]):
            yield position, *match.span(match.lastgroup or 0)


def _is_distinct(value: str) -> bool:
    """`--sort-key accuracy` must not take that word out of the job's output, nor a path out of its stacks."""
    is_word = re.fullmatch(r"[a-z_]{1,15}", value) or value.startswith(("/", "./", "~"))
    return len(value) >= SHORTEST_DISTINCT and not is_word


def _without(secret: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, str):
        return secret.sub(MASK, value)
    if isinstance(value, list):
        return [_without(secret, one) for one in value]
    if isinstance(value, dict):
        return {key: _without(secret, one) for key, one in value.items()}
    return value
