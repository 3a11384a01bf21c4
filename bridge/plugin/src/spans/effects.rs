//! Which code is *quiet*: apart from its lifted segments it touches no array, and shows nothing to the
//! outside. The kernels of quiet code may run late, so long as they run in order.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use fxla_fir::origin::{self, Base};
use fxla_fir::types::{self, is_intrinsic_scalar, pointee};
use fxla_fir::{Block, Op, Value};
use fxla_lift::{Lifted, Piece};

use crate::functions::Functions;
use crate::mapping::body::INQUIRIES;
use crate::region::{Kind, Region};

pub fn is_loop(op: Op) -> bool {
    op.is("fir.do_loop") || op.is("fir.iterate_while")
}

/// Whether an operation's own work is only to run the blocks in it.
pub fn is_structure(op: Op) -> bool {
    is_loop(op) || op.is("fir.if") || op.is("scf.execute_region")
}

/// The operations that are directly inside `op`.
pub fn children(op: Op) -> Vec<Op> {
    (0..op.region_count()).flat_map(|region| op.blocks(region)).flat_map(Block::operations).collect()
}

/// Operations that use no memory, besides views, inquiries and arithmetic.
const BOOKKEEPING: &[&str] = &[
    "cf.br",
    "cf.cond_br",
    "fir.absent",
    "fir.address_of",
    "fir.assumed_size_extent",
    "fir.dummy_scope",
    "fir.extract_value",
    "fir.insert_value",
    "fir.result",
    "fir.select",
    "fir.shape",
    "fir.shape_shift",
    "fir.shift",
    "fir.undefined",
    "fir.zero_bits",
    "omp.terminator",
    "scf.yield",
];

/// What quiet code does.
#[derive(Clone, Default)]
pub struct Effects {
    /// How many segments it calls. A loop counts each twice.
    pub segments: usize,
    /// The scalars that its native code loads or stores.
    pub touched: Vec<Base>,
    /// The scalars that its kernels store.
    pub results: Vec<Base>,
    /// A kernel also stores a scalar that is gone, or may be read under another name, once the kernel's call returns.
    pub has_urgent_result: bool,
}

impl Effects {
    fn add(&mut self, other: Self) {
        self.segments += other.segments;
        self.has_urgent_result |= other.has_urgent_result;
        for (ours, theirs) in [(&mut self.touched, other.touched), (&mut self.results, other.results)] {
            for base in theirs {
                ours.extend((!ours.contains(&base)).then_some(base));
            }
        }
    }

    /// `None` if the scalar may be part of an array.
    fn touch(&mut self, address: Value) -> Option<()> {
        self.touched.push(lone_scalar(address)?);
        Some(())
    }

    fn store_result(&mut self, address: Value) {
        let is_hosted = |op: Op| op.declares("internal_assoc") || op.declares("host_assoc");
        match lone_scalar(address).filter(|_| !origin::views(address).filter_map(Value::definition).any(is_hosted)) {
            Some(base) => self.results.push(base),
            None => self.has_urgent_result = true,
        }
    }
}

/// Finds the effects of a module's operations.
pub struct Analysis<'a> {
    functions: &'a Functions,
    targets: HashMap<&'static str, Op>,
    /// By first operation, the segments that always reach their guard, with whether they are in a `target` region.
    segments: HashMap<Op, (&'a Lifted, bool)>,
    /// The other operations of those segments.
    lifted: HashSet<Op>,
    /// The constructs of their regions, which will be dissolved.
    constructs: HashSet<Op>,
    known: HashMap<Op, Option<Rc<Effects>>>,
    /// Operations that may free an array, and were taken for quiet. Each must first wait for the span's calls.
    pub frees: Vec<Op>,
}

