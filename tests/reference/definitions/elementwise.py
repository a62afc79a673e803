"""Functions of each element."""

import mpmath as mp
import numpy as np


def each(function):
    return lambda input: np.vectorize(function, otypes=[object])(input)


def pointwise(function):
    def apply(**arguments):
        arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
        params = {k: v for k, v in arguments.items() if not isinstance(v, np.ndarray)}
        return np.vectorize(lambda *xs: mp.mpf(function(*xs, **params)), otypes=[object])(*arrays)

    return apply


def gelu(input, approximate):
    if approximate == "none":
        return each(lambda x: x * mp.ncdf(x))(input)
    k = mp.sqrt(2 / mp.pi)
    return each(lambda x: x / 2 * (1 + mp.tanh(k * (x + mp.mpf("0.044715") * x**3))))(input)


def div(input, other, rounding_mode):
    return each(
        {None: mp.mpf, "floor": mp.floor, "trunc": lambda q: mp.mpf(int(q))}[rounding_mode]
    )(input / other)


def clip(x, low, high):
    return min(max(x, -mp.inf if low is None else low), mp.inf if high is None else high)


def softplus(x):
    return mp.log(1 + mp.exp(x))


def prelu(input, weight):
    slope = weight.reshape(-1, *[1] * (input.ndim - 2)) if input.ndim > 1 else weight.item()
    return np.where(input > 0, input, input * slope)


def glu(input, dim):
    passed, gate = np.split(input, 2, dim)
    return passed / (1 + each(mp.exp)(-gate))


def to(input, dtype, saturate):
    """A reference is the value before its last rounding. `test_8_bits.py` has the other casts."""
    return each(lambda x: mp.mpf(int(x)))(input) if dtype.startswith("int") else input


IN_MPMATH = (
    "sign sqrt expm1 log1p log10 sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc"
    " erfinv floor ceil atan2 hypot digamma"
)
SCALAR = {
    **{name: getattr(mp, name) for name in IN_MPMATH.split()},
    "neg": lambda x: -x,
    "square": lambda x: x * x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "lgamma": lambda x: mp.log(abs(mp.gamma(x))),
    "sinc": mp.sincpi,
    "logit": lambda x: mp.log(x / (1 - x)),
    "round": mp.nint,
    "trunc": int,
    "frac": lambda x: x - int(x),
    "clamp": lambda x, min, max: clip(x, min, max),
    "sub": lambda x, y, alpha: x - alpha * y,
    "floor_divide": lambda x, y: mp.floor(x / y),
    "fmod": lambda x, y: x - y * int(x / y),
    "remainder": lambda x, y: x - y * mp.floor(x / y),
    **dict.fromkeys(("maximum", "fmax"), max),
    **dict.fromkeys(("minimum", "fmin"), min),
    "pow": mp.power,
    "xlogy": lambda x, y: x * mp.log(y),
    "copysign": lambda x, y: abs(x) * mp.sign(y),
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
    "logaddexp2": lambda x, y: mp.log(2**x + 2**y, 2),
    "i0": lambda x: mp.besseli(0, x),
    "addcmul": lambda x, a, b, value: x + value * a * b,
    "addcdiv": lambda x, a, b, value: x + value * a / b,
    "lerp": lambda x, y, w: x + w * (y - x),
    "relu6": lambda x: clip(x, 0, 6),
    "selu": lambda x: (
        mp.mpf("1.0507009873554804934193")
        * (x if x > 0 else mp.mpf("1.6732632423543772848170") * mp.expm1(x))
    ),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "mish": lambda x: x * mp.tanh(softplus(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "logsigmoid": lambda x: -softplus(-x),
    "hardsigmoid": lambda x: mp.mpf(clip(x + 3, 0, 6)) / 6,
    "hardswish": lambda x: x * clip(x + 3, 0, 6) / 6,
    "tanhshrink": lambda x: x - mp.tanh(x),
    "leaky_relu": lambda x, negative_slope: x if x > 0 else negative_slope * x,
    "elu": lambda x, alpha: x if x > 0 else alpha * mp.expm1(x),
    "celu": lambda x, alpha: x if x > 0 else alpha * mp.expm1(x / alpha),
    "softplus": lambda x, beta, threshold: x if x * beta > threshold else softplus(beta * x) / beta,
    "hardtanh": lambda x, min_val, max_val: clip(x, min_val, max_val),
    "softshrink": lambda x, lambd: x - clip(x, -lambd, lambd),
    "hardshrink": lambda x, lambd: x if abs(x) > lambd else 0,
    "threshold": lambda x, threshold, value: x if x > threshold else value,
}

DEFINITIONS = {
    **{name: pointwise(function) for name, function in SCALAR.items()},
    "add": lambda input, other, alpha: input + other * mp.mpf(alpha),
    "mul": lambda input, other: input * other,
    "div": div,
    "abs": each(abs),
    "exp": each(mp.exp),
    "log": each(mp.log),
    "tanh": each(mp.tanh),
    "sigmoid": each(lambda x: 1 / (1 + mp.exp(-x))),
    "relu": each(lambda x: max(x, mp.mpf(0))),
    "gelu": gelu,
    "prelu": prelu,
    "glu": glu,
    "to": to,
}
