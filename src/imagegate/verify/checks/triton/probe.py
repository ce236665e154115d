"""Triton kernels compile to machine code for each declared GPU, each in a process of its own."""

import fnmatch
import importlib
import inspect
import operator
import os
import tempfile
from functools import partial
from typing import Any

from imagegate.verify.probes.isolation import conclusive, isolated
from imagegate.verify.probes.report import Answer, answer

# KiB for one block, from the CUDA programming guide. Triton compares with it only at the launch.
_SHARED_MEMORY = {70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 120: 99}


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the kernels."""
    # With no driver, vLLM puts a dummy in Triton's place, unless the GPUs are hidden on purpose.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="0", TRITON_CACHE_DIR=tempfile.mkdtemp())
    kernels, architectures = request["kernels"], request["architectures"]
    problems: list[str] = []
    for module in dict.fromkeys(kernel["name"].partition(":")[0] for kernel in kernels):
        own = [kernel for kernel in kernels if kernel["name"].startswith(f"{module}:")]
        outcome = isolated(partial(_module_problems, module, own, architectures))
        problems += [f"{module} does not import: {outcome.failure}"] if outcome.failure else outcome.value
    compiled = "1 kernel compiles" if len(kernels) == 1 else f"{len(kernels)} kernels compile"
    return answer(f"{compiled} for {', '.join(architectures)}", problems, conclusive=conclusive(problems))


def _module_problems(name: str, kernels: list[dict[str, Any]], architectures: list[str]) -> list[str]:
    importlib.import_module("triton")
    module, problems = importlib.import_module(name), []
    for kernel in kernels:
        failures: dict[str, list[str]] = {}
        for architecture in architectures:
            # A fault in the compiler aborts the process.
            outcome = isolated(partial(_compile, module, kernel, int(architecture.removeprefix("sm_"))))
            if failure := outcome.failure or outcome.value:
                failures.setdefault(failure, []).append(architecture)
        problems += [f"{kernel['name']} fails for {', '.join(gpus)}: {why}" for why, gpus in failures.items()]
    return problems


def _compile(module: Any, kernel: dict[str, Any], capability: int) -> str | None:
    """Returns why the kernel would not run, or None if it compiled."""
    triton, runtime = importlib.import_module("triton"), importlib.import_module("triton.runtime")
    function, tuned = operator.attrgetter(kernel["name"].partition(":")[2])(module), None
    while isinstance(function, (runtime.Autotuner, runtime.Heuristics)):
        tuned = function.configs[0] if isinstance(function, runtime.Autotuner) else tuned
        function = function.fn
    if not isinstance(function, runtime.JITFunction):
        return "it is no function under @triton.jit"
    signature, constants = _arguments(function, kernel, tuned.kwargs if tuned else {}, triton.language)
    options = {"num_warps": tuned.num_warps, "num_stages": tuned.num_stages} if tuned else {}
    target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", capability, 32)
    try:
        source = importlib.import_module("triton.compiler").ASTSource(function, signature, constants)
        compiled = triton.compile(source, target=target, options=options)
    except triton.CompilationError as error:
        print(error)
        return _cause(error)
    shared, most = compiled.metadata.shared, _SHARED_MEMORY.get(capability)
    print(
        f"{kernel['name']} for sm_{capability}: {len(compiled.asm['cubin'])} bytes, {shared} of shared memory"
    )
    # The autotuner passes over a configuration that does not fit.
    if most and not tuned and shared > most << 10:
        return f"it needs {shared >> 10} KiB of shared memory, and a block has {most}"
    return None


def _arguments(
    function: Any, kernel: dict[str, Any], tuned: dict[str, Any], language: Any
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each parameter's type, and the values of those that are compiled in."""
    types, given = kernel.get("signature", {}), kernel.get("constants", {})
    if unknown := [key for key in (*types, *given) if not fnmatch.filter(function.arg_names, key)]:
        raise TypeError(f"it has no parameter {', '.join(unknown)}, only {', '.join(function.arg_names)}")
    signature, constants, lacking = {}, {}, []
    for parameter in function.params:
        name = parameter.name
        if name in given or parameter.is_constexpr:
            value = given.get(name, tuned.get(name, parameter.default))
            is_type = isinstance(value, str) and value.startswith("tl.")
            signature[name], constants[name] = "constexpr", getattr(language, value[3:]) if is_type else value
            lacking += [f"{name} in `constants`"] if value is inspect.Parameter.empty else []
        elif keys := [key for key in (name, *types) if key in types and fnmatch.fnmatchcase(name, key)]:
            signature[name] = types[keys[0]]
        else:
            lacking.append(f"{name} in `signature`")
    if lacking:
        raise TypeError(f"the stage does not give {', '.join(lacking)}")
    return signature, constants


def _cause(error: Any) -> str:
    """Triton wraps an error once for each call that led to it, and puts the message after the source."""
    line = ""
    while True:
        if getattr(error, "src", None) and hasattr(error.node, "lineno"):
            line = error.src.splitlines()[error.node.lineno - 1].strip()
        if error.__cause__ is None:
            break
        error = error.__cause__
    message = getattr(error, "error_message", None) or f"{type(error).__name__}: {error}"
    return f"{' '.join(message.split())[:500]}, in `{line}`"