impl<'a> Analysis<'a> {
    /// `has_condition` says whether a `target` construct's function has an `if` clause.
    pub fn new(
        functions: &'a Functions,
        regions: &'a [(Region, Vec<Piece>)],
        has_condition: impl Fn(Op) -> bool,
    ) -> Self {
        let mut analysis = Self {
            functions,
            targets: regions.iter().filter_map(|(it, _)| Some((it.target?.string("sym_name")?, it.target?))).collect(),
            segments: HashMap::new(),
            lifted: HashSet::new(),
            constructs: HashSet::new(),
            known: HashMap::new(),
            frees: Vec::new(),
        };
        for (region, pieces) in regions {
            let has_plain_team = region.team.is_some_and(|team| team.operands().is_empty());
            if region.target.is_some_and(&has_condition) || region.kind == Kind::Workshare && !has_plain_team {
                continue;
            } else if region.kind.is_array_region() {
                analysis.constructs.extend([region.construct].into_iter().chain(region.team));
            }
            for piece in pieces {
                if let Piece::Lifted(segment) = piece {
                    analysis.segments.insert(segment.operations[0], (segment, region.target.is_some()));
                    analysis.lifted.extend(&segment.operations[1..]);
                }
            }
        }
        analysis
    }

    /// Whether `op` starts a segment, or calls a quiet procedure that has one.
    pub fn may_launch(&mut self, op: Op) -> bool {
        self.segments.contains_key(&op)
            || self.callee(op).and_then(|callee| self.of_function(callee)).is_some_and(|effects| effects.segments > 0)
    }

    /// Whether `op` is a segment's, so that nothing may be put inside it.
    pub fn is_lifted(&self, op: Op) -> bool {
        self.segments.contains_key(&op) || self.lifted.contains(&op)
    }

    /// The effects of an operation and of all that is in it. `None` unless it is quiet.
    pub fn of(&mut self, op: Op) -> Option<Effects> {
        if let Some(&(segment, in_target)) = self.segments.get(&op) {
            return of_segment(segment, in_target);
        } else if self.lifted.contains(&op) {
            return Some(Effects::default());
        } else if let Some(callee) = self.callee(op) {
            return self.of_call(op, callee);
        } else if op.is("fir.freemem") || is_plain_move_alloc(op) {
            self.frees.push(op);
            return Some(Effects::default());
        } else if !is_structure(op) && !self.constructs.contains(&op) {
            return of_native(op);
        }
        let mut effects = Effects::default();
        for inner in children(op) {
            effects.add(self.of(inner)?);
        }
        effects.segments *= if is_loop(op) { 2 } else { 1 };
        Some(effects)
    }

    fn callee(&self, call: Op) -> Option<Op> {
        let symbol = call.is("fir.call").then(|| call.string("callee"))??;
        let callee = self.functions.callee(call).or_else(|| self.targets.get(symbol).copied());
        callee.filter(|callee| callee.has_region(0))
    }

    fn of_function(&mut self, function: Op) -> Option<Rc<Effects>> {
        if let Some(known) = self.known.get(&function) {
            return known.clone();
        }
        // A recursive call finds this.
        self.known.insert(function, None);
        let mut effects = Effects::default();
        for op in children(function).into_iter().filter(|op| !op.is("func.return")) {
            effects.add(self.of(op)?);
        }
        effects.segments = effects.segments.min(2);
        let effects = Some(Rc::new(effects));
        self.known.insert(function, effects.clone());
        effects
    }

    fn of_call(&mut self, call: Op, callee: Op) -> Option<Effects> {
        let inner = self.of_function(callee)?;
        let dummies = callee.arguments(0);
        let actuals = call.operands();
        let actual = |dummy: Value| actuals.get(dummies.iter().position(|it| *it == dummy)?).copied();
        let mut effects = Effects { touched: Vec::new(), results: Vec::new(), ..*inner };
        for base in &inner.touched {
            match *base {
                Base::Global(_) => effects.touched.push(*base),
                Base::Value(value) => actual(value).map_or(Some(()), |actual| effects.touch(actual))?,
            }
        }
        for base in &inner.results {
            match *base {
                Base::Global(_) => effects.results.push(*base),
                Base::Value(value) => match actual(value) {
                    Some(actual) => effects.store_result(actual),
                    None => effects.has_urgent_result = true,
                },
            }
        }
        Some(effects)
    }
}

