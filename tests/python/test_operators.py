"""The operators on NumPy's arrays. Each new plan is compiled, so cases share their shapes."""

import json

import numpy as np
import pytest
from helpers import assert_close, need_cuda, on_gpu, save_safetensors, silu

import lathe

M, N, K = 3, 8, 32


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_matmul_gives_the_kind_that_it_was_given_and_keeps_its_plan(random):
    a, b = random(4, K), random(N, K)
    assert isinstance(lathe.matmul(a, b), np.ndarray)
    plans = len(lathe.Device()._kept)
    on_device = lathe.matmul(lathe.array(a[:3]), b)
    assert isinstance(on_device, lathe.Array)
    assert_close(on_device, a[:3] @ b.T)
    assert_close(lathe.matmul(a.reshape(2, 2, K), b, alpha=2), 2 * a.reshape(2, 2, K) @ b.T)
    assert len(lathe.Device()._kept) == plans


def test_strided_and_empty_arrays(random):
    a, b, out = random(2 * M, 2 * K), random(K, N), np.zeros((N, M), "f")
    wanted = a[::-2, ::2] @ b
    assert lathe.matmul(a[::-2, ::2], b.T, out=out.T).base is out
    assert_close(out.T, wanted)
    left, right, wide = lathe.array(a), lathe.array(b), lathe.zeros((M, 2 * N))
    assert_close(lathe.matmul(left[::-2, ::2], b.T), wanted)
    lathe.matmul(left[1::2, K:], right.T, out=wide[:, N:])
    assert_close(wide, np.hstack([np.zeros((M, N)), a[1::2, K:] @ b]))
    assert lathe.matmul(random(0, K), b.T).shape == (0, N)
    assert lathe.matmul(random(M, K), random(0, K)).shape == (M, 0)
    assert_close(lathe.matmul(random(M, 0), random(N, 0)), np.zeros((M, N)))


def test_any_strides_give_numpys_result():
    generator = np.random.default_rng(17)

    def operand(*shape):
        """A view with random strides, on the host and on the device."""
        flipped, steps = generator.random() < 0.3, generator.choice([1, 1, 1, 2, -1], len(shape))
        sizes = shape[::-1] if flipped else shape
        whole = generator.standard_normal([2 * size + 2 for size in sizes], dtype="f")
        first = tuple(
            slice(1, None, int(step)) if step > 0 else slice(None, None, -1) for step in steps
        )
        views = (each[first][tuple(map(slice, sizes))] for each in (whole, lathe.array(whole)))
        return [view.T if flipped else view for view in views]

    for case in range(10 if on_gpu() else 3):
        lead, (m, n, k) = [(), (2,), (2, 2)][case % 3], generator.integers(1, 6, 3).tolist()
        bank = lead if case % 2 else ()
        (a, left), (b, right) = operand(*lead, m, k), operand(*bank, n, k)
        (r, added), (_, out) = operand(*lead, m, n), operand(*lead, m, n)
        lathe.matmul(left, right, residual=added, out=out)
        assert_close(out, a @ b.swapaxes(-1, -2) + r)


def test_epilogues_and_the_norm_ahead(random):
    a, stack, bias, residual = random(M, K), random(2 * N, K), random(2 * N), random(M, N)
    scales = random(K)
    gate, up = np.split(rms_norm(a, scales) @ stack.T + bias, 2, axis=1)
    options = {"bias": bias, "activation": "silu", "residual": residual, "norm_weight": scales}
    assert_close(lathe.matmul(a, stack, gated=True, **options), silu(gate) * up + residual)
    assert_close(lathe.matmul(a, stack[N:], gate=stack[:N], **options), silu(gate) * up + residual)


def test_grouped_products(random):
    a, bank = random(M, K), random(2, N, K)
    wanted = np.einsum("mk,mnk->mn", a, bank[[0, 1, 1]])
    assert_close(lathe.matmul(a, bank, counts=np.int32([1, 2])), wanted)
    assert_close(lathe.matmul(a[::-1], bank, group_numbers=np.int32([1, 1, 0])), wanted[::-1])


@pytest.mark.parametrize(
    ("error", "message", "a", "options"),
    [
        (ValueError, r"\(3, 5\).*\(8, 32\)", np.zeros((M, 5), "f"), {}),
        (ValueError, r"\(\).*\(8, 32\)", np.float32(1), {}),
        (TypeError, "float64; convert it", np.zeros((M, K)), {}),
        (TypeError, "float16.*float32", np.zeros((M, K), "e"), {}),
        (TypeError, "a must be an array", None, {}),
        (ValueError, r"\(2, 8\).*\(3, 8\)", np.zeros((M, K), "f"), {"out": np.zeros((2, N), "f")}),
        (ValueError, "relu, gelu", np.zeros((M, K), "f"), {"activation": "tanh"}),
        (ValueError, "beta", np.zeros((M, K), "f"), {"beta": 1}),
        (TypeError, "alpha must be a number", np.zeros((M, K), "f"), {"alpha": None}),
        (TypeError, "matrix picks", np.zeros((M, K), "f"), {"matrix": 1}),
    ],
)
def test_bad_operands_are_named(error, message, a, options):
    with pytest.raises(error, match=message):
        lathe.matmul(a, np.zeros((N, K), "f"), **options)


