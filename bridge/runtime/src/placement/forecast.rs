//! How long one call would take as its native copy and on XLA on the CPU, in nanoseconds.
//!
//! The prices are those of a core with AVX2. Where one is in doubt, native code gets the low price and XLA the high one.

use fxla_abi::NativeCode;
use fxla_bind::{Pace, Stream, Survey};
use fxla_ir::analysis::Product;
use fxla_ir::{Action, ArrayId, Binary, Function, Graph, Kernel, Op, Reducer, Store, Type, Unary, Value};
use fxla_lower::stores_past_cache;
use rustc_hash::FxHashMap;

use super::native_copy::NativeCopy;

/// One operation on one element, in a vector loop and in a scalar one.
const IN_VECTOR: f64 = 1.0 / 30.0;
const IN_SCALAR: f64 = 0.12;
/// For one core to move a byte of the last level of cache.
const IN_LAST_CACHE: f64 = 0.015;
/// To start and end a team.
const TEAM: f64 = 2e3;
/// To bind and launch a call, each of its statements, and each trip of a repeat.
const CALL: f64 = 2e4;
const STATEMENT: f64 = 2e3;
const TRIP: f64 = 3e4;
/// For each element of an array that flang's runtime builds.
const LIBRARY_ELEMENT: f64 = 5.0;
/// XLA must be forecast to be this many times as fast.
const MARGIN: f64 = 1.2;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Forecast {
    pub native: f64,
    pub xla: f64,
    /// On XLA in a sweep, which finds the data in cache.
    pub swept: f64,
}

/// The bytes of each section that a pass over memory has read and written so far.
#[derive(Default)]
struct Pass<'a>(FxHashMap<(&'a (ArrayId, Vec<Value>), bool), f64>);

impl<'a> Pass<'a> {
    /// Returns the bytes that a statement adds to the pass. A line is read before it is written, unless the store
    /// `is_uncached`.
    fn add(&mut self, streams: &'a [Stream], is_uncached: bool, bytes: impl Fn(&Stream) -> f64) -> f64 {
        let Some((store, loads)) = streams.split_last() else { return 0.0 };
        let mut add = |stream: &'a Stream, is_write: bool| {
            let known = self.0.entry((&stream.section, is_write)).or_default();
            let more = (bytes(stream) - *known).max(0.0);
            *known += more;
            more
        };
        let loaded: f64 = loads.iter().map(|load| add(load, false)).sum();
        let fetched = add(store, false);
        loaded + add(store, true) + if is_uncached { 0.0 } else { fetched }
    }
}

impl Forecast {
    pub fn new(kernel: &Kernel, surveys: &[Survey], native_copy: &NativeCopy, threads: usize) -> Self {
        let graph = &kernel.graph;
        let threads = threads as f64;
        let mut whole = Pass::default();
        let footprint: f64 =
            surveys.iter().map(|survey| whole.add(&survey.streams, false, |stream| stream.bytes)).sum();
        let is_past_cache = stores_past_cache(footprint as i64, threads as i64);
        let mut total = Self { native: 0.0, xla: CALL, swept: CALL };
        let mut native_pass = Pass::default();
        let mut xla_pass = Pass::default();
        let mut xla_arithmetic = 0.0f64;
        let mut xla_memory = 0.0;
        for survey in surveys {
            let statement = &kernel.statements[survey.position];
            let Action::Store(store) = &statement.action else { continue };
            let code = native_copy.code(statement.line);
            if !code.is_in_loop() {
                native_pass = Pass::default();
            }
            let bytes = native_pass.add(&survey.streams, false, |stream| stream.bytes * taken_share(stream));
            let native = natively(graph, store, survey, code, bytes, footprint, threads);

            let is_plain = store.mask.is_none() && survey.streams.last().is_some_and(|it| it.pace == Pace::Consecutive);
            let bytes = xla_pass.add(&survey.streams, is_plain && is_past_cache, |stream| stream.bytes);
            let arithmetic = on_xla(graph, store, survey) / threads;
            let is_total = store.over.is_empty() && matches!(graph.op(store.value), Op::Reduce(..));
            if is_total {
                xla_pass = Pass::default();
            }
            let trips = survey.trips.unwrap_or(1.0);
            total.native += trips * native;
            total.xla += trips * STATEMENT;
            xla_arithmetic += trips * arithmetic;
            xla_memory += trips * bytes * per_byte(footprint, threads);
            total.swept += trips * arithmetic.max(bytes * IN_LAST_CACHE / threads);
        }
        // XLA's statements take turns on a tile, so memory idles for part of their arithmetic.
        total.xla += xla_arithmetic.max(xla_memory) + 0.2 * xla_arithmetic.min(xla_memory);
        total.xla += TRIP * surveys.iter().filter_map(|survey| survey.trips).fold(0.0, f64::max);
        total
    }

