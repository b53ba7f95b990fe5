"""The expert block against transformers' own modules, on random weights."""

from importlib import import_module

import pytest
from helpers import need, on_cuda
from torch_helpers import PLACE, ROUNDING, error_of, randn, torch

import lathe

transformers = need("transformers")

WIDTH, INNER, EXPERTS, TOP_K = 128, 64, 8, 3
# The block takes another path for each. A CPU would spend its time on compiling them.
TOKENS = (1, 300) if on_cuda() else (9,)


def random_module(folder, family, name, **options):
    """In float32, with values that Lathe's type holds exactly."""
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_experts_per_tok": TOP_K}
    config = getattr(transformers, f"{family}Config")(**sizes, **options)
    config._experts_implementation = "eager"
    kind = getattr(import_module(f"transformers.models.{folder}.modeling_{folder}"), name)
    module = kind(config).to(PLACE.get("device")).eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.copy_(randn(*parameter.shape) / 8)
    return module


def narrow(tensor):
    return tensor.to(PLACE["dtype"]).contiguous()


def compare(module, router, up, down, size=1, **options):
    """Both sides route by the module's own logits."""
    banks = lathe.Weights(narrow(up)), lathe.Weights(narrow(down))
    for tokens in TOKENS:
        x = randn(tokens, WIDTH) * size
        wanted = module(x.float()[None])
        wanted = wanted[0] if isinstance(wanted, tuple) else wanted
        logits = torch.nn.functional.linear(x.float(), router.weight, getattr(router, "bias", None))
        got = lathe.experts(x, *banks, logits=logits, top_k=TOP_K, **options)
        assert error_of(torch.from_dlpack(got).float(), wanted[0]) < ROUNDING / 2


@pytest.mark.parametrize("renormalise", [True, False])
def test_qwen3_moe(renormalise):
    options = {"num_experts": EXPERTS, "moe_intermediate_size": INNER}
    options["norm_topk_prob"] = renormalise
    module = random_module("qwen3_moe", "Qwen3Moe", "Qwen3MoeSparseMoeBlock", **options)
    experts = module.experts
    compare(module, module.gate, experts.gate_up_proj, experts.down_proj, renormalise=renormalise)


def test_mixtral():
    module = random_module("mixtral", "Mixtral", "MixtralSparseMoeBlock", num_local_experts=EXPERTS)
    experts = module.experts
    compare(module, module.gate, experts.gate_up_proj, experts.down_proj, renormalise=True)


def test_gpt_oss():
    """Its matrices are [K, N], with the gate's columns and up's in turn. Large tokens get clamped."""
    module = random_module("gpt_oss", "GptOss", "GptOssMLP", num_local_experts=EXPERTS)
    experts = module.experts

    def gate_first(both):
        return torch.cat([both[..., 0::2], both[..., 1::2]], -1)

    compare(
        module,
        module.router,
        gate_first(experts.gate_up_proj).mT,
        experts.down_proj.mT,
        size=4,
        renormalise=True,
        activation="swiglu_clamped",
        up_bias=narrow(gate_first(experts.gate_up_proj_bias)),
        down_bias=narrow(experts.down_proj_bias),
    )
