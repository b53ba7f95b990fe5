"""Checks the llama example's logits against transformers, and times it beside PyTorch."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TIMED_PROMPT, TIMED_TOKENS = 16, 496

LLAMA_3_2_1B: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}


def save_random_model(folder: Path, device: torch.device) -> None:
    """Writes random bf16 weights in Llama-3.2-1B's shape."""
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"error: {folder} is not empty; leave --random out to use what is in it")
    config = transformers.LlamaConfig(**LLAMA_3_2_1B)
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    model.save_pretrained(folder)


def run_example(args: argparse.Namespace, prompt: list[int], *options: str) -> tuple[str, str]:
    """Returns the example's new tokens and its report."""
    dtype = ["--dtype", args.dtype] if args.dtype else []
    command = [args.llama, *dtype, *options, args.folder, *map(str, prompt)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr or f"error: {args.llama} ended with status {result.returncode}")
    return result.stdout, result.stderr


def worst_error(logits: torch.Tensor, exact: torch.Tensor) -> float:
    """The largest relative error of any position's logits, in the Euclidean norm."""
    return float(((logits.float() - exact).norm(dim=1) / exact.norm(dim=1)).max())


class TorchDecoder:
    """A lean step in eager PyTorch: stacked projections, fused norms, residuals through addmm.

    As in the example, tokens and the position stay on the device.
    """

    def __init__(self, model: transformers.LlamaForCausalLM, length: int) -> None:
        self.model: Any = model  # PyTorch's annotations lose the types of submodules
        self.config: Any = model.config
        table = self.model.model.embed_tokens.weight
        self.tokens = torch.zeros(length + 1, dtype=torch.long, device=table.device)
        self.position = torch.zeros(1, dtype=torch.long, device=table.device)
        self.logits = table.new_zeros(1, self.config.vocab_size)

        cosines, sines = self.model.model.rotary_emb(
            table, torch.arange(length, device=table.device)[None]
        )
        self.cosines, self.sines = cosines[0], sines[0]
        self.sines[:, : sines.shape[-1] // 2] *= -1
        self.masks = table.new_full((length, length), -torch.inf).triu(1)
        self.layers = [
            (
                layer,
                torch.cat([getattr(layer.self_attn, f"{x}_proj").weight for x in "qkv"]),
                torch.cat([layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight]),
                table.new_zeros(2, self.config.num_key_value_heads, length, self.config.head_dim),
            )
            for layer in self.model.model.layers
        ]

    def norm(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], weight, self.config.rms_norm_eps)

    def step(self) -> None:
        heads, kv_heads = self.config.num_attention_heads, self.config.num_key_value_heads
        size = self.config.head_dim
        cosine, sine, mask, token = (
            rows.index_select(0, self.position)
            for rows in (self.cosines, self.sines, self.masks, self.tokens)
        )
        x = self.model.model.embed_tokens(token)
        for layer, to_qkv, to_inner, cache in self.layers:
            normed = self.norm(x, layer.input_layernorm.weight)
            qkv = functional.linear(normed, to_qkv).view(-1, size)
            qk = qkv[: heads + kv_heads]
            partners = qk.roll(size // 2, 1)
            qk.mul_(cosine).addcmul_(partners, sine)
            cache.index_copy_(2, self.position, qkv[heads:].view(2, kv_heads, 1, size))
            attended = functional.scaled_dot_product_attention(
                qkv[:heads].view(1, kv_heads, -1, size), cache[:1], cache[1:], mask[None, None]
            )
            x.addmm_(attended.reshape(1, -1), layer.self_attn.o_proj.weight.T)
            normed = self.norm(x, layer.post_attention_layernorm.weight)
            gate, up = functional.linear(normed, to_inner).chunk(2, 1)
            x.addmm_(functional.silu(gate) * up, layer.mlp.down_proj.weight.T)
        normed = self.norm(x, self.model.model.norm.weight)
        torch.mm(normed, self.model.lm_head.weight.T, out=self.logits)
        self.position += 1
        self.tokens.index_copy_(0, self.position, self.logits.argmax(1))

    def prefill(self, prompt: list[int]) -> torch.Tensor:
        """Returns each position's logits, and leaves the last token to be read again."""
        rows = []
        for position, token in enumerate(prompt):
            self.position.fill_(position)
            self.tokens[position] = token
            self.step()
            rows.append(self.logits.clone())
        self.position.fill_(len(prompt) - 1)
        return torch.cat(rows)

    def tokens_per_second(self, count: int) -> float:
        """The best of three runs from the present position, under a CUDA graph."""
        first = self.position.clone()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            self.step()
        milliseconds = []
        for _ in range(3):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            self.position.copy_(first)
            start.record()
            for _ in range(count):
                graph.replay()
            end.record()
            end.synchronize()
            milliseconds.append(start.elapsed_time(end))
        return 1000 * count / min(milliseconds)


def compare_speed(args: argparse.Namespace, peer: TorchDecoder, prompt: list[int]) -> None:
    _, report = run_example(args, prompt, "--tokens", str(TIMED_TOKENS))
    print(report, end="", flush=True)
    found = re.search(r"([\d.]+) tokens/s, ([\d.]+) GB/s", report)
    if not found:
        sys.exit("error: the example reported no speed")
    ours, theirs = float(found[1]), peer.tokens_per_second(TIMED_TOKENS)
    print(f"PyTorch under a CUDA graph: {theirs:.1f} tokens/s; Lathe is {ours / theirs:.2f}x that")
    card = torch.cuda.get_device_properties(0)
    peak = 2 * card.memory_clock_rate * card.memory_bus_width / 8e6
    print(f"{card.name}: Lathe reaches {float(found[2]) / peak:.0%} of its {peak:.0f} GB/s")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a Hugging Face checkpoint")
    parser.add_argument("--llama", default="build/examples/llama", help="the example's binary")
    parser.add_argument("--random", action="store_true", help=save_random_model.__doc__)
    parser.add_argument("--dtype", choices=DTYPES, help="default: the checkpoint's")
    parser.add_argument("--prompt", type=int, nargs="+", help="token ids; default: 260 random ones")
    parser.add_argument("--tokens", type=int, default=16, help="how many to decode in the check")
    parser.add_argument("--time", action="store_true", help="also time both, on CUDA")
    args = parser.parse_args()
    if args.time and not torch.cuda.is_available():
        parser.error("--time needs PyTorch with a CUDA device")
    return args


@torch.no_grad()
def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if args.random:
        save_random_model(Path(args.folder), device)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        args.folder, dtype=DTYPES.get(args.dtype, "auto"), local_files_only=True
    )
    model.to(device)

    prompt = args.prompt or torch.randint(model.config.vocab_size, (260,)).tolist()
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/logits.npy"
        output, _ = run_example(args, prompt, "--tokens", str(args.tokens), "--logits", path)
        ours = torch.from_numpy(np.load(path)).to(device)
    chosen = [int(word) for word in output.split()]
    print("tokens:", *chosen)

    # The yardstick is transformers in f32; the allowance is its own error in the weights' type.
    sequence = torch.tensor([prompt + chosen[:-1]], device=device)
    rounded = model(sequence).logits[0]
    exact = transformers.AutoModelForCausalLM.from_pretrained(
        args.folder, dtype=model.dtype, local_files_only=True
    )
    truth = exact.to(device).float()(sequence).logits[0]
    error, allowed = worst_error(ours, truth), max(worst_error(rounded, truth), 1e-4)
    agreeing = int((ours.argmax(1) == truth.argmax(1)).sum())
    print(f"logits: off by at most {error:.2e} ({allowed:.2e} allowed in {model.dtype})")
    print(f"the same best token at {agreeing} of {len(truth)} positions", flush=True)
    if not error <= allowed or ours[len(prompt) - 1 :].argmax(1).tolist() != chosen:
        sys.exit("error: the example disagrees with transformers")

    if args.time:
        peer = TorchDecoder(model, TIMED_PROMPT + TIMED_TOKENS)
        peer_logits = peer.prefill(prompt[:TIMED_PROMPT])
        peer_error = worst_error(peer_logits, truth[: len(peer_logits)])
        if not peer_error <= 2 * allowed:
            sys.exit(f"error: the PyTorch step is off by {peer_error:.2e}")
        compare_speed(args, peer, prompt[:TIMED_PROMPT])


if __name__ == "__main__":
    main()
