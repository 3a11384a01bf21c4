//! Powers. They use the same multiplications as flang's own code, so that both round alike.

use fxla_ir::{Binary, Compare, Function, Graph, Loop, Op, Type, Unary, Value};

/// `base ** exponent` for an integer exponent: squares of the base, multiplied from the exponent's lowest bit up.
pub fn whole(graph: &mut Graph, base: Value, exponent: Value) -> Value {
    let ty = graph.ty(base);
    let counter = graph.ty(exponent);
    let power = match graph.as_int(exponent) {
        Some(n) => unrolled(graph, base, n.unsigned_abs()),
        None => looped(graph, base, exponent),
    };
    let one = graph.number(ty, 1);
    let zero = graph.number(counter, 0);
    let inverse = if ty.is_integer() {
        // The inverse of an integer power is zero unless the base is 1 or -1. The power itself may have wrapped.
        let size = graph.unary(Unary::Abs, base);
        let nothing = graph.number(ty, 0);
        let unit = graph.compare(Compare::Eq, size, one);
        graph.select(unit, power, nothing)
    } else if ty.is_complex() {
        graph.math(Function::Divide, &[one, power])
    } else {
        graph.div(one, power)
    };
    let negative = graph.compare(Compare::Lt, exponent, zero);
    graph.select(negative, inverse, power)
}

fn unrolled(graph: &mut Graph, mut square: Value, mut bits: u64) -> Value {
    let mut power = None;
    while bits > 0 {
        if bits & 1 == 1 {
            power = Some(power.map_or(square, |power| graph.mul(power, square)));
        }
        square = graph.mul(square, square);
        bits >>= 1;
    }
    power.unwrap_or_else(|| graph.number(graph.ty(square), 1))
}

fn looped(graph: &mut Graph, base: Value, exponent: Value) -> Value {
    let ty = graph.ty(base);
    let counter = graph.ty(exponent);
    let mut first = vec![graph.number(ty, 1), base, graph.unary(Unary::Abs, exponent)];
    // Multiplying by a complex one would change signed zeros and infinities, so the first factor is taken as it is.
    first.extend(ty.is_complex().then(|| graph.bool(false)));
    let vars: Vec<_> = first.iter().map(|_| graph.fresh_var()).collect();
    let now: Vec<Value> =
        vars.iter().zip(&first).map(|(&var, &value)| graph.insert(Op::Var(var, graph.ty(value)))).collect();
    let power = now[0];
    let square = now[1];
    let bits = now[2];
    let lowest = graph.with(bits, Binary::And, 1);
    let zero = graph.number(counter, 0);
    let odd = graph.convert(Type::Bool, lowest);
    let product = graph.mul(power, square);
    let product = now.get(3).map_or(product, |&started| graph.select(started, product, square));
    let mut next = vec![
        graph.select(odd, product, power),
        graph.mul(square, square),
        graph.with(bits, Binary::ShiftRightLogical, 1),
    ];
    next.extend(now.get(3).map(|&started| graph.or(started, odd)));
    let proceed = graph.compare(Compare::Ne, bits, zero);
    graph.run_loop(Loop { vars, first, proceed, next })[0]
}

/// `base ** exponent` for a real or complex exponent, with the shortcuts that flang takes when it optimises.
pub fn general(graph: &mut Graph, base: Value, exponent: Value) -> Value {
    match graph.as_const(exponent).filter(|known| known.ty.is_real()).map(|known| known.as_f64()) {
        Some(0.5) => graph.unary(Unary::Sqrt, base),
        Some(n @ (-1.0 | 1.0 | 2.0 | 3.0)) => {
            let n = graph.int(n as i64);
            whole(graph, base, n)
        }
        _ => graph.math(Function::Pow, &[base, exponent]),
    }
}
