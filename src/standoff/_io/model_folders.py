"""A local folder of a Hugging Face model, with safetensors weights and no code of its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from standoff._core.errors import StandoffError, listing
from standoff._core.extras import extra
from standoff._families.hugging_face.models import classifier_of
from standoff._io.reading import FilePath, read_bytes, reading

_TASKS = {
    "ForSequenceClassification": "text-classification",
    "ForImageClassification": "image-classification",
}
_SAFELY = {"trust_remote_code": False, "local_files_only": True}
# These name code to import or to download, or weights that lie elsewhere.
_REFUSED_KEYS = {
    *("auto_map", "custom_pipelines", "base_model_name_or_path", "quantization_config"),
    *("transformers_weights", "trust_remote_code", "tokenizer_name_or_path"),
}
_VOCABULARIES = ("tokenizer.json", "vocab.json")
_WAY_OUT = "If you trust it, load it in Python and call standoff.measure there."


def load_folder(path: FilePath) -> Any:
    """Return the pipeline of a classifier that `save_pretrained` wrote."""
    with _opening(path) as library:
        folder = Path(path)
        if (folder / "modules.json").exists():
            raise StandoffError(
                "It is a sentence encoder, which gives no label. Give its classifier as MODEL, "
                "and this folder as --encoder."
            )
        kinds = json.loads(read_bytes(folder / "config.json")).get("architectures") or []
        ending = next((end for end in _TASKS if any(end in kind for kind in kinds)), None)
        if ending is None:
            raise StandoffError(
                f"It holds {listing(kinds) or 'no named model'}, which is no classifier of texts "
                "or images. Give the folder of a fine-tuned one."
            )
        model, loading = getattr(library, f"AutoModel{ending}").from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **_SAFELY
        )
        if missing := sorted(loading["missing_keys"]):
            raise StandoffError(
                f"It lacks the weights {listing(missing, 3)}, which would be drawn at random. "
                "Save the fine-tuned model again."
            )
        return classifier_of(
            library.pipeline(_TASKS[ending], model, **_reader(library, folder, ending))
        )


def load_encoder(path: FilePath) -> Any:
    """Return the encoder that sentence-transformers saved."""
    with _opening(path):
        listed = Path(path, "modules.json")
        for module in json.loads(read_bytes(listed)) if listed.exists() else ():
            is_inside = Path(path, module["path"]).resolve().is_relative_to(Path(path).resolve())
            if not (module["type"].startswith("sentence_transformers.") and is_inside):
                raise StandoffError(f"It needs {module['type']!r}, from elsewhere. {_WAY_OUT}")
        return extra("sentence_transformers", "transformers").SentenceTransformer(
            str(path), model_kwargs={"use_safetensors": True}, **_SAFELY
        )


def _reader(library: Any, folder: Path, ending: str) -> dict[str, Any]:
    """Return what turns a row into the model's input, as an argument of `pipeline`."""
    is_text = "Sequence" in ending
    if not (folder / ("tokenizer_config.json" if is_text else "preprocessor_config.json")).exists():
        name = "tokenizer" if is_text else "image processor"
        raise StandoffError(f"It has no {name}. Save that there too, with its save_pretrained.")
    if not is_text:
        return {"image_processor": library.AutoImageProcessor.from_pretrained(folder, **_SAFELY)}
    tokenizer = library.AutoTokenizer.from_pretrained(folder, **_SAFELY)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise StandoffError("Its tokenizer has no words. Save that again, with save_pretrained.")
    return {"tokenizer": tokenizer}


@contextmanager
def _opening(path: FilePath) -> Iterator[Any]:
    """Refuse a folder whose loading could run code, and yield `transformers`."""
    with reading(path, "the folder of a Hugging Face model"):
        folder = Path(path)
        if not (folder / "config.json").is_file():
            raise StandoffError(
                "It has no config.json. Give a model file, or a folder from save_pretrained."
            )
        for settings in sorted([*folder.glob("*.json"), *folder.glob("*/*.json")]):
            if settings.name not in _VOCABULARIES:
                json.loads(read_bytes(settings), object_hook=_require_no_code)
        for pickled in [folder / "config.json", *folder.glob("*/pytorch_model*.bin")]:
            if not any(pickled.parent.glob("model*.safetensors")):
                raise StandoffError(
                    "Its weights are not safetensors, and opening a pickle can run any code. "
                    "If you trust it, load it in Python and write it with save_pretrained."
                )
        library = extra("transformers", "transformers")
        library.logging.disable_progress_bar()
        yield library


def _require_no_code(settings: dict[str, Any]) -> dict[str, Any]:
    for key, value in settings.items():
        names_kernel = key.endswith(("_implementation", "_implementation_internal"))
        is_refused = key in _REFUSED_KEYS or (names_kernel and value not in ("eager", "sdpa"))
        if key == "weight_map":
            is_refused = not all(file.endswith(".safetensors") for file in value.values())
        if value and is_refused:
            raise StandoffError(f"Its {key!r} asks for code or files from elsewhere. {_WAY_OUT}")
    return settings
