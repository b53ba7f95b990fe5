"""accelerate() on small transformers models with random weights."""

import copy
import re
import runpy

import pytest
from helpers import ROOT, check_example, examples_in, need, need_cuda
from torch_helpers import PLACE, ROUNDING, compiled, error_of, graphed, randn, torch

from lathe.torch import GatedMLP, Linear, RMSNorm, accelerate

transformers = need("transformers")
nn = torch.nn


def small(family="Llama"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "vocab_size": 128}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 2}
    heads |= {"head_dim": 64}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, tie_word_embeddings=True)
    model = getattr(transformers, f"{family}ForCausalLM")(config).to(**PLACE).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
        elif "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    return model


@torch.no_grad()
def logits(model, tokens=(5, 7)):
    return model(torch.tensor([tokens], device=PLACE.get("device")), use_cache=False).logits


@pytest.fixture
def products(monkeypatch):
    """The shapes of the weights in each product."""
    import lathe.torch._linear as module

    seen, real = [], module._product

    def spy(x, weight, *rest):
        seen.append(tuple(weight.shape))
        return real(x, weight, *rest)

    monkeypatch.setattr(module, "_product", spy)
    return seen


@pytest.mark.parametrize(
    ("family", "quantise", "limit"),
    [("Llama", None, ROUNDING), ("Qwen2", None, ROUNDING), ("Llama", "int4", 0.25)],
)
def test_the_logits_stay_and_products_are_fused(family, quantise, limit, products):
    model = small(family)
    wanted, state = logits(model), copy.deepcopy(model.state_dict())
    assert accelerate(model, quantise) is model
    assert (0.01 if quantise else -1) < error_of(logits(model), wanted) < limit
    assert products == [(256, 128), (128, 128), (128, 128), (128, 128)] * 2 + [(128, 128)]
    assert list(model.state_dict()) == list(state)
    assert all(torch.equal(state[name], each) for name, each in model.state_dict().items())


@pytest.mark.parametrize("quantise", [None, "int4"])
def test_later_changes_are_noticed(quantise):
    model, plain = accelerate(small(), quantise), small()

    def both(change):
        before = logits(model)
        for each in (model, plain):
            change(each.model.layers[0])
        wanted = logits(accelerate(copy.deepcopy(plain), quantise))
        assert error_of(logits(model), wanted) < ROUNDING < 0.1 < error_of(before, wanted)

    other = randn(64, 128) / 8
    both(lambda layer: layer.self_attn.v_proj.weight.data.mul_(-4))
    both(lambda layer: setattr(layer.self_attn.v_proj, "weight", nn.Parameter(other.clone())))
    both(lambda layer: layer.mlp.gate_proj.weight.detach().mul_(-200))
    twin = copy.deepcopy(model)
    assert torch.equal(logits(twin), logits(model))
    assert error_of(logits(accelerate(twin)), logits(plain)) < ROUNDING


@pytest.mark.parametrize(("family", "norms"), [("Qwen3", 9), ("Gemma", 0)])
def test_only_true_rms_norms_are_replaced(family, norms):
    model = small(family)
    wanted = logits(model)
    assert not any(isinstance(each, RMSNorm) for each in accelerate(model, norms=False).modules())
    assert sum(isinstance(each, RMSNorm) for each in accelerate(model).modules()) == norms
    assert error_of(logits(model), wanted) < ROUNDING


def test_a_model_that_is_moved_afterwards_stays_fused(products):
    wanted, model = logits(small("Qwen2")), small("Qwen2")
    accelerate(model).to("cpu", torch.float64).to(**PLACE)
    assert error_of(logits(model), wanted) < ROUNDING
    assert len(products) == 9


def test_generation_gives_the_same_tokens():
    prompt = torch.tensor([[5, 7]], device=PLACE.get("device"))
    options = {"max_new_tokens": 4, "do_sample": False}
    wanted = small().generate(prompt, **options)
    assert torch.equal(accelerate(small()).generate(prompt, **options), wanted)


def test_the_stacked_layers_give_what_separate_ones_do():
    attention, x = accelerate(small()).model.layers[0].self_attn, randn(2, 128)
    attention.q_proj._stack.open()
    first = attention.q_proj(x).view(-1, 64).neg_()
    assert torch.equal(attention.q_proj(x).view(-1, 64), -first)