    /// What XLA would save, if it is clearly the faster.
    pub fn gain(self) -> Option<f64> {
        (self.native > MARGIN * self.xla).then_some(self.native - self.xla)
    }

    /// The same for a call that is part of a sweep.
    pub fn gain_in_sweep(self) -> Option<f64> {
        Self { xla: self.swept, ..self }.gain()
    }

    pub fn times(self, factor: f64) -> Self {
        Self { native: self.native * factor, xla: self.xla * factor, swept: self.swept * factor }
    }
}

/// The share of a stream's cache lines that its taken points are sure to touch.
fn taken_share(stream: &Stream) -> f64 {
    stream.count.taken / stream.count.all.max(1.0)
}

/// The time to move a byte, in a call that moves `footprint` bytes. Threads share the bandwidth of main memory.
fn per_byte(footprint: f64, threads: f64) -> f64 {
    match footprint {
        _ if footprint < 1e6 * threads => 0.01 / threads,
        ..32e6 => IN_LAST_CACHE / threads,
        _ => 0.035 / threads.sqrt(),
    }
}

fn natively(
    graph: &Graph,
    store: &Store,
    survey: &Survey,
    code: NativeCode,
    bytes: f64,
    footprint: f64,
    threads: f64,
) -> f64 {
    let is_in_order =
        |reduction| !graph.ty(reduction).is_integer() && !matches!(code, NativeCode::Shared | NativeCode::Product);
    let is_scalar = |(value, _): &(Value, _)| match graph.op(*value) {
        Op::Math(..) | Op::Binary(Binary::Rem, ..) | Op::Loop(_) => true,
        Op::Reduce(..) => is_in_order(*value),
        _ => false,
    };
    // An operand that is spread is mostly loaded outside the inner loop.
    let vectorises =
        |stream: &Stream| stream.pace == Pace::Consecutive || stream.pace == Pace::Strided && stream.is_spread;
    let is_vector = !survey.operations.iter().any(is_scalar) && survey.streams.iter().all(vectorises);
    let unit = if is_vector { IN_VECTOR } else { IN_SCALAR };
    let mut arithmetic: f64 = survey.streams.iter().map(|stream| stream.count.taken * unit).sum();
    // The terms of a long reduction of reals wait for each other, while the rest of the work goes on.
    let mut waiting = 0.0f64;
    for &(value, count) in &survey.operations {
        let is_single = graph.ty(value).part() == Type::F32;
        let price = match *graph.op(value) {
            _ if may_exit_early(graph, value) => return 0.0,
            Op::Reduce(..) if code != NativeCode::Shared && Product::of(graph, value, &store.over).is_some() => 0.2,
            Op::Reduce(..) if is_in_order(value) && count.all > 32.0 * points(survey) && code.is_in_loop() => {
                waiting = waiting.max(0.8 * count.taken);
                unit
            }
            // Each intrinsic makes a pass of its own, and an extremum looks out for NaNs.
            Op::Reduce(reducer, ..) if is_in_order(value) && count.all > 32.0 * points(survey) => {
                let is_extremum = matches!(reducer, Reducer::Min | Reducer::Max);
                waiting += count.all.midpoint(count.taken) * if is_extremum { 1.6 } else { 0.8 };
                unit
            }
            Op::Math(function, _) => function_size(function, graph.ty(value)) * if is_single { 3.5 } else { 5.0 },
            Op::Binary(Binary::Rem, ..) if graph.ty(value).is_real() => 4.0,
            _ if is_slow_division(graph, value) => 0.5,
            _ => graph.weight(value) * unit,
        };
        arithmetic += count.taken * price;
    }
    let threads = if code.has_threads() { threads } else { 1.0 };
    let stored = survey.streams.last().map_or(0.0, |store| store.bytes);
    let spread = survey.streams.iter().filter(|stream| stream.is_spread).count().max(1) as f64;
    let terms = survey.operations.iter().map(|(_, count)| count.all).fold(points(survey), f64::max);
    // A temporary is written, read and copied. A large one is new memory, which the system must clear.
    let allocation = if stored < 32e6 { 0.02 } else { 0.1 };
    let temporary = stored * (allocation + 2.0 * per_byte(footprint + 2.0 * stored, 1.0));
    let extra = match code {
        NativeCode::Shared => TEAM,
        NativeCode::Temporary | NativeCode::Product => temporary,
        NativeCode::Library => temporary + spread * terms * LIBRARY_ELEMENT,
        _ => 0.0,
    };
    (arithmetic.max(waiting) / threads).max(bytes * per_byte(footprint, threads))
        + extra
        + survey.dense_work * IN_VECTOR
}

