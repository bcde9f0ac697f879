"""Class names to the sentences that the text encoder reads."""

from collections.abc import Sequence

from lira_pl.errors import LiraError

DEFAULT_TEMPLATES = ("a photo of a {}.",)


def class_prompts(
    class_names: Sequence[str], templates: Sequence[str], keep_underscores: bool = False
) -> list[list[str]]:
    """One row a class, one prompt a template."""
    for template in templates:
        if "{}" not in template:
            raise LiraError(
                f"The template {template!r} has no {{}} for the class name. Quote each template, "
                'as in --template "a photo of a {}."'
            )
    spelled = [name if keep_underscores else name.replace("_", " ") for name in class_names]
    return [[template.replace("{}", name) for template in templates] for name in spelled]
