"""Compiling a kernel's Python source, through numba, to an LLVM module that stands alone."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending, types

from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.value import ADDRESS, F32, I32, I64, VOID, Address, Value

# No exceptions, no allocation and no wrappers, so that the code needs nothing of numba's or Python's at run time.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_numbers = itertools.count()
_vector_code: list[Any] = []  # a function for each intrinsic that the kernel being compiled calls


extending.register_jitable(**OPTIONS)(formulas.rotated)  # plain arithmetic, whose loops numba vectorises itself


def numba_type(kind: Any) -> Any:
    scalars = {None: types.none, int: types.int64, bool: types.boolean, float: types.float32}
    return scalars[kind] if kind in scalars else types.CPointer(getattr(types, kind.element))


@extending.type_callable(operator.add)  # type: ignore[untyped-decorator]
def _type_pointer_sum(context: Any) -> Callable[[Any, Any], Any]:
    return lambda pointer, count: pointer if isinstance(pointer, types.CPointer) else None


@extending.lower_builtin(operator.add, types.CPointer, types.Integer)  # type: ignore[untyped-decorator]
def _pointer_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


def register_intrinsic(emit: Callable[..., Any], result: type | None) -> None:
    class Template(numba.core.typing.templates.AbstractTemplate):  # type: ignore[misc]
        key = emit

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return numba_type(result)(*arguments)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Give numba only a call, or it would optimise and compile the vector code before we do both again."""
        name, returned = f"vector{next(_numbers)}", context.get_value_type(signature.return_type)
        kind = ir.FunctionType(returned, [argument.type for argument in arguments])
        function = ir.Function(ir.Module(), kind, name)
        inner = ir.IRBuilder(function.append_basic_block())
        kinds = [Address if isinstance(kind, types.CPointer) else Value for kind in signature.args]
        value = emit(*(kind(inner, argument) for kind, argument in zip(kinds, function.args, strict=True)))
        inner.ret(inner.bitcast(value.ir, returned) if result else returned(None))
        function.attributes.add("alwaysinline")
        _vector_code.append(function)
        llvm.add_symbol(name, 1)  # numba's own machine code is linked, but never run
        return builder.call(ir.Function(builder.module, kind, name), arguments)

    numba.core.typing.templates.infer_global(emit, types.Function(Template))
    extending.lower_builtin(emit, types.VarArg(types.Any))(lower)


def _entry(name: str, parameters: list[Any]) -> Any:
    """Make the function that reads a kernel's arguments from an array of words and calls it."""
    module = ir.Module()
    kinds = [{float: F32, int: I64}.get(kind, ADDRESS) for kind in parameters]
    kernel = ir.Function(module, ir.FunctionType(I32, [ADDRESS, ADDRESS, *kinds]), name)
    entry = ir.Function(module, ir.FunctionType(VOID, [ADDRESS, I64, ADDRESS]), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())
    words, *arguments = entry.args
    for index, kind in enumerate(kinds[2:]):
        word = Address(builder, words) + 8 * index
        arguments.append(builder.fptrunc(word.load(ir.DoubleType()).ir, F32) if kind == F32 else word.load(kind).ir)
    unused = builder.bitcast(builder.alloca(ADDRESS), ADDRESS)  # where numba puts a result, and an exception
    builder.call(kernel, [unused, unused, *arguments])
    builder.ret_void()
    return entry


def compile_function(kernel: Callable[..., None], parameters: list[Any], machine: Any) -> Any:
    _vector_code.clear()
    signature = types.none(*map(numba_type, parameters))
    (compiled,) = numba.njit(signature, **OPTIONS)(kernel).overloads.values()
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for function in (*_vector_code, _entry(compiled.fndesc.mangled_name, parameters)):
        function.module.triple, function.module.data_layout = module.triple, module.data_layout
        module.link_in(llvm.parse_assembly(str(function.module)))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "entry":
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False  # numba has done these
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
