//! Marks *spans*: stretches of quiet code that call one segment after another, as a time loop does. In a span the
//! runtime may hold calls back, and sweep several over their arrays at once.

mod effects;

use std::collections::{HashMap, HashSet};

use fxla_abi::SpanFlags;
use fxla_fir::origin::Base;
use fxla_fir::{Op, Value, types};
use fxla_lift::Piece;
use itertools::Itertools;

use self::effects::{Analysis, Effects, children, is_loop, is_structure};
use crate::diagnostics::Diagnostics;
use crate::functions::Functions;
use crate::region::{self, Region};
use crate::runtime::Runtime;

/// Marks the spans of each procedure. This comes before the regions get their guards.
pub fn mark_all(
    module: Op,
    functions: &Functions,
    regions: &[(Region, Vec<Piece>)],
    has_condition: impl Fn(Op) -> bool,
    runtime: &mut Runtime,
    diagnostics: &Diagnostics,
) {
    if !regions.iter().flat_map(|(_, pieces)| pieces).any(|piece| matches!(piece, Piece::Lifted(_))) {
        return;
    }
    let mut analysis = Analysis::new(functions, regions, has_condition);
    let is_procedure = |op: &Op| op.is("func.func") && op.has_region(0) && !region::is_target_function(*op);
    let procedures = module.body().operations().into_iter().filter(is_procedure);
    // A mark is not quiet, so every procedure is studied before any is changed.
    let all = procedures.filter_map(|function| Marks::find(function, &mut analysis, diagnostics)).collect_vec();
    all.into_iter().for_each(|marks| marks.insert(runtime));
    for op in analysis.frees.into_iter().unique() {
        // `move_alloc` frees only its destination, which in a swap is not allocated.
        let destination =
            op.operand(0).defined_by("fir.convert").filter(|_| op.is("fir.call")).map(|cast| cast.operand(0));
        runtime.wait_for_span(op, destination);
    }
}

/// Where one procedure's spans may begin, and where they must end.
struct Marks {
    function: Op,
    begins: Vec<Op>,
    ends: Vec<Op>,
    /// Each call among the `begins`, with each argument that a held kernel may use after the call.
    lent: Vec<(Op, Value)>,
    flags: SpanFlags,
}

impl Marks {
    fn find(function: Op, analysis: &mut Analysis, diagnostics: &Diagnostics) -> Option<Self> {
        let mut launches = HashMap::new();
        children(function).into_iter().for_each(|op| find_launches(op, analysis, &mut launches));
        if launches.is_empty() {
            return None;
        }
        remark_on_host_statements(&launches, analysis, diagnostics);
        let results = launches.values().flat_map(|effects| effects.results.clone()).collect_vec();
        let is_urgent = |effects: &Effects| effects.has_urgent_result || effects.touches(&results);
        let results_may_wait = !launches.values().any(is_urgent);
        let results = if results_may_wait { results } else { Vec::new() };

        // A launch with no neighbour gains nothing, and is left out of every span.
        let linked = Flow::run(function, analysis, &launches, &results).linked;
        launches.retain(|op, _| linked.contains(op));
        let ends = Flow::run(function, analysis, &launches, &results).ends;
        let mut flags = SpanFlags::empty();
        flags.set(SpanFlags::RESULTS_MAY_WAIT, results_may_wait);
        let in_order = |ops: &HashSet<Op>| function.walk().into_iter().filter(|op| ops.contains(op)).collect_vec();
        let begins = in_order(&linked);
        let is_lent = |(call, argument): &(Op, Value)| {
            let is_kept = |ty: &str| !types::is_intrinsic_scalar(ty) || !launches[call].results.is_empty();
            types::unwrap_type(&argument.ty(), "!fir.ref").is_some_and(is_kept)
        };
        let calls = begins.iter().filter(|op| op.is("fir.call"));
        let lent = calls.flat_map(|call| call.operands().into_iter().map(|it| (*call, it))).filter(is_lent).collect();
        (!linked.is_empty()).then(|| Self { function, begins, ends: in_order(&ends), lent, flags })
    }

    fn insert(self, runtime: &mut Runtime) {
        let text = "%is_open = fir.alloca i1
                    %false = arith.constant false
                    fir.store %false to %is_open : !fir.ref<i1>";
        let is_open = self.function.body().first().splice(&[], text).operand(1);
        self.lent.into_iter().for_each(|(call, address)| escape(address, call));
        self.begins.into_iter().for_each(|op| runtime.begin_span(is_open, self.flags, op));
        self.ends.into_iter().for_each(|op| Runtime::end_span(is_open, op));
    }
}

/// Tells LLVM that any later call may use the memory at `address`. flang promises it that a procedure keeps no
/// argument's address, so it could otherwise load an array before the span's end, or pop it from the stack.
fn escape(address: Value, before: Op) {
    let text = format!(
        r#"%bits = fir.convert %address : ({}) -> i64
           llvm.inline_asm has_side_effects "", "r" %bits : (i64) -> ()"#,
        address.ty()
    );
    before.splice(&[("address", address)], &text);
}

