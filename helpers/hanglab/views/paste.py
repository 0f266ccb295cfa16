"""A box to paste logs into, and a button to upload them."""

from collections.abc import Callable

import ipywidgets

from hanglab.model.errors import HanglabError
from hanglab.model.report import Report
from hanglab.views.control import Control, errors_shown_in, panel, show
from hanglab.views.full_report import report_view
from hanglab.views.markup import aside, prose
from hanglab.views.view import View

# JupyterLab's server closes the connection, without a word, on a message of more than 10 MiB.
UPLOAD_NOTE = (
    "Uploads are limited to 10 MB. For more, use `hanglab.explain(path)`. Nothing leaves this server."
)


def paste_widget(explain: Callable[[list[tuple[str, bytes]]], Report]) -> Control:
    """`explain` is given the name and content of each log: the uploads, then what was pasted."""

    def build() -> list[ipywidgets.Widget]:
        text = ipywidgets.Textarea(
            placeholder="Paste the logs of all hosts here, in any order.", rows=10, layout={"width": "auto"}
        )
        run = ipywidgets.Button(description="Explain", button_style="primary")
        upload = ipywidgets.FileUpload(multiple=True)
        clear = ipywidgets.Button(description="Clear")
        result = panel(aside(prose(UPLOAD_NOTE)))

        def update(_: object) -> None:
            logs = [(file["name"], bytes(file["content"])) for file in upload.value]
            if text.value.strip():
                logs.append(("pasted", text.value.encode(errors="replace")))
            with errors_shown_in(result):
                if not logs:
                    raise HanglabError("There is nothing to explain yet. Paste a log, or upload one.")
                show(result, report_view(explain(logs)).html)

        def reset(_: object) -> None:
            text.value, upload.value = "", ()
            show(result, aside(prose(UPLOAD_NOTE)))

        run.on_click(update)
        upload.observe(update, names="value")
        clear.on_click(reset)
        return [text, ipywidgets.HBox([run, upload, clear]), result]

    static = "To diagnose a log, run `hanglab.explain(path)` or `hanglab.explain(text=...)` in a cell."
    return Control(build, View(aside(prose(static)), static))
