"""The examples of the manual, the docstrings, the stubs, and how much of the C API the package has."""

import ast
import inspect
import keyword
import re
from pathlib import Path

import pytest
from helpers import ROOT, check_example, examples_in, save_safetensors

import lathe

# What Python does in another way.
LEFT_OUT = (
    r".*_(retain|release)",  # garbage collection
    r".*_device|kernel_program|image_get_desc|checkpoint_get_number",  # attributes
    r"(status|backend|vendor|device_kind|dtype|format|timing|energy_method|weights_format)_name",
    r"last_error|set_last_error",  # exceptions
    r"device_id_(equal|hash)|dtype_size",  # tuples and arrays know these
    r".*_copy_strided|buffer_(read|write)_async",  # copies of arrays, and registered memory
    r"weights_(create|check)",  # weights_stack does both
)


@pytest.mark.parametrize(
    "code",
    [*examples_in("README.md", with_cuda=False), *examples_in("docs/python.md", with_cuda=False)],
)
def test_an_example_prints_what_it_says(code, random, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = {"model.layers.0.mlp.up_proj.weight": random(16, 32)}
    save_safetensors(tmp_path / "model.safetensors", weights)
    check_example(code)


def test_all_that_is_public_has_a_docstring():
    public = {name: getattr(lathe, name) for name in lathe.__all__}
    for name, kind in list(public.items()):
        if inspect.isclass(kind) and not issubclass(kind, tuple):
            public |= {f"{name}.{key}": each for key, each in vars(kind).items() if key[0] != "_"}
    kinds = (type, property, classmethod, staticmethod, type(lambda: 0))
    assert not [
        name for name, each in public.items() if isinstance(each, kinds) and not each.__doc__
    ]


@pytest.mark.parametrize("module", [lathe._native, lathe._native.c], ids=["native", "capi"])
def test_a_stub_declares_what_its_module_has(module):
    stub = Path(lathe.prefix(), module.__name__.removeprefix("lathe.") + ".pyi")
    declared = {}
    for node in ast.parse(stub.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            declared[node.name] = node
        elif isinstance(node, ast.AnnAssign):
            declared[node.target.id] = node
    assert set(declared) == {name for name in vars(module) if name[0] != "_"} - {"c"}
    for name, node in declared.items():
        found = getattr(module, name)
        if isinstance(node, ast.ClassDef):
            fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
            assert set(fields) == set(getattr(found, "__match_args__", ())) - set(keyword.kwlist)
        elif isinstance(node, ast.FunctionDef) and "*args" not in found.__doc__:
            count = len(node.args.posonlyargs + node.args.args)
            assert count == found.__doc__.partition("->")[0].count(": "), name


def test_every_function_of_the_c_api_is_reached():
    headers = "".join(path.read_text() for path in ROOT.glob("include/lathe/*.h"))
    functions = set(re.findall(r"LATHE_API [^;(]*?lathe_(\w+)\(", headers))
    package = "".join(path.read_text() for path in ROOT.glob("python/lathe/**/*.py"))
    missing = functions - set(re.findall(r"\b_?c\.(\w+)", package))
    assert len(functions) > 200
    assert not [name for name in sorted(missing) if not re.fullmatch("|".join(LEFT_OUT), name)]