def test_a_plan_in_a_graph_follows_the_batch_and_is_updated(random):
    a, b, other = (lathe.array(random(*shape)) for shape in [(4, K), (N, K), (N, K)])
    plan, out, graph = lathe.Matmul(4, N, K, min_m=3), lathe.zeros((4, N)), lathe.Graph()
    assert plan.info().kernel.split(":")[0] in lathe.Matmul.kernels(plan.device.info.backend)
    assert lathe.settings(plan.info().kernel)[0].has_value
    node = graph.add(plan, a, b, out=out)
    executable = graph.instantiate()
    executable.update(node, plan, a, other, out=out)
    executable.launch()
    assert_close(out, a.numpy() @ other.numpy().T)
    norm = lathe.Norm(4, K)
    with lathe.Stream().capture() as graph:
        normed = norm(a, out=lathe.zeros((4, K)), follow=0)
    graph.launch(batch=1)
    assert_close(normed, rms_norm(a.numpy(), 1) * [[1], [0], [0], [0]])


def test_the_tuner_reports_its_trials():
    kernel = lathe.Matmul(4, N, K, min_m=3).info().kernel
    pins = ",".join(f"{each.name}={each.value}" for each in lathe.settings(kernel)[:-1])
    plan = lathe.Matmul(4, N, K, kernel=f"{kernel.split(':')[0]}:{pins}", tune=True)
    assert (kernel, "timed") in [(each.kernel, each.outcome) for each in plan.trials]


def test_weights_are_rounded_stacked_and_expanded(random):
    a, first, second = random(M, K), random(N, K), random(N, K)
    weights, dense = (
        lathe.Weights(first, second, format="int4", group=16),
        np.vstack([first, second]),
    )
    values = weights.expand().numpy()
    assert 0.02 < np.linalg.norm(values - dense) / np.linalg.norm(dense) < 0.15
    assert_close(lathe.matmul(a, weights), a @ values.T, 1e-2)
    assert_close(weights.expand(rows=np.int32([9, 99])), np.stack([values[9], np.zeros(K)]))
    codes, scales = np.int8(first * 20), random(N, 1)
    given = lathe.Weights.from_tensors("int8", (N, K), values=codes, scales=scales)
    assert_close(given.expand(), codes * scales)


def test_the_expert_block(random):
    x, logits, up, down = random(M, K), random(M, 4), random(4, 2 * K, K) / 4, random(4, K, K) / 4
    choices = np.argsort(-logits, 1)[:, :2].astype("i4")
    shares = softmax(np.take_along_axis(logits, choices, 1))
    gate, inner = np.split(np.einsum("mk,menk->men", x, up[choices]), 2, -1)
    wanted = np.einsum("me,mei,meki->mk", shares, silu(gate) * inner, down[choices])
    banks = lathe.Weights(up), lathe.Weights(down)
    assert_close(lathe.experts(x, *banks, logits=logits, top_k=2, renormalise=True), wanted, 1e-3)
    assert_close(lathe.experts(x, *banks, choices=choices, choice_weights=shares), wanted, 1e-3)
    with pytest.raises(TypeError, match="lathe.Weights"):
        lathe.experts(x, up, down, logits=logits, top_k=2)


def test_attention_appends_and_attends(random):
    q, k, v, caches = random(2, 4, 16), random(2, 2, 16), random(2, 2, 16), random(2, 2, 2, 8, 16)
    found = lathe.attention(q, *caches, np.int32([3, 8]), k=k, v=v)
    for row, length in enumerate([3, 8]):
        assert_close(caches[:, row, :, length - 1], np.stack([k[row], v[row]]))
        keys, values = caches[:, row, :, :length].repeat(2, 1)
        shares = softmax(np.einsum("hd,htd->ht", q[row], keys) / 4)
        assert_close(found[row], np.einsum("ht,htd->hd", shares, values))


