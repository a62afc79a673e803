"""Products of 8-bit matrices in JAX, which has no op that quantises."""

from ulpfuzz.strategies.case import Case

from .formula import Formula, Writers


def _product(left: str, right: str, dtype: str) -> str:
    return f'jnp.matmul({left}, {right}, preferred_element_type="{dtype}")'


def _scaled_mm(case: Case) -> Formula:
    # JAX promotes no float8 by itself.
    widened = ".astype(jnp.float16)" * (case.inputs["mat2"].dtype != case.dtype)
    total = f"{_product(f'input{widened}', f'mat2{widened}', 'float32')} * scale_a * scale_b"
    total += " + bias" * ("bias" in case.inputs)
    return Formula(
        [f'output = ({total}).astype("{case.params["out_dtype"]}")'], True, converts=False
    )


def _weight_only(case: Case) -> Formula:
    scaled = f"{_product('input', 'weight.T', 'float32')} * scales"
    return Formula([f"output = ({scaled}).astype(input.dtype)"], True, converts=False)


OPS: Writers = {
    "int_mm": lambda case: Formula(
        [f"output = {_product('input', 'mat2', 'int32')}"], converts=False
    ),
    "scaled_mm": _scaled_mm,
    "weight_int8pack_mm": _weight_only,
}