impl Effects {
    fn touches(&self, scalars: &[Base]) -> bool {
        self.touched.iter().any(|base| scalars.contains(base))
    }
}

/// Adds the quiet operations that call segments, looking into loops and branches.
fn find_launches(op: Op, analysis: &mut Analysis, launches: &mut HashMap<Op, Effects>) {
    if is_structure(op) && !analysis.is_lifted(op) {
        children(op).into_iter().for_each(|inner| find_launches(inner, analysis, launches));
    } else if op.name().starts_with("omp.") || analysis.may_launch(op) {
        launches.extend(analysis.of(op).filter(|effects| effects.segments > 0).map(|effects| (op, effects)));
    }
}

/// Points out the first array assignment that the host makes in each trip of a loop with launches.
fn remark_on_host_statements(launches: &HashMap<Op, Effects>, analysis: &Analysis, diagnostics: &Diagnostics) {
    let assigns_array = |op: &Op| {
        op.is("hlfir.assign") && !analysis.is_lifted(*op) && !types::contents(&op.operand(1).ty()).0.is_empty()
    };
    let loops = launches.keys().filter_map(|op| op.parent()).filter(|outer| is_loop(*outer)).unique();
    let places = loops.filter_map(|outer| children(outer).into_iter().find(assigns_array)).map(Op::place);
    for place in places.sorted_by_key(|place| place.line) {
        diagnostics.remark_missed(&place, "the loop's trips are not swept together: this assignment is in no region");
    }
}

/// The launches that may have been the last, with only quiet code since.
type Open = HashSet<Op>;

/// Follows every path through a procedure.
struct Flow<'a, 'b> {
    analysis: &'a mut Analysis<'b>,
    launches: &'a HashMap<Op, Effects>,
    /// The operations that have launches inside them.
    holders: HashSet<Op>,
    /// The scalars that a held kernel may store.
    results: &'a [Base],
    /// The launches whose segments may follow or be followed by another.
    linked: HashSet<Op>,
    /// The operations that are not quiet, and that a span may reach.
    ends: HashSet<Op>,
}

impl<'a, 'b> Flow<'a, 'b> {
    fn run(
        function: Op,
        analysis: &'a mut Analysis<'b>,
        launches: &'a HashMap<Op, Effects>,
        results: &'a [Base],
    ) -> Self {
        let holders = launches.keys().flat_map(|op| op.ancestors()).collect();
        let mut flow = Self { analysis, launches, holders, results, linked: HashSet::new(), ends: HashSet::new() };
        flow.through_region(function, 0, Open::new());
        flow
    }

    fn through_region(&mut self, op: Op, region: usize, open: Open) -> Open {
        let blocks = op.flow(region);
        let mut entering = vec![Open::new(); blocks.len()];
        entering.iter_mut().take(1).for_each(|first| first.clone_from(&open));
        let mut pending = (0..blocks.len()).rev().collect_vec();
        let mut exiting = Open::new();
        while let Some(block) = pending.pop() {
            let (operations, successors) = &blocks[block];
            let leaving = self.through(operations, entering[block].clone());
            if successors.is_empty() {
                exiting.extend(&leaving);
            }
            for &next in successors {
                if !leaving.is_subset(&entering[next]) {
                    entering[next].extend(&leaving);
                    pending.push(next);
                }
            }
        }
        exiting
    }

    fn through(&mut self, operations: &[Op], mut open: Open) -> Open {
        for &op in operations {
            if let Some(effects) = self.launches.get(&op) {
                if !open.is_empty() || effects.segments > 1 {
                    self.linked.extend(open.into_iter().chain([op]));
                }
                open = Open::from([op]);
            } else if self.holders.contains(&op) || !open.is_empty() && self.may_be_quiet(op) {
                // Any of its regions may be skipped, and a loop's may follow itself.
                for _ in 0..if is_loop(op) { 2 } else { 1 } {
                    let before = open.clone();
                    for region in 0..op.region_count() {
                        open.extend(self.through_region(op, region, before.clone()));
                    }
                }
            } else if !open.is_empty() && !self.is_quiet(op) {
                self.ends.insert(op);
                open.clear();
            }
        }
        open
    }

    /// Whether `op` is a branch that ends a span only when it is taken, as one that prints every so many steps does.
    fn may_be_quiet(&mut self, op: Op) -> bool {
        op.is("fir.if") && !self.analysis.is_lifted(op) && !self.is_quiet(op)
    }

    fn is_quiet(&mut self, op: Op) -> bool {
        self.analysis.of(op).is_some_and(|effects| effects.segments == 0 && !effects.touches(self.results))
    }
}
