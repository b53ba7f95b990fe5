"""The Llama example's script for text, with a stand-in for the program that repeats its prompt."""

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import cases
from cases import ROOT

WORDS = ["<s>", "</s>", "<end>", "user", "assistant", "café", "{{x}}", "--help", "unknown"]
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


class Chat(unittest.TestCase):
    def setUp(self):
        for module in ("tokenizers", "jinja2"):
            if not importlib.util.find_spec(module):
                self.skipTest(f"Python has no {module}")
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        model = {
            "type": "WordLevel",
            "vocab": {word: i for i, word in enumerate(WORDS)},
            "unk_token": "unknown",
        }
        cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
        self.put(
            "tokenizer.json",
            {
                "version": "1.0",
                "model": model,
                "pre_tokenizer": {"type": "WhitespaceSplit"},
                "truncation": cut,
            },
        )
        self.put(
            "tokenizer_config.json",
            {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": TEMPLATE},
        )
        self.put("generation_config.json", {"eos_token_id": [2]})
        (self.folder / "llama").write_text(f"#!{sys.executable}{STAND_IN}")
        (self.folder / "llama").chmod(0o755)

    def put(self, name, content):
        (self.folder / name).write_text(json.dumps(content))

    def chat(self, *words, given=""):
        script = [sys.executable, "-B", ROOT / "examples/llama/chat.py", *words]
        command = [*script, "--model", self.folder, "--llama", self.folder / "llama"]
        return subprocess.run(command, input=given, capture_output=True, text=True, check=False)

    def test_a_question_goes_into_the_template_as_text(self):
        result = self.chat("café {{x}}", "--top-k=5")
        self.assertEqual(result.stdout, "<s> user café {{x}} assistant\n")
        self.assertEqual(result.stderr, "--json --stop=1 --stop=2 --tokens=256 --top-k=5\n")

    def test_a_template_in_its_own_file_comes_first(self):
        (self.folder / "chat_template.jinja").write_text("{{ messages[0].content }} user")
        self.assertEqual(self.chat("café").stdout, "café user\n")

    def test_raw_text_may_come_from_stdin(self):
        self.assertEqual(self.chat("-", "--raw", given="--help café\n").stdout, "--help café\n")

    def test_mistakes_are_named(self):
        self.assertIn("the text is empty", self.chat("", "--raw").stderr)
        self.assertIn("put the question in quotes", self.chat("two", "words").stderr)
        self.put("tokenizer_config.json", {"chat_template": "{% if %}"})
        self.assertIn("chat template failed", self.chat("café").stderr)
        self.put("tokenizer_config.json", [1])
        self.assertIn("tokenizer_config.json is no JSON object", self.chat("café").stderr)
        (self.folder / "tokenizer.json").unlink()
        result = self.chat("café")
        self.assertIn("name another with --tokenizer", result.stderr)
        self.assertEqual((result.returncode, result.stdout), (1, ""))


if __name__ == "__main__":
    cases.main()
