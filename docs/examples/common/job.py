"""Turns a model's name, a text and recipes into job.json, which job.cpp reads."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from . import ExampleError

DEFAULT_TEXT = Path(__file__).with_name("text.txt")
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json"]


@dataclass
class Recipe:
    label: str
    file: str  # Empty for the preset that the label names.


@dataclass
class Prompt:
    tokens: list[int]
    new_tokens: int
    stop_tokens: list[int]


@dataclass
class Job:
    model: str
    calibration: list[list[int]]
    scoring: list[list[int]]
    recipes: list[Recipe]
    timing_rounds: int
    prompt: Prompt | None = None
    cache_tokens: int = 0
    search_bits: float = 0

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps({"version": 1, **asdict(self)}))


def find_model(name: str) -> Path | None:
    """The folder `name`, or the download of that name. None if the hub cannot be reached."""
    folder = Path(name)
    if not folder.is_dir():
        try:
            folder = Path(snapshot_download(name, allow_patterns=MODEL_FILES))
        except LocalEntryNotFoundError:
            return None
        except (HFValidationError, HfHubHTTPError) as error:
            raise ExampleError(
                f"{name} is neither a folder nor a model that Hugging Face serves: {error}"
            ) from error
        except OSError:
            raise
        except Exception as error:
            # A broken connection raises a type of whichever HTTP client the hub library uses.
            print(f"The download failed: {error}")
            return None
    if missing := [file for file in MODEL_FILES if not (folder / file).is_file()]:
        raise ExampleError(f"{name} has no {' and no '.join(missing)}")
    return folder.resolve()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ExampleError(f"{path} is not UTF-8: {error}") from error


def write_byte_tokenizer(model: Path) -> int:
    """Writes a tokenizer for which each byte is a token, and returns the vocabulary's size."""
    vocabulary = {byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    model.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(model / "tokenizer.json"))
    return len(vocabulary)


def load_tokenizer(model: Path) -> Tokenizer:
    path = model / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower.
        raise ExampleError(f"{path}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def tokenize(text: str, model: Path) -> list[int]:
    return list(load_tokenizer(model).encode(text, add_special_tokens=False).ids)


def windows(tokens: list[int], context: int) -> list[list[int]]:
    """Consecutive windows. A last one of a single token predicts nothing, and is dropped."""
    return [tokens[start : start + context] for start in range(0, len(tokens) - 1, context)]


def parse_recipes(names: list[str]) -> list[Recipe]:
    """A name with a suffix is a file; any other is a preset."""
    recipes: dict[str, Recipe] = {}
    for path in map(Path, names):
        is_preset = not path.suffix and str(path) == path.name
        if not is_preset and not path.is_file():
            raise ExampleError(f"there is no recipe file {path}")
        if path.stem in recipes:
            raise ExampleError(f"two recipes are called {path.stem}, and would share a state file")
        recipes[path.stem] = Recipe(path.stem, "" if is_preset else str(path.resolve()))
    return list(recipes.values())
