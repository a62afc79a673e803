"""Losses, composed from JAX's elementwise ops. Core JAX has none."""

from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import filled, unless
from .formula import Formula, Writers

_HUBER = (
    "jnp.where(abs(gap) < LIMIT, gap.clip(-LIMIT, LIMIT) ** 2 / 2, LIMIT * (abs(gap) - LIMIT / 2))"
)
_LOSSES = {
    "mse_loss": "gap * gap",
    "l1_loss": "jnp.abs(gap)",
    "huber_loss": _HUBER.replace("LIMIT", "{delta}"),
    "smooth_l1_loss": _HUBER.replace("LIMIT", "{beta}") + " / {beta}",
    "binary_cross_entropy_with_logits": "(1 - target) * input - jax.nn.log_sigmoid(input)",
    "kl_div": "jax.scipy.special.xlogy(target, target) - target * input",
}
_REDUCED = {"none": "", "sum": ".sum()", "mean": ".mean()"}


def _loss(template: str, case: Case) -> Formula:
    params = case.params
    plain = len(case.inputs) == 2 and params.get("beta") != 0 and not params.get("log_target")
    unless(plain and params["reduction"] in _REDUCED, "the composition has no such option")
    lines = [f"output = ({filled(template, case)}){_REDUCED[params['reduction']]}"]
    return Formula(["gap = input - target"] * ("gap" in template) + lines, composed=True)


OPS: Writers = {op: partial(_loss, template) for op, template in _LOSSES.items()}
