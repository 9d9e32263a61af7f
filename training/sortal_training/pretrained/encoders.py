"""Pretrained encoders, from the Hugging Face hub or a folder. Only data is read, and no code of theirs is run."""

import hashlib
import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

from sortal_model.errors import SortalError
from sortal_model.networks.transformer import CONFIG_FILE, OPTIONS, auto_model, config_in
from sortal_model.text.word_pieces import PieceTokenizer
from sortal_training.fit.options import DEFAULT_ENCODER, PINNED_REVISIONS

WEIGHTS_FILE = "model.safetensors"


def names_an_encoder(source: str) -> bool:
    path = Path(source).expanduser()
    return path.is_dir() or (
        bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and path.suffix not in (".txt", ".vec", ".gz")
    )


def find_encoder_file(source: str, filename: str) -> Path | None:
    """Return None only if the model is known to have no such file. A failed download is an error."""
    directory = Path(source).expanduser()
    if directory.is_dir():
        return directory / filename if (directory / filename).is_file() else None
    revision = PINNED_REVISIONS.get(source)
    # The hub is not asked about what the cache knows, so training works offline and stays repeatable.
    if cached_path := try_to_load_from_cache(source, filename, revision=revision):
        return Path(cached_path) if isinstance(cached_path, str) else None  # the cache also records a 404
    try:
        return Path(hf_hub_download(source, filename, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:
        # A mirror's 404 may lack the hub's error code, and the client then wraps it like a connection error.
        cause = error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise SortalError(
            f"cannot download {filename} of {source} from the Hugging Face hub ({type(error).__name__}); "
            "name a folder that holds it, or use --recipe linear"
        ) from error


def encoder_file(source: str, filename: str) -> Path:
    if path := find_encoder_file(source, filename):
        return path
    raise SortalError(f"{source} has no {filename}")


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def compute_model_digest(source: str) -> str:
    """Hash the transformer's weights and architecture."""
    return "".join(digest_of_file(encoder_file(source, filename)) for filename in (WEIGHTS_FILE, CONFIG_FILE))


def encoder_tokenizer(source: str) -> PieceTokenizer:
    return PieceTokenizer(encoder_file(source, "tokenizer.json").read_text(encoding="utf-8"))


def can_be_run(source: str) -> bool:
    """Whether it is an encoder in BERT's manner, of a kind that transformers has built in."""
    folder = Path(source).expanduser()
    if folder.is_dir() and not (folder / CONFIG_FILE).is_file():
        return False
    path = encoder_file(source, CONFIG_FILE)
    try:
        config_in(path)
    except SortalError:
        return False
    return True


def check_encoder(source: str) -> None:
    """Raise SortalError unless `source` has the weights of a transformer that we can run."""
    if not names_an_encoder(source):
        raise SortalError(f"--encoder {source} is not a folder or a name like {DEFAULT_ENCODER}")
    encoder_file(source, WEIGHTS_FILE)
    if not can_be_run(source):
        raise SortalError(f"{source} is no encoder in BERT's manner that transformers has built in")


def pretrained_encoder(source: str) -> Any:
    check_encoder(source)
    directory, config = (
        encoder_file(source, WEIGHTS_FILE).parent,
        config_in(encoder_file(source, CONFIG_FILE)),
    )
    return auto_model().from_pretrained(directory, config=config, use_safetensors=True, **OPTIONS)