/// Whether `op` is a `move_alloc` of an array that calls no final procedure and writes no message.
fn is_plain_move_alloc(op: Op) -> bool {
    let is_plain_array = |ty: &str| matches!(types::contents(ty), (extents, element) if !extents.is_empty() && is_intrinsic_scalar(element));
    op.is("fir.call")
        && op.string("callee") == Some("_FortranAMoveAlloc")
        && op.operand(0).defined_by("fir.convert").is_some_and(|cast| is_plain_array(&cast.operand(0).ty()))
        && op.operand(4).defined_by("fir.absent").is_some()
}

/// What a segment's guard and kernel do. The guard may load any scalar that the kernel only reads, and outside a
/// `target` region it gives the kernel copies.
fn of_segment(segment: &Lifted, in_target: bool) -> Option<Effects> {
    let mut effects = Effects { segments: 1, ..Effects::default() };
    for op in segment.host_operations()? {
        effects.add(of_native(op)?);
    }
    for (id, address) in segment.scalars() {
        match (segment.kernel.stores(id), address) {
            (true, Some(address)) if in_target => effects.store_result(address),
            (true, _) => {
                effects.has_urgent_result = true;
                effects.touched.extend(address.and_then(lone_scalar));
            }
            (false, _) => effects.touched.extend(address.and_then(lone_scalar)),
        }
    }
    Some(effects)
}

/// The effects of an operation that holds no other, and calls none of the program's procedures.
fn of_native(op: Op) -> Option<Effects> {
    let mut effects = Effects::default();
    let is_number = |value: Value| is_intrinsic_scalar(&value.ty());
    let holds_number = |value: Value| pointee(&value.ty()).is_some_and(is_intrinsic_scalar);
    let is_reference =
        |ty: &str| types::is_descriptor(ty) || ["!fir.ref<", "tuple<"].iter().any(|it| ty.starts_with(it));
    match op.name() {
        // Kernels store no descriptor.
        "fir.load" if is_reference(&op.result().ty()) => {}
        "fir.load" if is_number(op.result()) => effects.touch(op.operand(0))?,
        // An internal procedure finds its host's scalars by the addresses that the host has stored.
        "fir.store" if is_reference(&op.operand(0).ty()) => {
            if types::contents(&op.operand(0).ty()).0.is_empty() {
                effects.touch(op.operand(0))?;
            }
        }
        "fir.store" | "hlfir.assign" if holds_number(op.operand(1)) => {
            op.operands().into_iter().filter(|it| !is_number(*it)).try_for_each(|address| effects.touch(address))?;
        }
        "hlfir.associate" | "hlfir.no_reassoc" if is_number(op.operand(0)) => {}
        "hlfir.end_associate" if holds_number(op.operand(0)) => {}
        // An array on a procedure's stack would be gone before its kernels ran.
        "fir.alloca" if holds_number(op.result()) || pointee(&op.result().ty()).is_some_and(is_reference) => {}
        "fir.load" | "fir.pack_array" => return None,
        name if ["arith.", "math.", "complex."].iter().any(|dialect| name.starts_with(dialect)) => {}
        name if origin::is_view(op) || INQUIRIES.contains(&name) || BOOKKEEPING.contains(&name) => {}
        _ => return None,
    }
    Some(effects)
}

/// The variable that a scalar is or is a component of, if nothing else can reach the scalar and it lies in no array.
fn lone_scalar(address: Value) -> Option<Base> {
    let origin = origin::trace(address);
    let is_temporary = matches!(origin.base, Base::Value(base) if base.defined_by("hlfir.associate").is_some());
    let is_in_array = origin::views(address).any(|view| !types::contents(&view.ty()).0.is_empty());
    // `trace` stops at a host's variable, which the function of a `target` construct may have as an argument.
    let base = origin::views(address).last().map(|whole| origin::trace(whole).base);
    base.filter(|_| !is_in_array && (is_temporary || !origin.may_alias()))
}
