//! Turns each `omp.target` into a call of an internal function that takes the region's variables as arguments.

use std::collections::HashSet;

use itertools::Itertools;

use crate::mapping::calls::{self, Directive, Kind};
use crate::mapping::items::{Flags, Item};
use crate::mapping::{self, body};
use crate::mlir::{Op, Value, is_intrinsic_scalar};
use crate::origin::{self, Base};
use crate::private::{self, Privatisers};
use crate::region::{replace_terminators, unmangle};
use crate::runtime::Runtime;

// Positions of operand groups.
const DEPEND: usize = 2;
const DEVICE: usize = 3;
const HAS_DEVICE_ADDR: usize = 4;
const HOST_EVAL: usize = 5;
const IF: usize = 6;
const IN_REDUCTION: usize = 7;
pub const MAP: usize = 9;
pub const PRIVATE: usize = 10;

/// A value that crosses into a target region.
#[derive(Clone, Copy)]
pub struct Capture {
    /// A map entry, or the value itself.
    pub entry: Value,
    pub argument: Value,
    /// The name of the `omp.private` that makes the region's copy.
    pub privatiser: Option<&'static str>,
}

impl Capture {
    /// Whether this is a scalar that is firstprivate because no clause names it.
    pub fn is_firstprivate(&self) -> bool {
        let is_scalar = || mapping::pointee(&self.entry.ty()).is_some_and(is_intrinsic_scalar);
        self.privatiser
            .map_or_else(|| mapping::is_firstprivate(self.entry), |name| !private::is_explicit(name) && is_scalar())
    }

    /// The variable's address on the host.
    pub fn host_address(&self) -> Value {
        self.entry.definition().filter(|op| op.is("omp.map.info")).map_or(self.entry, |map| map.operand(0))
    }
}

pub fn captures(target: Op) -> impl Iterator<Item = Capture> {
    let shared = [HAS_DEVICE_ADDR, HOST_EVAL, IN_REDUCTION, MAP].map(|group| target.operand_group(group)).concat();
    let private = target.operand_group(PRIVATE).into_iter().zip(target.symbols("private_syms").into_iter().map(Some));
    let entries = shared.into_iter().map(|entry| (entry, None)).chain(private);
    entries.zip(target.body().arguments()).map(|((entry, privatiser), argument)| Capture {
        entry,
        argument,
        privatiser,
    })
}

/// A target construct that has become a call, and has yet to map its data.
pub struct Outlined {
    /// The value of the `if` clause inside the new function.
    pub condition: Option<Value>,
    function: Op,
    call: Op,
    directive: Directive,
    /// The position of each mapped argument, and of its item.
    mapped: Vec<(usize, usize)>,
    uses_globals: bool,
}

impl Outlined {
    /// Puts the call between the start and the end of the construct. `lifted` has the operations that kernels replace.
    pub fn map_data(mut self, lifted: &HashSet<usize>, runtime: &mut Runtime) {
        let (arguments, mut actuals) = (self.function.body().arguments(), self.call.operands());
        let is_shared = |item: &Item| !item.flags.contains(Flags::FIRSTPRIVATE);
        let mapped = self.mapped.iter().filter(|(_, item)| is_shared(&self.directive.items.0[*item]));
        let mapped = mapped.map(|(argument, _)| arguments[*argument]).collect_vec();
        let has_native_code = body::has_native_code(self.function, lifted, &mapped);
        let items = &mut self.directive.items.0;
        for (argument, item) in self.mapped.iter().filter(|_| !self.uses_globals) {
            let is_input = items[*item].flags.contains(Flags::TO) && body::is_only_read(arguments[*argument]);
            items[*item].flags.set(Flags::UNCHANGED, is_input);
        }
        for position in 0..items.len() {
            let inherited = items[position].parent.map_or(Flags::empty(), |parent| items[parent].flags);
            items[position].flags |= inherited & Flags::UNCHANGED;
        }

        let passed = self.mapped.iter().map(|(argument, item)| (*item, actuals[*argument])).collect_vec();
        let kind = Kind::Target { has_native_code, uses_globals: self.uses_globals };
        let (construct, values) = self.directive.begin(kind, &passed, runtime, self.call);
        self.mapped.iter().zip(values).for_each(|((argument, _), value)| actuals[*argument] = value);
        self.call.set_operands(&actuals);
        calls::end(construct, self.call);
    }
}

fn read_directive(target: Op) -> Directive {
    let [device, condition, maps] = [DEVICE, IF, MAP].map(|group| target.operand_group(group));
    let mut directive = mapping::read_directive(target, &device, &condition, &maps);
    directive.items.add_addresses(&target.operand_group(HAS_DEVICE_ADDR), Flags::HAS_DEVICE_ADDRESS, false);
    for capture in captures(target).filter(|capture| !capture.is_firstprivate()) {
        if let Some(privatiser) = capture.privatiser.filter(|name| !private::is_explicit(name)) {
            let flags = Flags::TO | Flags::FROM | Flags::IMPLICIT;
            directive.items.0.push(Item::whole(capture.entry, private::variable_name(privatiser), flags));
        }
    }
    // Module files do not say which variables are `declare target`, so flang takes such a scalar for firstprivate.
    for capture in captures(target).filter(Capture::is_firstprivate) {
        let address = capture.host_address();
        if let Base::Global(symbol) = origin::trace(address).base
            && symbol.starts_with("@_QM")
        {
            let item = Item::whole(address, unmangle(&symbol[1..]), Flags::FIRSTPRIVATE);
            directive.items.0.push(Item { entry: Some(capture.entry), ..item });
        }
    }
    directive
}

