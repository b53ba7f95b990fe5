"""lathe.torch's operators and its Linear."""

import copy
import io

import pytest
from helpers import need_cuda
from torch_helpers import PLACE, ROUNDING, compiled, error_of, graphed, randn, torch

import lathe
import lathe.torch

functional = torch.nn.functional
SIZE = 128  # of every layer, so that few kernels are compiled
LIMITS = {None: ROUNDING, "fp8": 0.05, "int4": 0.15}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def layer(quantise=None):
    return lathe.torch.Linear(SIZE, SIZE, bias=False, quantise=quantise, **PLACE)


def assert_current(linear, quantise):
    x = randn(2, SIZE).to(linear.weight.dtype)
    with torch.no_grad():
        assert error_of(linear(x), functional.linear(x, linear.weight)) < LIMITS[quantise]


def test_linear_agrees_with_pytorch():
    weight, gate, bias, wide = randn(SIZE, SIZE), randn(SIZE, SIZE), randn(SIZE), randn(2, 2 * SIZE)
    for x in (randn(2, SIZE), randn(2, SIZE), randn(1, 2, SIZE), wide[:, ::2], wide[:, :SIZE]):
        assert error_of(lathe.torch.linear(x, weight), functional.linear(x, weight)) < ROUNDING
    for _ in range(2):
        got = lathe.torch.linear(x, weight, bias, activation="relu")
        assert error_of(got, functional.linear(x, weight, bias).relu()) < ROUNDING
        got = lathe.torch.linear(x, weight, gate=gate, activation="silu")
        assert error_of(got, functional.silu(x @ gate.T) * (x @ weight.T)) < ROUNDING
    assert lathe.torch.linear(randn(3, 0, SIZE), weight).shape == (3, 0, SIZE)


def test_bad_tensors_are_named():
    linear = layer()
    linear(randn(2, SIZE))
    with pytest.raises(ValueError, match=r"\(2, 64\).*\(128, 128\)"):
        linear(randn(2, 64))
    with pytest.raises(TypeError, match="float16"):
        linear(randn(2, SIZE).half())
    with pytest.raises(ValueError, match="int3"):
        layer("int3")


def test_a_gradient_is_refused_when_it_is_needed():
    x = randn(2, SIZE).requires_grad_()
    for function in (layer(), layer("int4"), compiled(layer()), lathe.torch.norm):
        y = function(x)
        with pytest.raises(RuntimeError, match="for inference"):
            y.sum().backward()


CHANGES = {
    "in place": lambda it: it.weight.mul_(-2),
    "through data": lambda it: it.weight.data.mul_(-2),
    "new data": lambda it: setattr(it.weight, "data", randn(SIZE, SIZE)),
    "new parameter": lambda it: setattr(it, "weight", torch.nn.Parameter(randn(SIZE, SIZE), False)),
    "loaded": lambda it: it.load_state_dict({"weight": randn(SIZE, SIZE)}),
    "moved": lambda it: it.to("cpu", torch.float64).apply(CHANGES["in place"]).to(**PLACE),
}


@pytest.mark.parametrize("quantise", LIMITS)
@pytest.mark.parametrize("inference_mode", [False, True])
def test_changed_weights_are_noticed(quantise, inference_mode):
    with torch.inference_mode(inference_mode):
        linear = layer(quantise)
        for change in CHANGES.values():
            assert_current(linear, quantise)
            change(linear)
        assert_current(linear, quantise)


