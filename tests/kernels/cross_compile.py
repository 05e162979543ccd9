"""Compile every primitive and every kernel for an instruction set that this CPU need not have.

    python -m tests.kernels.cross_compile Avx512|AvxVnni|Avx2|Neon [--all-types]

Prints the words of the assembly. Kernels are found in the package, so a new one is covered without being listed.
"""

import importlib
import inspect
import itertools
import pkgutil
import re
import sys
import typing

from gguf import GGMLQuantizationType as Type
from llvmlite import binding as llvm
from llvmlite import ir

from llmchat.core.engine.cpu.kernels.simd import portable, target
from llmchat.core.engine.kernels import value as vector

target.ISA = ISA = next(isa for isa in target.BEST_FIRST if isa.__name__ == sys.argv[1])()

from llmchat.core.engine.cpu import kernels  # noqa: E402  they read the instruction set as they are imported
from llmchat.core.engine.cpu.kernels import jit, kv_format, rounding  # noqa: E402
from llmchat.core.engine.kernels import formats  # noqa: E402

# Arm is compiled for macOS, where LLVM calls more library functions than on Linux.
PLATFORM, TRIPLE, CPU = (
    ("darwin", "arm64-apple-darwin", "apple-m1") if "neon" in ISA.needs else ("linux", "x86_64-linux-gnu", "haswell")
)
TYPES = list(formats.FORMATS) if "--all-types" in sys.argv else [Type.IQ4_NL]


def examples(annotation):
    """Arguments for a function that makes kernels."""
    if annotation is Type:
        return TYPES
    if annotation is rounding.Rounding:
        return list(dict.fromkeys(rounding.Rounding.of(formats.FORMATS[kind]) for kind in TYPES))
    if annotation is kv_format.KvFormat:
        return [kv_format.KvFormat(16), kv_format.KvFormat(8)]
    if annotation is bool:
        return [False, True]
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    if typing.get_origin(annotation) is tuple:
        return [(example,) for example in examples(typing.get_args(annotation)[0])]
    if typing.get_args(annotation):  # X | None
        return examples(typing.get_args(annotation)[0])
    raise TypeError(f"Add examples of {annotation} here, since a kernel is made from one.")


def all_kernels():
    found = []
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        for thing in vars(importlib.import_module(module.name)).values():
            if isinstance(thing, jit.Kernel):
                found.append(thing)
            elif inspect.isfunction(inspect.unwrap(thing)) and thing.__annotations__.get("return") is jit.Kernel:
                choices = [examples(parameter.annotation) for parameter in inspect.signature(thing).parameters.values()]
                found += itertools.starmap(thing, itertools.product(*choices))
    return list({kernel.name: kernel for kernel in found}.values())


def primitives():
    """A module that uses each one, also those that the set only inherits and no kernel of today calls."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(vector.VOID, [vector.ADDRESS]), "primitives")
    builder = ir.IRBuilder(function.append_basic_block())
    memory = vector.Address(builder, function.args[0])
    words, floats = memory.load(vector.I32, ISA.rows), memory.load(vector.F32, ISA.rows)
    calls = {
        "dot_bytes": (words.view(ISA.partial), words, words),
        "dot_shorts": (words, words, words),
        "dot_floats": (floats, floats, floats),
        "look_up": (memory.load(vector.I8, 16), words),
        "gather": (list(range(256)), words.view(vector.I16)),
        "fma": (floats, floats, floats),
        "exp": (floats,),
        "sqrt": (memory.load(vector.F32),),
        "from_half": (memory.load(vector.I16, ISA.rows),),
        "to_half": (floats,),
        "pin": (words,),
        "pause": (memory.load(vector.I64),),
    }
    names = [name for name, thing in vars(portable.Portable).items() if inspect.isfunction(thing)]
    names.remove("spread_words")  # it has no instruction of its own, and every product uses it
    for index, name in enumerate(names):
        if result := getattr(ISA, name)(*calls[name]):
            (memory + 4 * ISA.rows * index).store(result)
    builder.ret_void()
    module.triple = TRIPLE
    return llvm.parse_assembly(str(module))


def target_machine(triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = ",".join(f"+{name}" for name in ISA.needs)
    return llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=3, jit=True)


def main():
    machine = target_machine(TRIPLE, CPU)
    machine.emit_assembly(primitives())
    words = set()
    for kernel in all_kernels():
        print(kernel.name, file=sys.stderr, flush=True)
        assembly = machine.emit_assembly(kernel.optimised(machine))
        # On macOS every name starts with an underscore; on x86 a callee's address is loaded first.
        used = set(re.findall(r"(?:\bbl?|,)\s+_([a-z_]\w+)(?:@|$)|movabsq\s+\$(\w+),", assembly, re.MULTILINE))
        outside = {name for pair in used for name in pair if name[:1].isidentifier() and f"{name}:" not in assembly}
        assert outside <= set(jit.library_functions(PLATFORM)), f"{kernel.name} needs {outside}"
        words |= set(re.findall("[a-z]+", assembly))
    print(*sorted(words))


if __name__ == "__main__":
    main()
