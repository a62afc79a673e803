"""A factorisation has many right answers, so a case returns what they all have in common.

Those are the products that give the matrix back, and the properties that define each factor. The
statistics that a norm saves for its backward pass also differ between devices.
"""

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import portable

_PLAIN = ("return {call}",)
_ALONE = ("{input} = {input}.clone()", *_PLAIN)
"""For a function that takes its input's memory as it lies, with any guards and shared places."""
_FACTORS = "{call}[:2]"
_LU = (
    f"packed, pivots = {_FACTORS}",
    "p, lower, upper = torch.lu_unpack(packed, pivots)",
    "return p @ lower @ upper",
)
_LDL = (
    f"packed, pivots = {_FACTORS}",
    "eye = torch.eye(packed.shape[-1], dtype=packed.dtype, device=packed.device).expand_as(packed)",
    "return torch.linalg.ldl_solve(packed, pivots, eye, hermitian=hermitian)",
)
_QR = ("q, r = {call}", "return (q @ r, (q.mH @ q).detach(), r.tril(-1))")
_SCALED = "u[..., :s.shape[-1]] * s.unsqueeze(-2)"
_SQUARES = "({0}.mH @ {0}).detach(), ({1}.mH @ {1}).detach()"
_SAVED = "normed, mean, spread = {call}"
_KEPT = "return (normed, mean{0}.to(normed.dtype), spread{0}.to(normed.dtype))"
_IF_TRAINING = _SAVED, _KEPT.format("[:mean.shape[0] * training]")
_NORMS = {
    "native_layer_norm": (_SAVED, _KEPT.format("")),
    "_batch_norm_with_update": (f"{_SAVED}[:3]", _KEPT.format("")),
    **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit"), _IF_TRAINING),
}
"""A GPU saves them in float32, and also when it is not training."""
_LINES = {
    **dict.fromkeys(("lu", "linalg.lu_factor", "linalg.lu_factor_ex"), _LU),
    **dict.fromkeys(("linalg.ldl_factor", "linalg.ldl_factor_ex"), _LDL),
    **dict.fromkeys(("qr", "linalg.qr"), _QR),
    "linalg.lu": (
        "p, lower, upper = {call}",
        "return (p @ lower @ upper, lower.triu(), upper.tril(-1))",
    ),
    "geqrf": (
        "packed, tau = {call}",
        "q = torch.linalg.householder_product(packed[..., :tau.shape[-1]], tau)",
        "return q @ packed[..., :tau.shape[-1], :].triu()",
    ),
    "linalg.svd": (
        "u, s, vh = {call}",
        f"return ({_SCALED} @ vh[..., :s.shape[-1], :], s, {_SQUARES.format('u', 'vh.mH')})",
    ),
    "svd": (
        "u, s, v = {call}",
        f"return ({_SCALED} @ v[..., :s.shape[-1]].mH, s, {_SQUARES.format('u', 'v')})",
    ),
    "linalg.eigh": ("w, v = {call}", "return (v * w.unsqueeze(-2) @ v.mH, w, (v.mH @ v).detach())"),
    "linalg.eig": (
        "w, v = {call}",
        "return (v * w.unsqueeze(-2) @ torch.linalg.inv(v), (v.conj() * v).real.sum(-2))",
    ),
    "linalg.eigvals": ("w = {call}", "return (w.sum(-1), (w * w).sum(-1), w.prod(-1))"),
    "linalg.lstsq": ("solution = {call}[0]", "return {input} @ solution"),
}


def lines_for(op: str, call: str, input: str) -> tuple[str, ...]:
    usual = _ALONE if op.startswith(("as_strided", "resize", "stft")) else _PLAIN
    return tuple(line.format(call=call, input=input) for line in (_LINES | _NORMS).get(op, usual))


def has_no_slope(case: Case) -> bool:
    """Factors have none at equal pivots or singular values, which repeated entries bring."""
    values = [portable(own.array) for own in case.operands.values()] if case.op in _LINES else []
    return any(2 * np.unique(own).size < own.size for own in values)