def test_quantised_weights_are_rounded_once_and_can_be_copied():
    linear, x, file = layer("int4"), randn(2, SIZE), io.BytesIO()
    y, packed = linear(x), linear._packed.on(x.device)
    assert error_of(y, functional.linear(x, linear.weight)) > 0.03
    assert linear._packed.on(x.device) is packed
    torch.save(linear, file)
    for other in (
        copy.deepcopy(linear),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert torch.equal(other(x), y)
        other.weight.data.neg_()
        assert_current(other, "int4")
    assert torch.equal(linear(x), y)
    assert torch.equal(copy.deepcopy(lathe.torch.Linear.from_weights(packed))(x), y)


def test_a_fused_optimisers_step_is_noticed():
    linear = layer("int4")
    assert_current(linear, "int4")
    linear.weight.requires_grad_().grad = randn(SIZE, SIZE)
    torch.optim.AdamW([linear.weight], lr=1, fused=True).step()
    assert_current(linear, "int4")
    torch.nn.Parameter(linear.weight, requires_grad=False).neg_()
    assert_current(linear, "int4")


def test_autocast_is_followed():
    linear, x = layer().float(), randn(2, SIZE).float()
    with torch.autocast(x.device.type, torch.bfloat16):
        assert error_of(linear(x), functional.linear(x, linear.weight)) < 0.02


class Step(torch.nn.Module):
    """Every operator, beside the same in plain PyTorch."""

    def __init__(self):
        super().__init__()
        self.dense, self.weights = layer(), lathe.Weights(randn(SIZE, SIZE) / 8, format="int4")
        self.scale, self.bank = randn(SIZE), randn(2, SIZE, SIZE) / 8
        self.caches, self.residual = randn(2, 2, 1, 16, 64), randn(2, SIZE)
        self.counts = torch.tensor([1, 1], dtype=torch.int32, device=self.scale.device)
        self.up, self.down = lathe.Weights(self.bank, self.bank), lathe.Weights(self.bank)
        self.expanded = self.weights.expand(out=randn(SIZE, SIZE))

    def forward(self, x):
        x = lathe.torch.linear(self.dense(x), self.weights)
        x = lathe.torch.norm(x, self.scale, residual=self.residual.clone())
        x = lathe.torch.matmul(x, self.bank, counts=self.counts)
        x = lathe.torch.experts(x, self.up, self.down, logits=self.residual[:, :2], top_k=2)
        x = lathe.torch.attention(x.view(2, 2, 64), *self.caches, self.counts + 15).view(2, SIZE)
        return x, lathe.torch.sample(x)

    def check(self, x, results):
        x = x @ self.dense.weight.T @ self.expanded.T + self.residual
        x = functional.rms_norm(x, [SIZE], self.scale, 1e-6)
        inner = torch.einsum("mk,enk->men", torch.bmm(x[:, None], self.bank.mT)[:, 0], self.bank)
        shares = self.residual[:, :2].softmax(1)
        x = torch.einsum("me,mei,eki->mk", shares, functional.silu(inner) * inner, self.bank)
        x = x.reshape(2, 1, 2, 64)
        x = functional.scaled_dot_product_attention(x, *self.caches).view(2, SIZE)
        assert error_of(results[0], x) < 4 * ROUNDING
        assert results[1].tolist() == results[0].argmax(1).tolist()


def test_the_operators_run_eagerly_and_compiled():
    step, x = Step(), randn(2, SIZE)
    step.check(x, step(x))
    step.check(x, compiled(step)(x))


def test_the_operators_run_under_a_cuda_graph():
    need_cuda()
    step, x = Step(), randn(2, SIZE)
    replay = graphed(lambda: step(x))
    for _ in range(2):
        x.normal_()
        step.dense.weight.neg_()
        step.check(x, replay())


def test_a_layer_runs_on_the_current_stream():
    need_cuda()
    linear, x = layer(), randn(2, SIZE)
    wanted = linear(-x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert torch.equal(linear(x.neg_()), wanted)


def test_compiled_code_is_kept_while_no_graph_has_the_weights():
    linear, x = layer("int4"), randn(2, SIZE)
    fast = compiled(linear)
    fast(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        linear.weight.neg_()
        assert torch.equal(fast(x), linear(x))


def test_inductors_cuda_graphs_notice_changed_weights():
    need_cuda()
    dense, rounded, x = layer(), layer("int4"), randn(2, SIZE)
    torch._dynamo.reset()
    fast = torch.compile(lambda x: rounded(dense(x)), fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(3):
            for _ in range(4):  # it runs, records, and replays
                assert torch.equal(fast(x.normal_()), rounded(dense(x)))
            assert rounded._packed._captured
            rounded.weight.normal_()
            dense.weight.neg_()
