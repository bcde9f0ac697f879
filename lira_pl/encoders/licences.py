"""The licence of a model's weights, as its makers state it."""

import re
from contextlib import suppress
from pathlib import Path

from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.locations import TIMM_CONFIG, hub_file, read_config
from lira_pl.encoders.names import HUB, PRESETS, TIMM, display_name, is_folder
from lira_pl.errors import LiraError

_CARD = "README.md"
_PERMISSIVE = re.compile(r"apache-2\.0|mit|bsd(-.*)?|cc-by-\d\.\d|cc0-1\.0")
# Apple's AMLR and Meta's SEER licences allow research alone.
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|\bamlr\b|\bseer\b")


def licence_notice(checkpoint: Checkpoint) -> str | None:
    """What to tell someone who passes these weights on. The presets' licences are permissive."""
    if checkpoint.name in PRESETS:
        return None
    name, licence = display_name(checkpoint.name), _licence(checkpoint).lower()
    if not licence or licence == "unknown":
        return f"The licence of {name}'s weights is not known here. Check it before you share them."
    if _PERMISSIVE.fullmatch(licence):
        return None
    if _NON_COMMERCIAL.search(licence):
        return f"The weights of {name} are for non-commercial use only, under {licence}."
    return f"The weights of {name} are under {licence}. Read it before you use or share them."


def _licence(checkpoint: Checkpoint) -> str:
    """A model card comes before timm's config.json, which is out of date for DINOv2."""
    with suppress(LiraError, OSError):
        if is_folder(checkpoint.name):
            folder = Path(checkpoint.name)
            if (folder / _CARD).is_file() and (licence := _on_card(folder / _CARD)):
                return licence
            return _in_timm_config(folder) if checkpoint.library == "timm" else ""
        if checkpoint.library == "timm":
            import timm

            config = timm.models.get_pretrained_cfg(checkpoint.arguments["model_name"])
            return (config and config.license) or ""
        return _on_card(hub_file(_repository(checkpoint.name), _CARD))
    return ""


def _repository(name: str) -> str:
    from lira_pl.encoders.open_clip_models import repository_of

    return name.removeprefix(HUB) if name.startswith(HUB) else repository_of(name)


def _on_card(file: Path) -> str:
    """A card calls a licence of the makers' own `other`, and gives its name apart."""
    stated = dict(
        re.findall(r"(?m)^(license(?:_name)?): *(\S+)", file.read_text("utf-8", "replace"))
    )
    return stated.get("license_name", stated.get("license", "")).strip("'\"")


def _in_timm_config(folder: Path) -> str:
    stored = read_config(folder / TIMM_CONFIG, "architecture")
    settings = stored.get("pretrained_cfg", stored)
    is_preset = f"{TIMM}{stored['architecture']}.{settings.get('tag')}" in PRESETS.values()
    return "apache-2.0" if is_preset else str(settings.get("license") or "")
