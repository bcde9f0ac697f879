"""Self-contained HTML pages. Every name is escaped."""

import base64
from pathlib import Path
from typing import Any


def render(page: str, **content: Any) -> str:
    import jinja2  # Only a run that writes a page waits for it.

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda image: base64.b64encode(image).decode()
    return environment.get_template(f"{page}.html.jinja").render(content)
