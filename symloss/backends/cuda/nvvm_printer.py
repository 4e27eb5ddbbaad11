"""The scalar printer, with the few operations that NVVM needs spelled in its own way."""

from collections.abc import Sequence

from llvmlite import ir

from symloss.backends.llvm_printer import LlvmPrinter

# NVVM lacks these intrinsics of LLVM, and has them in its own library.
_LIBRARY = {
    f"llvm.{name}.f{bits}": f"__nv_{name}{suffix}"
    for name in ("fabs", "rint", "copysign")
    for bits, suffix in ((32, "f"), (64, ""))
}


class NvvmPrinter(LlvmPrinter):
    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        return super().call(_LIBRARY.get(name, name), result, *args)

    def multiply(self, a: ir.Value, b: ir.Value) -> ir.Value:
        # NVVM would fuse a plain product with the sum that follows it.
        return self.call(
            "__nv_fmul_rn" if a.type == ir.FloatType() else "__nv_dmul_rn", a.type, a, b
        )

    def negative(self, x: ir.Value) -> ir.Value:
        return self.builder.fsub(x.type(-0.0), x)

    def ptx(self, text: str, constraints: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [x.type for x in args])
        return self.builder.asm(signature, text, constraints, args, result == ir.VoidType())

    def vector(self, values: Sequence[ir.Value]) -> ir.Value:
        vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
        for index, value in enumerate(values):
            vector = self.builder.insert_element(vector, value, ir.IntType(32)(index))
        return vector
