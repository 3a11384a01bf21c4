//! The least and the greatest value that a subscript takes in a loop.

use fxla_fir::{Op, Value};
use itertools::Itertools;

use super::Nest;

/// A subscript's expression, in terms that can be evaluated ahead of the loop.
#[derive(PartialEq)]
pub enum Subscript {
    Constant(i64),
    /// Known before the loop.
    Value(Value),
    /// The address of a variable that the loop does not change.
    Variable(Value),
    Sum(Box<[Self; 2]>),
    Difference(Box<[Self; 2]>),
    /// First, last and step.
    Range(Box<[Self; 3]>),
}

impl Subscript {
    pub fn is_invariant(&self) -> bool {
        match self {
            Self::Sum(terms) | Self::Difference(terms) => terms.iter().all(Self::is_invariant),
            other => !matches!(other, Self::Range(_)),
        }
    }
}

/// The subscript in each dimension of an `hlfir.designate`, or `None` for one that cannot be bounded.
pub fn of(nest: &Nest, designate: Op, indices: &[Value]) -> Vec<Option<Subscript>> {
    let triplets = designate.attribute("is_triplet").unwrap_or_default();
    let triplets = triplets.split([':', ',', ' ', '>']).filter_map(|word| word.parse::<bool>().ok());
    let mut indices = indices.iter().copied();
    let mut next = || indices.next().expect("each dimension has its operands");
    let dimension = |is_triplet| if is_triplet { range(nest, [next(), next(), next()]) } else { read(nest, next()) };
    triplets.map(dimension).collect()
}

pub fn constant(value: Value) -> Option<i64> {
    let text = value.definition().filter(|op| op.is("arith.constant"))?.attribute("value")?;
    text.split(' ').next()?.parse().ok()
}

fn range(nest: &Nest, ends: [Value; 3]) -> Option<Subscript> {
    let [first, last, step] = ends.map(|value| read(nest, value));
    Some(Subscript::Range(Box::new([first?, last?, step.filter(Subscript::is_invariant)?])))
}

fn read(nest: &Nest, value: Value) -> Option<Subscript> {
    if !value.ty().starts_with('i') {
        return None;
    } else if let Some(number) = constant(value) {
        return Some(Subscript::Constant(number));
    } else if !nest.defines(value) {
        return Some(Subscript::Value(value));
    }
    let op = value.definition()?;
    let terms = || Some(Box::new([read(nest, op.operand(0))?, read(nest, op.operand(1))?]));
    match op.name() {
        "fir.convert" | "hlfir.no_reassoc" => read(nest, op.operand(0)),
        "arith.addi" => terms().map(Subscript::Sum),
        "arith.subi" => terms().map(Subscript::Difference),
        "fir.load" => variable(nest, op.operand(0)),
        _ => None,
    }
}

fn variable(nest: &Nest, address: Value) -> Option<Subscript> {
    let declaration = address.definition().filter(|op| op.is("hlfir.declare"))?;
    let changes = address.users().filter(|op| nest.holds(*op) && !op.is("fir.load")).collect_vec();
    if !nest.holds(declaration) {
        let is_plain = changes.is_empty() && !declaration.declares("optional");
        return is_plain.then_some(Subscript::Variable(address));
    }
    // A loop's index is stored at the top of its body, and nothing else may change it.
    let store = changes.into_iter().find(|op| op.is("fir.store"))?;
    let counter = store.operand(0).definition().filter(|op| op.is("fir.convert"))?.operand(0);
    let (_, ends) = ranges(store.ancestors().next()?).into_iter().find(|(argument, _)| *argument == counter)?;
    range(nest, ends)
}

/// Each counter of a loop, with its first value, last value and step.
fn ranges(op: Op) -> Vec<(Value, [Value; 3])> {
    if !op.is("fir.do_concurrent.loop") && !op.is("omp.loop_nest") {
        return Vec::new();
    }
    let counters = op.body().arguments().into_iter().take_while(|argument| argument.ty() == "index").collect_vec();
    let ends = |dim| [0, 1, 2].map(|group| op.operand(group * counters.len() + dim));
    counters.iter().enumerate().map(|(dim, counter)| (*counter, ends(dim))).collect()
}

/// For each of the outermost loop's counters, whether it takes any value.
pub fn has_trips(nest: &Nest, before: Op) -> Vec<Value> {
    let outermost = nest.op.walk().into_iter().map(ranges).find(|ranges| !ranges.is_empty()).unwrap_or_default();
    let test = |range: Subscript| {
        let [least, greatest] = emit_ends(Some(&range), before);
        let text = "%has_trips = arith.cmpi sle, %least, %greatest : i64";
        before.splice(&[("least", least), ("greatest", greatest)], text).result()
    };
    outermost.into_iter().filter_map(|(_, ends)| range(nest, ends)).map(test).collect()
}

/// Inserts the code for a subscript's least and greatest value, as `i64`. An unknown subscript has the whole range of
/// `i64`.
pub fn emit_ends(subscript: Option<&Subscript>, before: Op) -> [Value; 2] {
    let number = |number: i64| before.splice(&[], &format!("%number = arith.constant {number} : i64")).result();
    let word = |value: Value| {
        before.splice(&[("value", value)], &format!("%word = fir.convert %value : ({}) -> i64", value.ty())).result()
    };
    let apply = |name, a, b| before.splice(&[("a", a), ("b", b)], &format!("%c = arith.{name} %a, %b : i64")).result();
    let ends = |subscript| emit_ends(Some(subscript), before);
    match subscript {
        None => [i64::MIN, i64::MAX].map(number),
        Some(Subscript::Constant(value)) => [number(*value); 2],
        Some(Subscript::Value(value)) => [word(*value); 2],
        Some(Subscript::Variable(address)) => {
            let load = format!("%value = fir.load %address : {}", address.ty());
            [word(before.splice(&[("address", *address)], &load).result()); 2]
        }
        Some(Subscript::Sum(terms)) => {
            let [a, b] = terms.each_ref().map(ends);
            [apply("addi", a[0], b[0]), apply("addi", a[1], b[1])]
        }
        Some(Subscript::Difference(terms)) => {
            let [a, b] = terms.each_ref().map(ends);
            [apply("subi", a[0], b[1]), apply("subi", a[1], b[0])]
        }
        Some(Subscript::Range(range)) => {
            let [first, last, step] = range.each_ref().map(ends);
            let text = "%zero = arith.constant 0 : i64
                        %rises = arith.cmpi sgt, %step, %zero : i64
                        %end = arith.select %rises, %rising, %falling : i64";
            [(first[0], last[0]), (last[1], first[1])].map(|(rising, falling)| {
                before.splice(&[("step", step[0]), ("rising", rising), ("falling", falling)], text).result()
            })
        }
    }
}
