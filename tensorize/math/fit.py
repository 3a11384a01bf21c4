"""Fits the polynomials of the elementary functions. Needs mpmath: `python fit.py | rustfmt > src/tables.rs`."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.dps = 70
Curve = Callable[[mp.mpf], mp.mpf]
GRID = 240


def minimax(f: Curve, weight: Curve, low: float, high: float, terms: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients with the least largest weighted error, and that error, by Remez's exchange on a grid."""
    xs = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID)) ** 2 for i in range(GRID)]
    ys, ws = [f(x) for x in xs], [abs(weight(x)) for x in xs]
    nodes = [int((i + 0.3) * GRID / (terms + 0.8)) for i in range(terms + 1)]
    while True:
        rows = [[xs[i] ** k for k in range(terms)] + [(-1) ** n / ws[i]] for n, i in enumerate(nodes)]
        *coefficients, level = mp.lu_solve(rows, [ys[i] for i in nodes])
        errors = [w * (mp.fdot(coefficients, [x**k for k in range(terms)]) - y) for x, y, w in zip(xs, ys, ws)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.02 * abs(level):
            return coefficients, max(sizes)
        runs = groupby(enumerate(errors), key=lambda point: point[1] > 0)
        nodes = [max((i for i, _ in run), key=sizes.__getitem__) for _, run in runs]
        while len(nodes) > terms + 1:
            nodes.pop(0 if sizes[nodes[0]] < sizes[nodes[-1]] else -1)


def emit(name: str, comment: str, lists: list[list[mp.mpf]]) -> None:
    """Prints a plain list for double precision alone, or a table for both precisions."""
    print("".join(f"\n/// {line}" for line in comment.split("\n")))
    double = [float(c) for c in lists[-1]]
    if len(lists) == 1:
        print(f"pub const {name}: &[f64] = &{double};")
    else:
        single = [float(mp.nstr(c, 10)) for c in lists[0]]
        print(f"pub const {name}: Table = Table {{ single: &{single}, double: &{double} }};")


def fit(name: str, form: str, f: Curve, weight: Curve, *cases: tuple[float, float, int]) -> None:
    """Each case is an interval and a number of terms."""
    fits = [minimax(f, weight, *case) for case in cases]
    notes = [f"on [{low:.4g}, {high:.4g}] to {float(error):.0e}" for (low, high, _), (_, error) in zip(cases, fits)]
    emit(name, f"`{form}`,\n{' and '.join(notes)}.", [coefficients for coefficients, _ in fits])


def fit_odd(name: str, f: Curve, high: float, *terms: int) -> None:
    def quotient(z: mp.mpf) -> mp.mpf:
        return f(mp.sqrt(z)) / mp.sqrt(z)

    form = f"{name.lower()}(x) = x + x z P(z), z = x^2"
    fit(name, form, lambda z: (quotient(z) - 1) / z, lambda z: z / quotient(z), *[(0, high**2, n) for n in terms])


def pieces(x: mp.mpf, *widths: int) -> list[mp.mpf]:
    """Numbers of these many bits that add up to x."""
    parts: list[mp.mpf] = []
    for width in widths:
        parts.append(mp.fadd(x - sum(parts), 0, prec=width))
    return parts


def atanh_rest(z: mp.mpf) -> mp.mpf:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def erf_quotient(z: mp.mpf) -> mp.mpf:
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z)


def erfc_rest(u: mp.mpf) -> mp.mpf:
    t = u + 0.5
    x = 4 * t / (1 - t)
    return (mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1) / t


def stirling_rest(w: mp.mpf) -> mp.mpf:
    x = 1 / mp.sqrt(w)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def log_gamma_quotient(zero: int, t: mp.mpf) -> mp.mpf:
    return mp.loggamma(zero + t) / t


