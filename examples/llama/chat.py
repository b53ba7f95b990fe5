# /// script
# requires-python = ">=3.10"
# dependencies = ["huggingface_hub", "jinja2", "tokenizers"]
# ///
"""Asks a language model a question, through the llama example: text in, text out."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

try:
    import huggingface_hub
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer
except ImportError as missing:
    sys.exit(f"error: {missing}; run 'pip install tokenizers jinja2', or start this with 'uv run'")

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILT_EXAMPLE = Path(__file__).resolve().parents[2] / "build/examples/llama"
PASSED_ON = ["temperature", "top-k", "top-p", "seed", "batch", "chunk", "dtype", "device"]
SETTINGS_FILES = ["*.json", "*.jinja"]


def fetch(name: str, files: list[str]) -> Path:
    """A path as it is, or else a repository on the Hugging Face hub, which is downloaded once."""
    if Path(name).exists():
        return Path(name)
    try:
        return Path(
            huggingface_hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
        )
    except (OSError, ValueError) as error:
        sys.exit(f"error: {name} is no path, and could not be downloaded: {error}")


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        sys.exit(f"error: {path} is no JSON object: {error}")


class Codec:
    """Between text and token ids, by the files in a model's folder."""

    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        if not path.exists():
            sys.exit(f"error: {folder} has no tokenizer.json; name another with --tokenizer")
        whole_text = {"truncation": None, "padding": None}
        try:
            made: Any = Tokenizer.from_str(json.dumps(read_settings(path) | whole_text))
            self.tokenizer = made.compile() if hasattr(made, "compile") else made  # from 1.0 on
        except Exception as error:  # noqa: BLE001 (it raises nothing narrower)
            sys.exit(f"error: {path}: {error}")
        settings = read_settings(folder / "tokenizer_config.json")
        self.special = {
            key: value["content"] if isinstance(value, dict) else value
            for key in ("bos_token", "eos_token")
            if (value := settings.get(key))
        }
        apart = folder / "chat_template.jinja"
        self.template = (
            apart.read_text("utf-8") if apart.exists() else settings.get("chat_template")
        )
        listed = read_settings(folder / "generation_config.json").get("eos_token_id")
        own = self.tokenizer.token_to_id(self.special.get("eos_token", ""))
        self.stops = {own, *(listed if isinstance(listed, list) else [listed])} - {None}

    def encode(self, text: str, as_question: bool) -> list[int]:
        if not as_question or not self.template:
            return list(self.tokenizer.encode(text).ids)
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            prompt = jinja.from_string(self.template).render(
                messages=[{"role": "user", "content": text}],
                add_generation_prompt=True,
                strftime_now=time.strftime,
                **self.special,
            )
        except (TemplateError, TypeError) as error:
            sys.exit(f"error: the model's chat template failed: {error}; try --raw")
        return list(self.tokenizer.encode(prompt, add_special_tokens=False).ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode([token for token in tokens if token not in self.stops]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("question", help="in quotes, or - to read it from stdin")
    add(
        "--model",
        default=DEFAULT_MODEL,
        help="a folder, a GGUF file or a name on the hub (default: %(default)s)",
    )
    add("--tokenizer", help="a folder or a name on the hub (default: the model's folder)")
    add("--tokens", default="256", help="the most in the answer (default: %(default)s)")
    add("--raw", action="store_true", help="continue the text, with no chat template")
    add("--llama", type=Path, default=BUILT_EXAMPLE, help="the example's binary")
    for name in PASSED_ON:
        add(f"--{name}", dest=name, help="as for the example")
    args = parser.parse_args()
    if not args.llama.is_file():
        sys.exit(f"error: {args.llama} is missing; run 'make' first")

    model = fetch(args.model, [*SETTINGS_FILES, "model*.safetensors"])
    beside = model if model.is_dir() else model.parent
    codec = Codec(fetch(args.tokenizer, SETTINGS_FILES) if args.tokenizer else beside)
    prompt = codec.encode(sys.stdin.read() if args.question == "-" else args.question, not args.raw)
    if not prompt:
        parser.error("the text is empty")

    others = [f"--{name}={vars(args)[name]}" for name in PASSED_ON if vars(args)[name] is not None]
    options = [
        "--json",
        f"--tokens={args.tokens}",
        *(f"--stop={token}" for token in codec.stops),
        *others,
    ]
    command = [args.llama.resolve(), *options, "--", model, *map(str, prompt)]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode:
        sys.exit(f"error: {args.llama} ended with status {result.returncode}")
    print(*map(codec.decode, json.loads(result.stdout)["sequences"]), sep="\n\n")


if __name__ == "__main__":
    main()
