"""Checks the llama example's logits, at every position, against those of transformers in f32.

The example may be as far from them as transformers itself is in the same type.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
F32_ERROR = 1e-3  # mostly from the last bit of a rotary frequency, times a long position
MARGIN = {"mean": 1.1, "worst": 2}

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e6}


def sizes(width: int, inner: int, heads: int, kv_heads: int, head_size: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": 2,
        "vocab_size": 4000,
        "max_position_embeddings": 131072,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "rope_parameters": QWEN_ROPE,
    }


# Two blocks each of Llama-3.2-1B, Qwen2.5-1.5B, Qwen3-0.6B and, with a quarter of its experts, Qwen3-30B-A3B.
RANDOM_MODELS = {
    "random:llama": sizes(2048, 8192, 32, 8, 64) | {"rope_parameters": LLAMA3_ROPE},
    "random:qwen2": sizes(1536, 8960, 12, 2, 128),
    "random:qwen3": sizes(1024, 3072, 16, 8, 128) | {"tie_word_embeddings": True},
    "random:qwen3_moe": sizes(2048, 6144, 32, 4, 128)
    | {
        "moe_intermediate_size": 768,
        "num_experts": 32,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}


def save_random_model(name: str, folder: Path, device: torch.device) -> None:
    """Its weights are large enough that attention depends on the position, as a trained model's does."""
    config = transformers.AutoConfig.for_model(name.removeprefix("random:"), **RANDOM_MODELS[name])
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for part, weight in model.named_parameters():
        if "norm" in part:
            weight.uniform_(0.75, 1.75)
        else:
            weight.normal_(0, 0.5 if weight.ndim == 1 else weight.shape[-1] ** -0.5)
    model.save_pretrained(folder)


def load(path: Path, device: torch.device) -> torch.nn.Module:
    """transformers dequantises a GGUF file."""
    folder, file = (path, None) if path.is_dir() else (path.parent, path.name)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        folder, gguf_file=file, dtype=torch.float32, local_files_only=True
    )
    return model.to(device)


def round_weights(model: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Leaves the rotary frequencies in f32, as loading in that type does."""
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return model


def distance(logits: torch.Tensor, exact: torch.Tensor) -> dict[str, float]:
    """A position's error is relative, in the Euclidean norm."""
    errors = (logits.float() - exact).norm(dim=1) / exact.norm(dim=1)
    same_best = (logits.argmax(1) == exact.argmax(1)).double().mean()
    return {
        "mean": float(errors.mean()),
        "worst": float(errors.max()),
        "same_best": float(same_best),
    }


class Trial:
    """The example starts at once, so that several compile their kernels side by side."""

    def __init__(self, args: argparse.Namespace, name: str, scratch: Path) -> None:
        torch.manual_seed(0)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        path = scratch if name in RANDOM_MODELS else Path(name)
        if name in RANDOM_MODELS:
            save_random_model(name, path, device)
        self.name, self.dtype, self.saved = name, args.dtype, scratch / "logits.npy"
        self.model: Any = load(path, device)
        self.prompt = (
            args.prompt or torch.randint(self.model.config.vocab_size, (args.length,)).tolist()
        )
        options = [f"--dtype={args.dtype}", f"--tokens={args.tokens}", f"--logits={self.saved}"]
        command = [args.llama, *options, "--", path, *map(str, self.prompt)]
        self.example = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def finish(self) -> dict[str, Any]:
        output, errors = self.example.communicate()
        if self.example.returncode:
            sys.exit(errors or f"error: the example ended with status {self.example.returncode}")
        chosen = [int(word) for word in output.split()]
        logits = torch.from_numpy(np.load(self.saved)).to(self.model.device)
        sequence = torch.tensor([self.prompt + chosen[:-1]], device=self.model.device)
        exact = self.model(sequence).logits[0]
        rounded = round_weights(self.model, DTYPES[self.dtype])(sequence).logits[0]
        ours, theirs = distance(logits, exact), distance(rounded, exact)
        close = all(
            ours[key] <= max(margin * theirs[key], F32_ERROR) for key, margin in MARGIN.items()
        )
        greedy = logits[len(self.prompt) - 1 :].argmax(1).tolist() == chosen
        found = {"model": self.name, "dtype": self.dtype, "positions": len(exact)}
        return found | {"lathe": ours, "transformers": theirs, "agrees": close and greedy}


def describe(found: dict[str, Any]) -> str:
    verdict = "agrees" if found["agrees"] else "DISAGREES"
    lines = [f"{found['model']} {verdict}, over {found['positions']} positions in {found['dtype']}"]
    for who in ("lathe", "transformers"):
        mean, worst, same_best = found[who].values()
        lines.append(
            f"  {who:13} mean error {mean:.1e}, worst {worst:.1e}; the same best token at {same_best:.1%}"
        )
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help=f"a folder, a GGUF file, or one of {', '.join(RANDOM_MODELS)}",
    )
    add("--llama", default="build/examples/llama", help="the example's binary")
    add("--dtype", choices=DTYPES, default="bf16", help="default: %(default)s")
    add("--length", type=int, default=260, help="of a random prompt (default: %(default)s)")
    add("--prompt", type=int, nargs="+", help="token ids, in place of random ones")
    add("--tokens", type=int, default=16, help="how many to decode after it (default: %(default)s)")
    add("--json", action="store_true", help="print one object")
    args = parser.parse_args()
    if args.length < 1:
        parser.error("--length must be at least 1")
    for name in [args.llama, *args.models]:
        if name not in RANDOM_MODELS and not Path(name).exists():
            parser.error(f"{name} does not exist")
    return args


@torch.no_grad()
def main() -> None:
    args = parse_arguments()
    transformers.logging.disable_progress_bar()
    results = []
    with contextlib.ExitStack() as stack:
        trials = []
        for name in args.models:
            trials.append(
                Trial(args, name, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )
            stack.callback(trials[-1].example.kill)
        for trial in trials:
            results.append(trial.finish())
            print(describe(results[-1]), file=sys.stderr if args.json else sys.stdout, flush=True)
    if args.json:
        print(json.dumps({"version": transformers.__version__, "models": results}))
    if not all(found["agrees"] for found in results):
        sys.exit("error: the example disagrees with transformers")


if __name__ == "__main__":
    main()