fn points(survey: &Survey) -> f64 {
    survey.streams.last().map_or(0.0, |store| store.count.all)
}

/// Whether `value` is `any`, `all` or a search, which native code may leave at the first element that decides it.
fn may_exit_early(graph: &Graph, value: Value) -> bool {
    let Op::Reduce(reducer, _, term) = *graph.op(value) else { return false };
    let is_plain = |condition| !graph.has_control([condition]);
    match (reducer, graph.op(term)) {
        (Reducer::And | Reducer::Or, _) => graph.ty(value) == Type::Bool,
        (Reducer::Min | Reducer::Max, &Op::Select(condition, ..)) => {
            graph.ty(value) == Type::I64 && is_plain(condition)
        }
        _ => false,
    }
}

/// The arithmetic of a statement on XLA, on one thread.
fn on_xla(graph: &Graph, store: &Store, survey: &Survey) -> f64 {
    let mut total = 0.0;
    for &(value, count) in &survey.operations {
        let ty = graph.ty(value);
        let is_single = ty.part() == Type::F32;
        let price = match *graph.op(value) {
            Op::Reduce(..) if Product::of(graph, value, &store.over).is_some() => return 0.06 * count.all,
            Op::Math(function, _) => function_size(function, ty) * if is_single { 0.7 } else { 2.1 },
            Op::Binary(Binary::Rem, ..) if ty.is_real() => 1.5,
            // No vector instruction divides integers.
            Op::Binary(Binary::Div | Binary::Rem, _, by) if ty.is_integer() && graph.as_const(by).is_none() => 3.0,
            _ if is_slow_division(graph, value) => 0.4,
            Op::Prefix { .. } => 1.5,
            _ => graph.weight(value) * IN_VECTOR,
        };
        total += count.all * price;
    }
    for (position, stream) in survey.streams.iter().enumerate() {
        let is_store = position + 1 == survey.streams.len();
        let price = match stream.pace {
            Pace::Gathered if is_store => 5.0,
            // Such a store must touch no other element.
            _ if is_store && (store.mask.is_some() || stream.pace == Pace::Strided) => 0.8,
            Pace::Consecutive | Pace::Shifted => IN_VECTOR,
            Pace::Strided => 0.25,
            Pace::Gathered => 0.9,
        };
        total += stream.count.all * price;
    }
    total
}

fn is_slow_division(graph: &Graph, value: Value) -> bool {
    matches!(graph.op(value), Op::Binary(Binary::Div, ..) | Op::Unary(Unary::Sqrt, _)) && graph.ty(value) == Type::F64
}

/// The cost of an elementary function, with that of a real exponential as one.
fn function_size(function: Function, ty: Type) -> f64 {
    match function {
        Function::Divide => 1.0,
        _ if ty.is_complex() => 3.5,
        Function::Pow | Function::Gamma | Function::LogGamma => 2.5,
        Function::Exp | Function::Log | Function::Log10 | Function::Hypot => 1.0,
        _ => 1.5,
    }
}
