"""A Llama model with a paged KV cache, written with `relax.frontend.nn`, and its calls."""

from dataclasses import dataclass

import numpy as np
import tvm
from tvm import relax, te, tirx
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op
from tvm.relax.frontend.nn.llm.kv_cache import PagedKVCache, TIRPagedKVCache
from tvm_ffi import Shape

from support import relax_faults as faults

DTYPE = "float16"
ATTENTION_KERNEL = "batch_decode_paged_kv_cpu"


@dataclass(frozen=True)
class Config:
    """The names are those of a Llama's `config.json`."""

    vocab_size: int = 50
    hidden_size: int = 32
    intermediate_size: int = 48
    num_hidden_layers: int = 1
    num_attention_heads: int = 2
    num_key_value_heads: int = 1
    rms_norm_eps: float = 1e-5
    rope_theta: float = 10_000

    @property
    def head_size(self):
        return self.hidden_size // self.num_attention_heads


class Layer(nn.Module):
    def __init__(self, config):
        width, self.config = config.hidden_size, config
        self.heads = config.num_attention_heads + 2 * config.num_key_value_heads
        self.input_layernorm = nn.RMSNorm(width, -1, config.rms_norm_eps, bias=False)
        self.qkv_proj = nn.Linear(width, self.heads * config.head_size, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)
        self.post_attention_layernorm = nn.RMSNorm(width, -1, config.rms_norm_eps, bias=False)
        self.gate_up_proj = nn.Linear(width, 2 * config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, width, bias=False)

    def forward(self, x, cache, index):
        size, heads = self.config.head_size, self.config.num_attention_heads
        qkv = self.qkv_proj(self.input_layernorm(x))
        qkv = op.reshape(qkv, (*x.shape[:2], self.heads, size))
        attended = cache.attention_with_fused_qkv(index, qkv, heads, sm_scale=size**-0.5)
        x = x + self.o_proj(op.reshape(attended, x.shape))
        gate, up = op.split(self.gate_up_proj(self.post_attention_layernorm(x)), 2, axis=-1)
        return x + self.down_proj(op.silu(gate) * up)


def _last_token(x):
    return te.compute((1, 1, x.shape[2]), lambda b, _, k: x[b, x.shape[1] - 1, k], name="last")


class Llama(nn.Module):
    def __init__(self, config):
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList([Layer(config) for _ in range(config.num_hidden_layers)])
        self.norm = nn.RMSNorm(config.hidden_size, -1, config.rms_norm_eps, bias=False)

    def embed(self, ids: nn.Tensor):
        return self.embed_tokens(ids)

    def prefill(self, x: nn.Tensor, cache: PagedKVCache):
        return self._logits(op.tensor_expr_op(_last_token, "last", [self._body(x, cache)])), cache

    def decode(self, x: nn.Tensor, cache: PagedKVCache):
        return self._logits(self._body(x, cache)), cache

    def _body(self, x, cache):
        for index, layer in enumerate(self.layers):
            x = layer(x, cache, index)
        return self.norm(x)

    def _logits(self, x):
        return op.matmul(x, op.permute_dims(self.embed_tokens.weight), out_dtype="float32")

    def create_cache(self, batch: tirx.Var, length: tirx.Var, chunk: tirx.Var, page: tirx.Var):
        config = self.config
        return TIRPagedKVCache(
            attn_kind="mha",
            max_batch_size=batch,
            max_total_seq_len=length,
            prefill_chunk_size=chunk,
            page_size=page,
            support_sliding_window=0,
            layer_partition=relax.ShapeExpr([0, config.num_hidden_layers]),
            num_hidden_layers=config.num_hidden_layers,
            num_attention_heads=config.num_attention_heads,
            num_key_value_heads=config.num_key_value_heads,
            qk_head_dim=config.head_size,
            v_head_dim=config.head_size,
            mla_original_qk_head_dim=0,
            mla_original_v_head_dim=0,
            rope_mode=1,
            rope_scale=1,
            rope_theta=config.rope_theta,
            rope_scaling={},
            rope_ext_factors=tirx.IntImm("int64", 0),
            rotary_dim=config.head_size,
            dtype=DTYPE,
            target=tvm.target.Target("llvm"),
            enable_disaggregation=False,
        )


def exported(config):
    """The module, and the shape of each weight by its name."""
    packed = {"$": {"param_mode": "packed", "effect_mode": "none"}}
    cache, model = nn.spec.Object(object_type=PagedKVCache), Llama(config)

    def step(length):
        return {"x": nn.spec.Tensor([1, length, config.hidden_size], DTYPE), "cache": cache}

    sizes = dict.fromkeys(["batch", "length", "chunk", "page"], int)
    model.to(DTYPE)
    module, weights = model.export_tvm(
        {
            "embed": {"ids": nn.spec.Tensor([1, "seq_len"], "int32"), **packed},
            "prefill": {**step("seq_len"), **packed},
            "decode": {**step(1), **packed},
            "create_cache": {**sizes, "$": {"param_mode": "none", "effect_mode": "none"}},
        }
    )
    return module, {name: tuple(map(int, weight.shape)) for name, weight in weights}


def random_weights(shapes):
    random = np.random.default_rng(0)
    arrays = (
        random.normal(0, shape[1] ** -0.5, shape) if shape[1:] else np.ones(shape)
        for shape in shapes.values()
    )
    return [tvm.runtime.tensor(array.astype(DTYPE)) for array in arrays]


def generate(vm, weights, prompt=(3, 1, 4, 15, 9), decodes=4, chunks=1):
    """Prefills and some decodes. Returns the likeliest token after each."""

    def runtime(name):
        return tvm.get_global_func(f"vm.builtin.kv_state_{name}")

    cache = vm["create_cache"](Shape([1]), Shape([128]), Shape([64]), Shape([16]))
    runtime("add_sequence")(cache, 0)
    tokens = []
    for name in ["prefill"] * chunks + ["decode"] * decodes:
        ids = list(prompt) if name == "prefill" else tokens[-1:]
        x = vm["embed"](tvm.runtime.tensor(np.array([ids], "int32")), weights)
        runtime("begin_forward")(cache, Shape([0]), Shape([len(ids)]))
        logits, cache = vm[name](x, cache, weights)
        runtime("end_forward")(cache)
        tokens.append(int(logits.numpy().argmax()))
    return tokens


def compiled(module, kernel_fault=None):
    module = relax.get_pipeline("zero")(module)
    with faults.planted_after("tirx.FlattenBuffer" if kernel_fault else None, kernel_fault):
        return tvm.compile(module, "llvm")


def wrong_decode():
    """Makes the last residual of `decode` a subtraction, and leaves `prefill` alone."""

    @tvm.transform.module_pass(opt_level=0, name=faults.PLANTED)
    def plant(module, _):
        def is_add(value):
            return getattr(value, "op", None) == tvm.ir.Op.get("relax.add")

        module, bindings = module.clone(), module["decode"].body.blocks[0].bindings
        last = [binding.value for binding in bindings if is_add(binding.value)][-1]

        @relax.expr_functor.mutator
        class Subtract(relax.PyExprMutator):
            def visit_call_(self, call):
                visited = self.visit_expr_post_order(call)
                return relax.op.subtract(*visited.args) if call.same_as(last) else visited

        module["decode"] = Subtract(module).visit_expr(module["decode"])
        return module

    return plant


def wrong_attention():
    """Scales a store in the kernel with which the cache attends in a decode."""
    return faults.in_kernel(
        ATTENTION_KERNEL, "BufferStore", faults.store_scaled(1.05), which=lambda count: count - 2
    )
