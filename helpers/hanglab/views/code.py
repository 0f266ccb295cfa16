"""Python source, whole, in excerpts and as a diff."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher, unified_diff
from functools import lru_cache

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Number, Operator, String

from hanglab.views.markup import Content, Html, aside, join, tag
from hanglab.views.text import clean, shorten
from hanglab.views.view import View

_TOKEN_CLASSES = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
)
_LONGEST_LINE = 400
_DIFF_CONTEXT = 3


def _lines(text: str) -> list[str]:
    # Split before cleaning, which could change the line numbers.
    lines = text.removesuffix("\n").split("\n")
    return [shorten(clean(line.replace("\r", "")), _LONGEST_LINE) for line in lines]


@lru_cache(maxsize=8)
def _highlighted(text: str) -> list[Html]:
    lines: list[list[str]] = [[]]
    for _, token, value in PythonLexer().get_tokens_unprocessed("\n".join(_lines(text)) + "\n"):
        cls = next((name for kind, name in _TOKEN_CLASSES if token in kind), None)
        for index, part in enumerate(value.split("\n")):
            if index:
                lines.append([])
            lines[-1].append(tag("span", part, cls=cls) if cls and part else part)
    return [join(parts) for parts in lines[:-1]]


def line_html(text: str, number: int) -> Html:
    code = _highlighted(text) if text else []
    return code[number - 1] if 0 < number <= len(code) else Html()


def _line(margin: str, code: Content, tone: str = "") -> Html:
    return join(tag("span", tag("span", f"{margin} ", cls="margin"), code, cls=f"line {tone}".strip()), "\n")


def _listing(title: Content, lines: Iterable[Html]) -> Html:
    return tag("div", tag("div", title), tag("pre", lines), cls="listing")


def excerpt_html(title: Content, text: str, marks: Mapping[int, str], context: int) -> Html:
    """The lines around those in `marks`, each of which gets its remark. Only the title without them."""
    code = _highlighted(text) if text else []
    marked = [line for line in marks if 0 < line <= len(code)]
    if not marked:
        return tag("p", title)
    near = {n for line in marked for n in range(max(line - context, 1), min(line + context, len(code)) + 1)}
    near |= {n + 1 for n in near if n + 2 in near}  # A gap for one line would be no shorter than the line.
    at_an_edge = {n for n in near if n - 1 not in near or n + 1 not in near}
    shown = sorted(n for n in near if n in marks or n not in at_an_edge or code[n - 1].strip())
    lines = []
    for previous, number in zip([shown[0] - 1, *shown], shown, strict=False):
        if number > previous + 1:
            lines.append(_line("    ⋮", None))
        if number in marks:
            remark = ["  ", tag("b", f"◄ {marks[number]}", cls="toned")] if marks[number] else None
            lines.append(_line(f"► {number:>3} ", [code[number - 1], remark], "warn"))
        else:
            lines.append(_line(f"  {number:>3} ", code[number - 1]))
    return _listing(title, lines)


def source_view(name: str, text: str) -> View:
    html = _listing(tag("b", name), (_line(f"{n:>3} ", code) for n, code in enumerate(_highlighted(text), 1)))
    numbered = (f"{number:>3}  {line}".rstrip() for number, line in enumerate(_lines(text), 1))
    return View(html, "\n".join([name, *numbered]))


def diff_view(old_name: str, old: str, new_name: str, new: str) -> View:
    if _lines(old) == _lines(new):
        same = f"{old_name} and {new_name} are the same."
        return View(aside(same), same)
    title = join(
        tag("b", f"- {old_name}", cls="toned bad"), " → ", tag("b", f"+ {new_name}", cls="toned good")
    )
    text = unified_diff(_lines(old), _lines(new), old_name, new_name, n=_DIFF_CONTEXT, lineterm="")
    return View(_listing(title, _diff_lines(old, new)), "\n".join(text))


def _diff_lines(old: str, new: str) -> Iterator[Html]:
    before, after = _highlighted(old), _highlighted(new)
    hunks = SequenceMatcher(None, _lines(old), _lines(new)).get_grouped_opcodes(_DIFF_CONTEXT)
    for number, hunk in enumerate(hunks):
        if number:
            yield _line("  ⋮   ⋮", None)
        for change, old_start, old_end, new_start, new_end in hunk:
            olds, news = range(old_start, old_end), range(new_start, new_end)
            if change == "equal":
                for was, now in zip(olds, news, strict=True):
                    yield _line(f"{was + 1:>3} {now + 1:>3}  ", after[now])
            else:
                yield from (_line(f"{was + 1:>3}     -", before[was], "bad") for was in olds)
                yield from (_line(f"    {now + 1:>3} +", after[now], "good") for now in news)