@pytest.mark.parametrize("quantise", [None, "int4"])
def test_a_saved_model_loads_without_lathe(quantise, tmp_path):
    wanted, model = logits(small()), accelerate(small(), quantise)
    logits(model)
    model.save_pretrained(tmp_path)
    need("safetensors.torch").save_model(model, tmp_path / "whole")
    torch.save(model.state_dict(), tmp_path / "state")
    assert list(torch.load(tmp_path / "state")) == list(model.state_dict())
    loaded = transformers.LlamaForCausalLM.from_pretrained(tmp_path).to(**PLACE)
    assert error_of(logits(loaded), wanted) < ROUNDING


def test_offloaded_weights_are_still_followed():
    model = accelerate(small(), "int4", offload=True)
    down, wanted = model.model.layers[0].mlp.down_proj, logits(accelerate(small(), "int4"))
    assert down.weight.device.type == "cpu"
    assert torch.equal(logits(model), wanted)
    down.weight.data.zero_()
    assert not down(randn(2, 128)).any()


class Block(nn.Module):
    def __init__(self, after=lambda inner: inner, act=nn.functional.silu):
        super().__init__()
        self.w1, self.w2, self.w3 = (nn.Linear(128, 128, False, **PLACE) for _ in range(3))
        self.after, self.act = after, act

    def forward(self, x):
        return self.w2(self.after(self.w3(x) * self.act(self.w1(x))))


def test_only_a_true_gated_mlp_is_fused():
    blocks = Block(), Block(after=lambda inner: inner.clamp(max=0.01)), Block(act=torch.tanh)
    x, models = randn(2, 128), [nn.Sequential(block) for block in blocks]
    for model, fused in zip(models, (True, False, False), strict=True):
        wanted = model(x)
        assert isinstance(accelerate(model)[0], GatedMLP) == fused
        assert isinstance(model[0].w1, Linear)
        assert error_of(model(x), wanted) < ROUNDING


def test_bad_arguments_change_nothing():
    model = nn.Sequential(Block())
    for arguments in ({"quantise": "int3"}, {"group": 32}, {"quantise": "int4", "group": 7}):
        with pytest.raises(ValueError):
            accelerate(model, **arguments)
    assert type(model[0].w1) is nn.Linear
    with pytest.raises(ValueError, match="no torch.nn.Linear"):
        accelerate(nn.ReLU())


@pytest.mark.parametrize("quantise", [None, "int4"])
def test_a_model_compiles_whole(quantise, products):
    model = accelerate(small(), quantise, keep_dense=())
    wanted, fast = logits(model), compiled(model)
    products.clear()
    assert error_of(logits(fast), wanted) < ROUNDING
    assert len(products) == 9
    model.model.layers[0].self_attn.v_proj.weight.data.mul_(-4)
    assert error_of(logits(fast), logits(model)) < ROUNDING < error_of(logits(fast), wanted)


@pytest.mark.parametrize("quantise", [None, "int4"])
def test_a_model_runs_under_a_cuda_graph(quantise):
    need_cuda()
    model, tokens = accelerate(small(), quantise), torch.tensor([[1, 2]], device="cuda")
    mask = torch.full((1, 1, 2, 2), -1e4, **PLACE).triu(1)
    with torch.no_grad():
        replay = graphed(lambda: model(tokens, attention_mask=mask, use_cache=False).logits)
    tokens += 4
    assert error_of(replay(), logits(model, (5, 6))) < ROUNDING


@pytest.mark.parametrize("code", examples_in("docs/python.md", with_cuda=True))
def test_the_manuals_examples(code, tmp_path, monkeypatch):
    need_cuda()
    monkeypatch.chdir(tmp_path)
    model = small()
    model.generation_config.eos_token_id = None
    model.save_pretrained("my-model")
    check_example(code)


def test_the_example_program(capsys):
    need_cuda()
    with torch.no_grad():
        runpy.run_path(ROOT / "examples/with_pytorch.py")
    errors = re.findall(r"(?:eager|replayed): (.*)%", capsys.readouterr().out)
    assert len(errors) == 2 and all(1 < float(error) < 15 for error in errors)
