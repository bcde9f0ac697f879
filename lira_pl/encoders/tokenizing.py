"""Prompts to tokens, and which languages a text tower reads."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.locations import hub_file
from lira_pl.encoders.names import HUB, is_folder
from lira_pl.errors import LiraError

VOCABULARY, _SETTINGS = "tokenizer.json", "tokenizer_config.json"

Tokenizer = Callable[..., Tensor]  # Called as open_clip's are: texts, and a `context_length`.

# Tokenizers of the towers that learned from English alone. CLIP's own has no name.
_ENGLISH_TOKENIZERS = re.compile(r"|timm/.*SigLIP(-\d+)?|(.*/)?(bert-base-uncased|roberta-base)")
_DEFAULT_CONTEXT = 77  # open_clip's, where a configuration does not say.


def is_readable(text: str, checkpoint: Checkpoint) -> bool:
    """An English-only tower makes nothing of a text that is mostly in a non-Latin script."""
    config = checkpoint.text_config
    if config is None or not _ENGLISH_TOKENIZERS.fullmatch(config.get("hf_tokenizer_name") or ""):
        return True
    letters = [letter for letter in unicodedata.normalize("NFKC", text) if letter.isalpha()]
    latin = sum("LATIN" in unicodedata.name(letter, "") for letter in letters)
    return not letters or 2 * latin > len(letters)


def local_vocabulary(checkpoint: Checkpoint) -> Path | None:
    """The vocabulary that a backbone folder must hold, unless open_clip comes with it."""
    if not is_folder(checkpoint.name) or not _is_in_one_file(checkpoint):
        return None
    folder = Path(checkpoint.name)
    if missing := [name for name in (VOCABULARY, _SETTINGS) if not (folder / name).is_file()]:
        source = (checkpoint.text_config or {})["hf_tokenizer_name"]
        raise LiraError(
            f"The backbone folder {folder} lacks its tokenizer's vocabulary, so it cannot read "
            f"class names. Copy {' and '.join(missing)} into it from {source}."
        )
    return folder / VOCABULARY


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    import open_clip

    config = checkpoint.text_config or {}
    if _is_in_one_file(checkpoint):
        if vocabulary := local_vocabulary(checkpoint):
            return _FileTokenizer(vocabulary, vocabulary.with_name(_SETTINGS), config)
        files = (hub_file(config["hf_tokenizer_name"], name) for name in (VOCABULARY, _SETTINGS))
        return _FileTokenizer(next(files), next(files), config)
    # A repository may name another that holds its tokenizer. A folder must hold its own.
    is_hub = checkpoint.name.startswith(HUB)
    try:
        return open_clip.get_tokenizer(
            checkpoint.name if is_hub else checkpoint.arguments["model_name"]
        )
    except ImportError as error:
        raise LiraError(f"{checkpoint.name} needs `pip install transformers`.") from error


def tokenize(tokenizer: Tokenizer, prompts: Sequence[str]) -> Tensor:
    """The tokenizer would cut a long prompt without a word, so it is refused here."""
    texts = [*prompts, ""]
    tokens = tokenizer(texts)
    # Given room for one more token, a prompt that fits gains only padding, as the empty one does.
    gained = tokenizer(texts, context_length=tokens.shape[1] + 1).sum(1) - tokens.sum(1)
    if cut := (gained != gained[-1]).nonzero()[:, 0].tolist():
        raise LiraError(
            f"This prompt is longer than the {tokens.shape[1]} tokens that the backbone reads. "
            f"Shorten the class name, the template or the query: {prompts[cut[0]]!r}"
        )
    return tokens[:-1]


def _is_in_one_file(checkpoint: Checkpoint) -> bool:
    """Whether tokenizer.json says it all, so that `transformers` is not needed."""
    config = checkpoint.text_config or {}
    is_special = config.get("hf_model_name") or config.get("tokenizer_mode")
    options = set(config.get("tokenizer_kwargs") or ())
    return bool(config.get("hf_tokenizer_name")) and not is_special and options <= {"clean"}


class _FileTokenizer:
    """Cleans and pads as open_clip's `HFTokenizer` does."""

    def __init__(self, vocabulary: Path, settings: Path, config: dict[str, Any]):
        import tokenizers
        from open_clip.tokenizer import get_clean_fn

        self.clean = get_clean_fn((config.get("tokenizer_kwargs") or {}).get("clean", "whitespace"))
        self.context_length = config.get("context_length", _DEFAULT_CONTEXT)
        try:
            editable = tokenizers.Tokenizer.from_file(vocabulary)
            editable.padding = editable.truncation = None
            self.tokenizer = editable.compile()
            padding = json.loads(settings.read_bytes())["pad_token"]
            token = padding["content"] if isinstance(padding, dict) else padding
            if (number := self.tokenizer.token_to_id(token)) is None:
                raise ValueError(f"the padding token {token} is not in the vocabulary")
            self.padding = number
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LiraError(
                f"Could not read the tokenizer in {vocabulary.parent} ({error}). "
                f"Get {VOCABULARY} and {_SETTINGS} again."
            ) from error

    def __call__(self, texts: Sequence[str], context_length: int | None = None) -> Tensor:
        length = context_length or self.context_length
        rows = [list(self.tokenizer.encode(self.clean(text)).ids) for text in texts]
        return torch.tensor([(row + [self.padding] * length)[:length] for row in rows])