pub struct Outliner {
    /// Functions of flang's runtime and of libm, which reach none of the program's variables by name.
    library: HashSet<&'static str>,
    privatisers: Privatisers,
    /// Whether any code in the file asks which device it is on.
    asks_for_device: bool,
    count: usize,
}

impl Outliner {
    pub fn new(module: Op) -> Self {
        let library = module.body().operations().into_iter().filter(|op| op.attribute("fir.runtime").is_some());
        let library = library.filter_map(|function| function.string("sym_name")).collect();
        let is_inquiry =
            |name: &str| ["omp_is_initial_device", "omp_get_device_num"].iter().any(|inquiry| name.contains(inquiry));
        let asks_for_device = module.body().operations().iter().filter_map(|op| op.string("sym_name")).any(is_inquiry);
        Self { library, privatisers: Privatisers::new(module), asks_for_device, count: 0 }
    }

    pub fn outline(&mut self, target: Op, procedure: &str) -> Outlined {
        let mut directive = read_directive(target);
        self.privatisers.apply(target);
        let inside = target.walk();
        let is_library = |call: &Op| call.string("callee").is_some_and(|callee| self.library.contains(callee));
        let calls_user_code = inside.iter().any(|op| op.is("fir.dispatch") || op.is("fir.call") && !is_library(op));
        let names_global =
            inside.iter().any(|op| op.is("fir.address_of") && !op.string("symbol").is_some_and(is_constant));
        directive.always_calls = calls_user_code && self.asks_for_device;

        let captures = captures(target).filter(|capture| capture.argument.is_used()).collect_vec();
        let host_value = |capture: &Capture| mapping::host_value(capture.entry, capture.argument, target);
        let mut actuals = captures.iter().map(host_value).collect_vec();
        let mut may_overlap = mark_overlaps(&inside, &actuals);
        // The lifter goes by declarations.
        for (capture, _) in captures.iter().zip(&may_overlap).filter(|(_, overlaps)| **overlaps) {
            let is_array = |op: &Op| origin::is_declaration(*op) && op.operand(0).ty().contains("!fir.array<");
            capture.argument.users().filter(is_array).collect_vec().into_iter().for_each(mark_as_target);
        }
        may_overlap.iter_mut().for_each(|overlaps| *overlaps |= calls_user_code);
        let item = |(argument, capture): (usize, &Capture)| Some((argument, directive.items.position(capture.entry)?));
        let mapped = captures.iter().enumerate().filter_map(item).collect();

        let body = target.body();
        body.prune_arguments();
        for capture in captures.iter().filter(|capture| capture.is_firstprivate()) {
            private::copy_scalar(capture.argument, body.first());
        }
        let condition = target.operand_group(IF).pop().map(|condition| {
            actuals.push(condition);
            may_overlap.push(false);
            body.insert_argument_like(body.arguments().len(), condition)
        });

        self.count += 1;
        let procedure = procedure.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let symbol = format!("@\"{procedure}.target.{}\"", self.count);
        let parameter =
            |(actual, overlaps): (&Value, &bool)| actual.ty() + if *overlaps { " {fir.target}" } else { "" };
        let parameters = actuals.iter().zip(&may_overlap).map(parameter).join(", ");
        let declaration =
            format!("func.func private {symbol}({parameters}) attributes {{llvm.linkage = #llvm.linkage<internal>}}");
        let host = target.ancestors().find(|op| op.is("func.func")).expect("a target region is in a function");
        let function = host.splice_symbols(&declaration, target);
        replace_terminators(target, "func.return");
        function.take_body(target);

        mapping::wait_for_dependences(target, &target.operand_group(DEPEND));
        let call = target.insert("fir.call", &actuals, &[("callee", &symbol)]);
        target.erase();
        Outlined { condition, function, call, directive, mapped, uses_globals: calls_user_code || names_global }
    }
}

/// Whether a mangled name is that of a literal or a named constant.
fn is_constant(symbol: &str) -> bool {
    symbol.starts_with("_QQ") || symbol.strip_suffix(unmangle(symbol)).is_some_and(|scope| scope.ends_with("EC"))
}

/// flang takes a function's arguments to be distinct from each other and from globals, which saves it
/// temporaries. This finds the arguments for which that is untrue, and marks the globals that they overlap.
fn mark_overlaps(inside: &[Op], actuals: &[Value]) -> Vec<bool> {
    let mut origins = actuals.iter().map(|actual| origin::trace(*actual)).collect_vec();

    for declaration in inside.iter().copied().filter(|op| origin::is_declaration(*op)) {
        let base @ Base::Global(_) = origin::trace(declaration.operand(0)).base else { continue };
        for origin in origins.iter_mut().filter(|origin| origin.base == base) {
            origin.exposed = true;
            mark_as_target(declaration);
        }
    }
    let is_shared = |base: &Base| origins.iter().filter(|origin| origin.base == *base).count() > 1;
    origins.iter().map(|origin| origin.exposed || is_shared(&origin.base)).collect()
}

fn mark_as_target(declaration: Op) {
    if !declaration.has_flag("fortran_attrs", "target") && !declaration.has_flag("fortran_attrs", "pointer") {
        let flags = declaration.attribute("fortran_attrs").map(|flags| flags.replacen('<', "<target, ", 1));
        declaration.set_attribute("fortran_attrs", flags.as_deref().unwrap_or("#fir.var_attrs<target>"));
    }
}
