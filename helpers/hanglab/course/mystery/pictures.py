"""What a mystery case shows beside the usual views."""

from collections.abc import Mapping, Sequence

from hanglab.views.markup import aside, fold, join, prose, tag
from hanglab.views.summary import banner
from hanglab.views.view import View

_BLIND = "It was not told what was planted. Where it names another cause, the account above is the true one."
_NO_FINDING = "hanglab has no finding here: the ranks' calls agreed, and so did their weights."


def note_view(text: str) -> View:
    return View(tag("div", tag("p", prose(text)), cls="box busy"), text)


def with_remark(view: View, remark: str) -> View:
    return View(join(view.html, aside(remark)), f"{view.text}\n{remark}")


def notes_view(notes: Mapping[str, Sequence[str]], footnote: str) -> View:
    tiles = (
        tag(
            "div",
            tag("p", tag("b", name)),
            tag("ul", (tag("li", prose(one)) for one in items)),
            cls="box plain",
        )
        for name, items in notes.items()
    )
    text = "\n".join(f"{name}: {'; '.join(items)}" for name, items in notes.items())
    return with_remark(View(tag("div", tiles, cls="tiles"), text), footnote)


def reveal_view(right: bool, judgement: str, story: str, lab: str | None, diagnosis: View | None) -> View:
    word = "right" if right else "not quite"
    lesson = f"The lab on this is `{lab}`. " if lab else ""
    onward = f"{lesson}Now {'repair the script, and ' if lab else ''}run `case.check()`."
    html = join(
        banner("good" if right else "bad", word, prose(judgement)),
        tag("p", prose(story)),
        tag("p", prose(onward)),
        fold(tag("b", "What hanglab made of it"), aside(_BLIND), diagnosis.html)
        if diagnosis
        else aside(_NO_FINDING),
    )
    return View(
        html, "\n".join([f"{word}: {judgement}", story, onward, diagnosis.text if diagnosis else _NO_FINDING])
    )
