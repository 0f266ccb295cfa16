"""How JupyterLab reads and saves notebooks under `hanglab start`."""

import logging
from pathlib import Path
from typing import Any

from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager

from hanglab.course.jupyter import INDEX
from hanglab.course.learner.states import course_entries
from hanglab.course.widgets.course_map import course_view
from hanglab.model.errors import HanglabError

WIDGET = "application/vnd.jupyter.widget-view+json"
MAP_CALL = "hanglab.course_map()"


class NotebookFiles(AsyncLargeFileManager):
    async def get(self, path: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        model: dict[str, Any] = await super().get(path, *args, **kwargs)  # type: ignore[no-untyped-call]
        forget_widgets(model)
        if path.strip("/") == INDEX:
            self._draw_map(model)
        return model

    async def save(self, model: dict[str, Any], path: str = "") -> dict[str, Any]:
        forget_widgets(model)
        saved: dict[str, Any] = await super().save(model, path)  # type: ignore[no-untyped-call]
        return saved

    def _draw_map(self, model: dict[str, Any]) -> None:
        """So that the first page shows today's progress before any cell has run."""
        for cell in _code_cells(model):
            if "".join(cell["source"]).strip().endswith(MAP_CALL):
                try:
                    view = course_view(course_entries(Path(self.root_dir)), recorded=True)
                except HanglabError as error:
                    logging.getLogger(__name__).warning("The course map is left to its cell: %s", error)
                    return
                data = {"text/html": str(view._repr_html_()), "text/plain": view.text}
                cell["outputs"] = [{"output_type": "display_data", "data": data, "metadata": {}}]
                cell["metadata"]["trusted"] = True


def forget_widgets(model: dict[str, Any]) -> None:
    """A widget dies with its kernel, and its output would read "model not found". Its HTML twin is left."""
    for cell in _code_cells(model):
        for output in cell.get("outputs", ()):
            if "hanglab" in "".join(output.get("data", {}).get("text/html", "")):
                output["data"].pop(WIDGET, None)


def _code_cells(model: dict[str, Any]) -> list[dict[str, Any]]:
    content = model.get("content") if model.get("type") == "notebook" else None
    return [cell for cell in (content or {}).get("cells", ()) if cell.get("cell_type") == "code"]
