"""The sections of the pages on performance: what each needs, and what makes its table."""

from collections.abc import Callable
from dataclasses import dataclass

from machine import Device

from figures import (
    Measured,
    Report,
    attention_tables,
    experts_tables,
    model_tables,
    python_tables,
    quantised_tables,
    runtime_tables,
    tables,
)


@dataclass(frozen=True)
class Section:
    table: Callable[[list[Report]], str]
    backend: str = "cuda"
    kind: str = "GPU"
    libraries: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()  # Python's
    programs: tuple[str, ...] = ()  # in the build folder
    tools: tuple[str, ...] = ()  # on the PATH
    runs: int = 1

    def runs_on(self, device: Device) -> bool:
        return bool(device["backend"] == self.backend and device["kind"] == self.kind)


SECTIONS = {
    "layer": Section(tables.llama_layer),
    "decode": Section(tables.decode),
    "conditions": Section(tables.conditions),
    "batches": Section(tables.row_each),
    "models": Section(tables.models),
    "random": Section(tables.random_shapes),
    "narrow": Section(tables.narrow),
    "shapes": Section(tables.row_each),
    "epilogues": Section(tables.row_each),
    "rms-norm": Section(tables.rms_norm, modules=("torch", "lathe")),
    "planning": Section(tables.planning),
    "overhead": Section(tables.overhead, programs=("benchmarks/overhead",)),
    "meter": Section(tables.meter, programs=("benchmarks/energy_accuracy",)),
    "other-kernels": Section(tables.other_kernels),
    "opencl-gpu": Section(tables.opencl_gpu, "opencl", libraries=("libclblast.so.1",)),
    "opencl-cpu": Section(
        tables.opencl_cpu, "opencl", "CPU", ("libclblast.so.1", "libopenblas.so.0"), runs=5
    ),
    "int4": Section(quantised_tables.int4, modules=("torch",)),
    "int4-energy": Section(quantised_tables.energy),
    "formats": Section(quantised_tables.formats),
    "fp8": Section(quantised_tables.contests, modules=("torch",)),
    "quantised-planning": Section(quantised_tables.planning),
    "packing": Section(quantised_tables.packing, programs=("benchmarks/packing",)),
    "quantised-cpu": Section(quantised_tables.on_a_cpu, "opencl", "CPU", runs=3),
    "experts": Section(experts_tables.with_peers, modules=("torch",)),
    "experts-alone": Section(experts_tables.alone),
    "attention": Section(attention_tables.attention, modules=("torch",)),
    "whole-models": Section(
        model_tables.beside_llama_cpp,
        modules=("numpy",),
        programs=("benchmarks/models",),
        tools=("llama-bench", "llama-batched-bench"),
    ),
    "agreement": Section(
        model_tables.agreement, modules=("torch", "transformers"), programs=("examples/llama",)
    ),
    "agreement-cpu": Section(
        model_tables.agreement,
        "opencl",
        "CPU",
        modules=("torch", "transformers", "gguf", "accelerate", "sentencepiece"),
        programs=("examples/llama",),
        tools=("hf", "convert_hf_to_gguf.py", "llama-quantize"),
    ),
    "rows": Section(model_tables.rows, programs=("benchmarks/rows",)),
    "python": Section(python_tables.package, modules=("torch", "transformers", "cupy", "lathe")),
    "copies": Section(runtime_tables.copies, programs=("benchmarks/copies",)),
    "pipeline": Section(runtime_tables.pipeline, programs=("examples/pipeline",)),
    "profile": Section(runtime_tables.profiled_step, programs=("benchmarks/models",)),
    "profiling-cost": Section(runtime_tables.profiling_cost, programs=("benchmarks/profiling",)),
}


def caption(measured: Measured) -> str:
    """The hardware and the peers' releases, since sections may be measured apart."""
    device = measured["device"]
    cases = tables.cases_of(measured["reports"])
    peers = (peer for case in cases for peer in [case.get("dense"), *tables.peers_of(case)] if peer)
    releases = dict.fromkeys(
        f"{peer.get('library', peer['name'])} {peer['version']}"
        for peer in peers
        if peer["version"]
    )
    parts = [device["name"], f"{device['platform']} {device['driver']}", *releases]
    if device["kind"] == "CPU":
        parts.insert(1, f"{device['compute_units']} cores")
    return f"<sub>{', '.join(parts)}</sub>"


def results_text(name: str, measured: Measured) -> str:
    return f"{SECTIONS[name].table(measured['reports'])}\n\n{caption(measured)}"
