"""The Llama example's script for text, with a stand-in for the program that repeats its prompt."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

SCRIPT = Path(__file__).resolve().parents[2] / "examples/llama/chat.py"
WORDS = ["<s>", "</s>", "<end>", "user", "assistant", "café", "{{x}}", "--help", "unknown"]
TOKENIZER = {
    "version": "1.0",
    "model": {
        "type": "WordLevel",
        "vocab": {word: i for i, word in enumerate(WORDS)},
        "unk_token": "unknown",
    },
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
}
TEMPLATE = (
    "{{ bos_token }} {% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
STAND_IN = """
import json, sys
split = sys.argv.index("--")
print(*sorted(sys.argv[1:split]), file=sys.stderr)
print(json.dumps({"sequences": [[int(word) for word in sys.argv[split + 2 :]] + [2]]}))
"""


@pytest.fixture
def folder(tmp_path):
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": TEMPLATE}
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2]}')
    (tmp_path / "llama").write_text(f"#!{sys.executable}{STAND_IN}")
    (tmp_path / "llama").chmod(0o755)
    return tmp_path


def chat(folder, *words, given=""):
    command = [sys.executable, SCRIPT, *words, "--model", folder, "--llama", folder / "llama"]
    return subprocess.run(command, input=given, capture_output=True, text=True, check=False)


def test_a_question_goes_into_the_template_as_text(folder):
    result = chat(folder, "--top-k", "5", "café {{x}}")
    assert result.stdout == "<s> user café {{x}} assistant\n"
    assert result.stderr == "--json --stop=1 --stop=2 --tokens=256 --top-k=5\n"


def test_a_template_in_its_own_file_comes_first(folder):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }} user")
    assert chat(folder, "café").stdout == "café user\n"


def test_raw_text_may_come_from_stdin(folder):
    assert chat(folder, "-", "--raw", given="--help café\n").stdout == "--help café\n"


def test_a_question_is_one_argument_and_not_empty(folder):
    assert "the text is empty" in chat(folder, "", "--raw").stderr
    assert "unrecognized arguments: words" in chat(folder, "two", "words").stderr


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("chat_template.jinja", "{% if %}", "chat template failed"),
        ("tokenizer_config.json", "[1]", "tokenizer_config.json is no JSON object"),
        ("tokenizer.json", None, "name another with --tokenizer"),
    ],
)
def test_a_bad_file_is_named(folder, name, content, message):
    if content:
        (folder / name).write_text(content)
    else:
        (folder / name).unlink()
    result = chat(folder, "café")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
