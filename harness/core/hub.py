"""Pins a model name to exact weights, without loading them."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inkshield.core.cache import Cache
from inkshield.core.errors import ModelError
from inkshield.core.fingerprints import digest, file_digest

# By default transformers swaps layers for programs that it downloads from the hub, at no fixed commit.
SAFE_LOADING = {"use_safetensors": True, "use_kernels": False}
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
ENTAILMENT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
# The local judge's. A new commit, be it only to a README, would make it another judge to every baseline.
PINNED = {
    MINI_LM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    ENTAILMENT: "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
}
_MODEL_SUFFIXES = {".safetensors", ".json", ".jinja", ".model", ".txt"}


@dataclass(frozen=True)
class Snapshot:
    """A model at one commit of the hub, or a folder with one content."""

    path: str
    commit: str | None
    fingerprint: str

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Keeps Hugging Face's libraries from reading a pickle, and from waiting for a hub that is away.

        Their options do neither in full: an index or a dense layer may name a pickle despite
        `use_safetensors`, and an adapter is looked for despite `local_files_only`.
        """
        from unittest.mock import patch

        from huggingface_hub import constants

        offline = _hub_is_away() if self.commit else constants.HF_HUB_OFFLINE
        with patch("torch.load", _refuse_pickle), patch.object(constants, "HF_HUB_OFFLINE", offline):
            yield

    def load(self, loader: Any, **options: Any) -> Any:
        """`loader.from_pretrained` at this commit. A model's own code is never run."""
        try:
            with self.loading():
                return loader.from_pretrained(
                    self.path, revision=self.commit, trust_remote_code=False, **options
                )
        except ImportError as error:  # a quantised model, or a tokenizer in another library's format
            raise ModelError(
                f"{self.path!r} needs a package that is missing here: {' '.join(str(error).split())}"
            ) from error
        except (OSError, ValueError) as error:
            raise ModelError(
                f"Cannot load {self.path!r} with {loader.__name__}: {_first_line(error)} "
                "Check that it is a transformers model of the right kind, with safetensors weights."
            ) from error

    def load_weights(self, loader: Any, **options: Any) -> Any:
        """The network in evaluation mode, from safetensors that leave none of its weights out."""
        import transformers

        transformers.logging.disable_progress_bar()
        network, report = self.load(loader, output_loading_info=True, **SAFE_LOADING, **options)
        if report["missing_keys"]:  # transformers would fill them at random and carry on
            raise ModelError(
                f"{self.path!r} has no weights for {min(report['missing_keys'])}, which {loader.__name__} "
                "needs. Choose a complete model of that kind."
            )
        return network.eval()


def snapshot(
    name: str | Path, revision: str | None = None, cache: Cache | None = None, config: str = "config.json"
) -> Snapshot:
    """Pin a hub id or a folder. `cache` saves hashing a folder's unchanged files again."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        commit = _hub_commit(str(name), revision or PINNED.get(str(name)), config)
        return Snapshot(str(name), commit, digest(str(name), commit))
    if not (folder / config).exists():
        raise ModelError(f"The folder {folder} has no {config}. Give the folder that save_pretrained wrote.")
    files = sorted(file for file in folder.iterdir() if file.suffix in _MODEL_SUFFIXES)
    content = cache.file_digest if cache else file_digest
    return Snapshot(str(folder), None, digest([(file.name, content(file)) for file in files]))


def _refuse_pickle(file: object, *_: object, **__: object) -> None:
    raise ValueError(f"{file} is a pickle, which is never loaded.")


@functools.cache
def _hub_is_away() -> bool:
    """Unless they are told so, the libraries retry for half a minute on each optional file."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=constants.HF_HUB_ETAG_TIMEOUT, follow_redirects=False)
    except Exception:  # HF_HUB_OFFLINE, or whatever the hub's HTTP client raises
        return True
    return False


@functools.cache
def _hub_commit(name: str, revision: str | None, config: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        file = hf_hub_download(name, config, revision=revision, local_files_only=_hub_is_away())
    except (OSError, ValueError) as error:
        at = f" at revision {revision!r}" if revision else ""
        raise ModelError(
            f"Model {name!r}{at} is not a folder here and could not be fetched from the Hugging Face hub. "
            "Check the spelling and the network, and run `hf auth login` if the model is gated or private. "
            f"({_first_line(error)})"
        ) from error
    return Path(file).parent.name


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