def test_attention_over_pages_and_a_ragged_batch(random):
    q, caches, table = random(3, 1, 16), random(2, 4, 1, 2, 16), np.int32([[3, 1], [0, 2]])
    found = lathe.attention(
        q, *caches, np.int32([4, 1]), starts=np.int32([0, 2, 3]), page_table=table
    )
    for row, (sequence, seen) in enumerate([(0, 3), (0, 4), (1, 1)]):
        keys, values = caches[:, table[sequence]].reshape(2, 4, 16)[:, :seen]
        assert_close(found[row, 0], softmax(keys @ q[row, 0] / 4) @ values)


def test_norms_and_sampling(random):
    x, weight, residual = random(M, K), random(K), random(M, K)
    total = x + residual
    assert_close(lathe.norm(x, weight, residual=residual, sum=residual), rms_norm(total, weight))
    assert_close(residual, total)
    assert lathe.sample(x).tolist() == x.argmax(1).tolist()
    state = lathe.sampling(M, temperature=[0, 100, 100], top_k=[0, 2, 0], seed=5)
    drawn = np.stack([lathe.sample(x, state) for _ in range(40)], 1)
    assert set(drawn[0]) == {x[0].argmax()}
    assert set(drawn[1]) == set(np.argsort(x[1])[-2:])
    assert len(set(drawn[2])) > 10


def test_a_checkpoint_gives_its_weights(random, tmp_path):
    path, tensors = (
        tmp_path / "modèle 1.safetensors",
        {"up.weight": random(N, K), "up.bias": random(N)},
    )
    save_safetensors(path, tensors)
    checkpoint = lathe.load(path)
    assert (list(checkpoint), checkpoint.metadata) == (["up"], {"format": "pt"})
    assert "up.weight" in checkpoint and checkpoint.get("down") is None
    assert_close(checkpoint["up"].expand(), tensors["up.weight"])
    assert checkpoint.weights("up", "up").shape == (2 * N, K)
    assert_close(checkpoint.tensor("up.bias", "float16"), tensors["up.bias"].astype("e"), 0)
    np.save(tmp_path / "x.npy", np.asfortranarray(tensors["up.weight"]).astype(">f8"))
    assert_close(lathe.load(tmp_path / "x.npy").tensor(), tensors["up.weight"])
    with pytest.raises(KeyError, match="up"):
        checkpoint["upp"]
    with pytest.raises(FileNotFoundError, match="missing"):
        lathe.load(tmp_path / "missing")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(OSError, match="cut"):
        lathe.load(tmp_path / "cut")


def test_a_model_is_read_by_its_parts(random, tmp_path):
    block = {f"self_attn.{name}_proj": random(K, K) for name in "qkvo"}
    block |= {f"mlp.{name}_proj": random(K, K) for name in ("gate", "up", "down")}
    block |= {f"{name}_layernorm": random(K) for name in ("input", "post_attention")}
    tensors = {f"model.layers.0.{name}.weight": each for name, each in block.items()}
    tensors |= {"model.embed_tokens.weight": random(N, K), "model.norm.weight": random(K)}
    save_safetensors(tmp_path / "model.safetensors", tensors)
    config = {"model_type": "llama", "tie_word_embeddings": True, "num_attention_heads": 2}
    config |= {"hidden_size": K, "intermediate_size": K, "vocab_size": N, "num_hidden_layers": 1}
    config |= {"rope_theta": 256, "rms_norm_eps": 1e-5, "max_position_embeddings": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = lathe.load(tmp_path).model
    assert (model.info.head_size, model.vector("q")) == (16, None)
    assert_close(model.frequencies, 0.5 ** np.arange(8))
    assert_close(model.vector("attention_norm"), block["input_layernorm"])
    wanted = np.vstack([block["mlp.gate_proj"], block["mlp.up_proj"]])
    assert_close(model.weights("gate", "up").expand(), wanted)
    with pytest.raises(ValueError, match="order"):
        model.weights("up", "gate")


def test_collectives_of_one_rank(random, monkeypatch):
    need_cuda()
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    try:
        group = lathe.Communicator(lathe.Communicator.new_id(), 0, 1)
    except (lathe.UnsupportedError, lathe.NotFoundError) as error:
        pytest.skip(str(error).splitlines()[0])
    x, received = random(1, 6), np.zeros((1, 6), "f")
    assert_close(group.all_reduce(x, "max"), x)
    assert_close(group.all_gather(np.int8(x[0])), np.int8(x))
    assert_close(group.reduce_scatter(x), x[0])
    assert_close(group.all_to_all(group.broadcast(lathe.array(x)[:, ::2])), x[:, ::2])
    (alone,) = lathe.Communicator.for_devices([group.device])
    alone.exchange({0: x}, {0: received})
    assert_close(received, x)
    with pytest.raises(ValueError, match=r"\(6,\).*1 ranks"):
        group.reduce_scatter(x[0])