def main() -> None:
    print(
        "//! Written by `fit.py`. Polynomials are minimax fits, lowest power first. Where a comment has two intervals,"
    )
    print("//! the first is for single precision. Errors are those of the whole form, before any rounding.")
    print('\n#![expect(clippy::approx_constant, reason = "a fitted coefficient may be close to a known constant")]')
    print("\nuse crate::number::Table;")
    emit(
        "LN_2",
        "`log(2)`; the first piece times any exponent is exact.",
        [pieces(mp.ln2, 16, 24), pieces(mp.ln2, 42, 53)],
    )
    emit(
        "HALF_PI",
        "`pi / 2`; all pieces but the last, times a count below 2^13 or 2^24, are exact.",
        [pieces(mp.pi / 2, 11, 11, 11, 24), pieces(mp.pi / 2, 29, 29, 29, 53)],
    )
    emit("PI", "`pi`, in two pieces.", [pieces(mp.pi, 26, 53)])
    emit("LOG10_E", "`1 / log(10)`, in two pieces.", [pieces(1 / mp.ln10, 26, 53)])
    emit("TWO_THIRDS", "`2 / 3`, in two pieces.", [pieces(mp.mpf(2) / 3, 11, 53)])
    emit("STIRLING_OFFSET", "`(log(2 pi) - 1) / 2`, in two pieces.", [pieces((mp.log(2 * mp.pi) - 1) / 2, 26, 53)])

    fit(
        "EXP",
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r * r / mp.expm1(r),
        (-0.3467, 0.3467, 5),
        (-0.3467, 0.3467, 10),
    )
    fit(
        "LOG_DIRECT",
        "log1p(f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f * f / mp.log1p(f),
        (-0.2929, 0.4143, 8),
    )
    for name, terms in ("LOG", 7), ("LOG_SHORT", 4):
        fit(name, "2 atanh(s) = 2 s + s z P(z), z = s^2", atanh_rest, lambda z: z / 2, (0, 0.02944, terms))
    fit(
        "LOG_LONG",
        "2 atanh(s) = 2 s + 2 s^3 / 3 + s z^2 P(z), z = s^2",
        lambda z: (atanh_rest(z) - mp.mpf(2) / 3) / z,
        lambda z: z * z / 2,
        (0, 0.02944, 8),
    )
    fit_odd("SINH", mp.sinh, 1, 3, 7)
    fit_odd("SIN", mp.sin, 0.788, 3, 6)
    fit(
        "COS",
        "cos(x) = 1 + z P(z), z = x^2",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, 0.621, 4),
        (0, 0.621, 7),
    )
    fit_odd("TAN", mp.tan, 0.788, 6, 14)
    fit_odd("ASIN", mp.asin, 0.5, 5, 12)
    fit_odd("ATAN", mp.atan, 0.5, 5, 12)

    fit(
        "ERF",
        "erf(x) = x + x P(z), z = x^2",
        lambda z: erf_quotient(z) - 1,
        lambda z: 1 / erf_quotient(z),
        (0, 1, 6),
        (0, 1, 12),
    )
    fit(
        "ERF_TAIL",
        "erf(1 + t) = 1 - P(t)^8",
        lambda t: mp.erfc(1 + t) ** 0.125,
        lambda t: 8 * (mp.erfc(1 + t) * (1 + t**4)) ** 0.875,
        (0, 3, 7),
        (0, 5, 20),
    )
    fit(
        "ERFC",
        "erfc(x) = exp(-x^2) (1 + t P(u)) / (1 + 2 x), t = x / (x + 4), u = t - 1/2",
        erfc_rest,
        lambda u: u + 0.52,
        (-0.5, 0.225, 10),
        (-0.5, 0.375, 22),
    )
    fit(
        "STIRLING",
        "log_gamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(w) / x, w = 1 / x^2",
        stirling_rest,
        lambda w: mp.sqrt(w) + 0.01,
        (0, 1 / 64, 8),
    )
    for name, zero in ("LOG_GAMMA_AT_1", 1), ("LOG_GAMMA_AT_2", 2):
        quotient = partial(log_gamma_quotient, zero)
        fit(name, f"log_gamma({zero} + t) = t P(t)", quotient, lambda _: 2, (-1 / 16, 1 / 16, 13 - 2 * zero))
    fit(
        "SINC",
        "9! sin(x) / x = 362880 - 60480 z + 3024 z^2 - 72 z^3 + z^4 P(z), z = x^2",
        lambda z: (362880 * mp.sinc(mp.sqrt(z)) - 362880 + 60480 * z - 3024 * z**2 + 72 * z**3) / z**4,
        lambda z: z**4 / 362880,
        (0, 2.468, 7),
    )


if __name__ == "__main__":
    main()
