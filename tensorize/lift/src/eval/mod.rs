//! Runs operations symbolically. Each SSA value gets a [`Symbol`], and each assignment adds a store to the kernel.

mod arithmetic;
mod arrays;
mod calls;
mod carried;
mod components;
mod conformity;
mod constructors;
mod control;
mod external;
mod faults;
mod fir_form;
mod iterations;
mod jumps;
mod library;
mod linear;
mod local_arrays;
mod locations;
mod loops;
mod memory;
mod model;
mod module;
mod nests;
mod ordered;
mod outside;
mod overlap;
mod packing;
mod powers;
mod ragged;
mod reductions;
mod roots;
mod sections;
mod space;
mod structured;
mod subroutines;
mod symbol;

use std::collections::BTreeSet;

use fxla_ir::{Action, ArrayId, Graph, Kernel, Op, Reducer, Statement, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use self::symbol::{Shape, Symbol, View};
use crate::Lifter;
use crate::host::Root;
use crate::mlir::{Node, Ssa};
use crate::names::quoted;
use crate::statements::is_cleanup;
use crate::types::FirType;

pub enum Refusal {
    /// Why the statement cannot be lifted, in the user's terms.
    Unsupported(String),
    /// The host must evaluate something that earlier statements may change, so this one has to start a kernel.
    AfterEarlierStores,
}

impl Refusal {
    pub fn into_reason(self) -> String {
        match self {
            Self::Unsupported(reason) => reason,
            Self::AfterEarlierStores => "it changes a subscript of a component that it uses".to_owned(),
        }
    }
}

type Outcome<T> = Result<T, Refusal>;

fn refuse<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(Refusal::Unsupported(reason.into()))
}

/// A symbol, and how many stores the kernel had made when it was computed.
#[derive(Clone)]
struct Dated {
    symbol: Symbol,
    stores: usize,
}

/// A store of the kernel.
struct Written {
    array: ArrayId,
    reallocates: bool,
}

/// Builds one kernel.
pub struct Evaluator<'l, 'm> {
    lifter: &'l Lifter<'m>,
    kernel: Kernel,
    roots: roots::Roots<'m>,
    written: Vec<Written>,
    /// Values from before the kernel. No store changes them.
    outside: FxHashMap<Ssa<'m>, Symbol>,
    last_checks: Vec<Statement>,
    /// The symbols of the inlined procedures that other files can see.
    inlined: BTreeSet<&'m str>,
    space: space::Space<'m>,
    sections: Vec<sections::Section>,

    // The statement in hand.
    line: u32,
    /// Its operations, each with whether it runs exactly once.
    inside: FxHashMap<Node<'m>, bool>,
    values: FxHashMap<Ssa<'m>, Dated>,
    /// Variables that no other statement sees. They hold symbols, and need no memory.
    locals: Vec<Option<Dated>>,
    /// How many element loops and branches surround the operation in hand.
    depth: usize,
    /// Those that arose in the operation in hand.
    faults: Vec<faults::Fault>,
    /// The array constructors and implied loops that surround it.
    constructors: Vec<constructors::Items>,
    inlining: calls::Inlining<'m>,
    nest: nests::Nest<'m>,
}

impl<'l, 'm> Evaluator<'l, 'm> {
    pub fn new(lifter: &'l Lifter<'m>) -> Self {
        Self {
            lifter,
            kernel: Kernel::default(),
            roots: roots::Roots::default(),
            written: Vec::new(),
            outside: FxHashMap::default(),
            last_checks: Vec::new(),
            inlined: BTreeSet::new(),
            space: space::Space::default(),
            sections: Vec::new(),
            line: 0,
            inside: FxHashMap::default(),
            values: FxHashMap::default(),
            locals: Vec::new(),
            depth: 0,
            faults: Vec::new(),
            constructors: Vec::new(),
            inlining: calls::Inlining::default(),
            nest: nests::Nest::default(),
        }
    }

    /// Adds a statement to the kernel, and tells whether it does anything. After a refusal the kernel has only the
    /// earlier statements, and takes no more.
    pub fn statement(&mut self, nodes: &[Node<'m>], line: u32) -> Outcome<bool> {
        let all: Vec<Node> = nodes.iter().flat_map(|node| node.walk()).collect();
        self.inside = all.iter().map(|&node| (node, false)).chain(nodes.iter().map(|&node| (node, true))).collect();
        (self.line, self.values, self.locals) = (line, FxHashMap::default(), Vec::new());
        self.sections.clear();
        self.inlining = calls::Inlining::default();
        let (before, checks_before) = (self.kernel.statements.len(), self.last_checks.len());
        let outcome = self.meet_variables(&all).and_then(|()| nodes.iter().try_for_each(|&node| self.execute(node)));
        let outcome = outcome.and_then(|()| self.require_fixed_sizes(before));
        let outcome = outcome.and_then(|()| self.check_local_arrays_are_gone(before));
        if outcome.is_err() {
            self.kernel.statements.truncate(before);
            self.last_checks.truncate(checks_before);
        }
        outcome?;
        Ok(self.kernel.statements.len() > before)
    }

    pub fn finish(mut self) -> (Kernel, FxHashMap<ArrayId, Root<'m>>) {
        self.kernel.statements.append(&mut self.last_checks);
        self.kernel.callees.extend(self.inlined.into_iter().map(str::to_owned));
        (self.kernel, self.roots.by_array)
    }

    fn execute(&mut self, node: Node<'m>) -> Outcome<()> {
        if self.is_unused(node) {
            return Ok(());
        }
        self.count_step()?;
        let symbols = self.evaluate(node)?;
        for (result, symbol) in node.results().into_iter().zip(symbols) {
            self.bind(result, symbol);
        }
        if self.depth == 0 {
            self.check_faults();
        }
        Ok(())
    }

    /// The symbols of an operation's results.
    fn evaluate(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        if is_cleanup(node) {
            let ours = self.is_inside(node.operand(0));
            return if ours { Ok(Vec::new()) } else { refuse("it frees what an earlier statement made") };
        }
        if let Some(symbols) = self.construct(node)? {
            return Ok(symbols);
        }
        if let Some(symbols) = self.procedural(node)? {
            return Ok(symbols);
        }
        if self.is_for_host(node)? {
            return node.results().into_iter().map(|result| self.ask_host(result)).collect();
        }
        let symbol = match node.name() {
            "hlfir.assign" => {
                self.conform_assignment(node)?;
                self.assign(node.operand(0), node.operand(1), node.attribute("realloc").is_some())?;
                return self.check_assigned_factor(node).map(|()| Vec::new());
            }
            "fir.store" => return self.assign(node.operand(0), node.operand(1), false),
            "hlfir.where" | "hlfir.forall" | "hlfir.region_assign" => return self.ordered(node),
            _ if self.starts_nest(node) => return self.loop_nest(node),
            "fir.call" if node.text("callee") == Some("_FortranAAssign") => return self.library_assign(node),
            "hlfir.declare" | "fir.declare" => return Ok(vec![self.declare(node)?; 2]),
            "hlfir.associate" => return self.associate(node),
            "fir.box_dims" => return self.box_dims(node),
            "fir.if" => return self.branch(node),
            "fir.call" => return self.call(node),

            "fir.alloca" | "fir.allocmem" => self.allocate(node)?,
            "fir.absent" => Symbol::Absent,
            // Bufferisation leaves behind pairs that nothing reads.
            "fir.undefined" | "fir.insert_value" if node.result(0).ty().to_string().starts_with("tuple<") => {
                Symbol::Unknown
            }
            "fir.zero_bits" | "fir.undefined" => self.blank(node)?,
            "fir.load" => self.load(node)?,
            "fir.convert" => self.convert(node)?,
            "fir.shape" | "fir.shape_shift" | "fir.shift" => self.make_shape(node)?,
            "fir.embox" | "fir.rebox" => self.embox(node)?,
            "fir.box_addr" => self.symbol(node.operand(0))?,
            "fir.is_present" => self.is_present(node)?,
            "fir.slice" => Symbol::Unknown,
            "fir.array_coor" => self.element_address(node)?,
            "hlfir.designate" => self.designate(node)?,
            "arith.select" => self.select(node)?,

            "hlfir.elemental" => self.elemental(node)?,
            "fir.coordinate_of" => self.coordinate(node)?,
            "hlfir.apply" => self.apply(node)?,
            "hlfir.as_expr" | "hlfir.no_reassoc" | "fir.no_reassoc" => self.snapshot(node.operand(0))?,
            "hlfir.shape_of" => self.shape_of(node)?,
            "hlfir.get_extent" => self.get_extent(node)?,
            "hlfir.transpose" => self.transpose(node)?,
            "hlfir.cshift" => self.cshift(node)?,
            "hlfir.eoshift" => self.eoshift(node)?,
            "hlfir.reshape" => self.reshape(node)?,
            "hlfir.minloc" => self.extremum_location(node, Reducer::Min)?,
            "hlfir.maxloc" => self.extremum_location(node, Reducer::Max)?,
            "hlfir.matmul" => self.structured_product(node)?.map_or_else(|| self.product(node), Ok)?,
            "hlfir.dot_product" => self.product(node)?,
            "hlfir.sum" => self.reduction(node, Reducer::Sum)?,
            "hlfir.product" => self.reduction(node, Reducer::Product)?,
            "hlfir.minval" => self.reduction(node, Reducer::Min)?,
            "hlfir.maxval" => self.reduction(node, Reducer::Max)?,
            "hlfir.all" => self.tally(node, Reducer::And)?,
            "hlfir.any" => self.tally(node, Reducer::Or)?,
            "hlfir.count" => self.tally(node, Reducer::Sum)?,
            name if arithmetic::covers(name) => Symbol::Scalar(self.arithmetic(node)?),
            name => return refuse(unknown_operation(name)),
        };
        Ok(vec![symbol])
    }

    fn graph(&mut self) -> &mut Graph {
        &mut self.kernel.graph
    }

    fn type_of(&self, value: Ssa<'m>) -> std::rc::Rc<FirType> {
        self.lifter.types.parse(value.ty())
    }

    /// The type that the elements of `value` have in the kernel.
    fn element_type(&self, value: Ssa<'m>) -> Outcome<Type> {
        self.type_of(value).element.stored().or_else(|what| refuse(format!("{} is {what}", quoted(value))))
    }

    fn is_inside(&self, value: Ssa<'m>) -> bool {
        value.owner().is_some_and(|owner| self.inside.contains_key(&owner))
    }

    fn dated(&self, symbol: Symbol) -> Dated {
        Dated { symbol, stores: self.written.len() }
    }

    fn bind(&mut self, value: Ssa<'m>, symbol: Symbol) {
        self.values.insert(value, self.dated(symbol));
    }

    fn symbol(&mut self, value: Ssa<'m>) -> Outcome<Symbol> {
        match self.values.get(&value) {
            Some(dated) => self.still_valid(dated),
            None if self.is_inside(value) => refuse("it uses a value that the lifter did not compute"),
            None => self.import(value),
        }
    }

    /// A kernel evaluates a load anew in each store that uses it, so a symbol lasts only until what it read changes.
    fn still_valid(&self, dated: &Dated) -> Outcome<Symbol> {
        let since = &self.written[dated.stores..];
        if !since.is_empty() {
            let graph = &self.kernel.graph;
            let arrays: FxHashSet<ArrayId> = since.iter().map(|written| written.array).collect();
            let is_variable = |array: &ArrayId| self.kernel.array(*array).storage.is_variable();
            let overwritten = |ty: Type| arrays.iter().any(|&array| self.may_hold(array, ty));
            let any_allocation = since.iter().any(|written| written.reallocates);
            let changed = |value: &Value| match graph.op(*value) {
                Op::Load(array, ..) if dated.stores >= self.nest.first_store && self.is_steady(*array) => false,
                Op::Load(array, ty, _) => arrays.contains(array) || is_variable(array) && overwritten(*ty),
                Op::Extent(..) | Op::Lower(..) | Op::Present(_) => any_allocation,
                _ => false,
            };
            if graph.reachable(dated.symbol.values(graph)).iter().any(changed) {
                return refuse("it keeps a value across an assignment that may change it");
            }
        }
        Ok(dated.symbol.clone())
    }

    /// A scalar value, or what a scalar variable holds now.
    fn scalar(&mut self, value: Ssa<'m>) -> Outcome<Value> {
        match self.view(value)? {
            view if view.over.is_empty() => Ok(view.element),
            _ => refuse(format!("{} is an array where a scalar was expected", quoted(value))),
        }
    }

    /// An integer as the type of subscripts.
    fn index(&mut self, value: Ssa<'m>) -> Outcome<Value> {
        let integer = self.scalar(value)?;
        let index = self.graph().convert(Type::I64, integer);
        Ok(self.in_terms_of_counters(index).unwrap_or(index))
    }

    fn indices(&mut self, values: &[Ssa<'m>]) -> Outcome<Vec<Value>> {
        values.iter().map(|&value| self.index(value)).collect()
    }

    /// Any variable or value, of any rank.
    fn view(&mut self, value: Ssa<'m>) -> Outcome<View> {
        let place = self.place(value)?;
        self.read_local_array(place)
    }

    /// As [`Self::view`], but a part of a local array is named and not yet read.
    fn place(&mut self, value: Ssa<'m>) -> Outcome<View> {
        let symbol = match self.symbol(value)? {
            Symbol::Local(local) => self.read_local(local)?,
            symbol => symbol,
        };
        match symbol {
            Symbol::Scalar(scalar) => Ok(View::value(self.graph(), Vec::new(), scalar)),
            Symbol::View(view) | Symbol::Allocatable(view) => Ok(view),
            _ => {
                self.element_type(value)?;
                refuse(format!("{} is used in a way that kernels cannot express", quoted(value)))
            }
        }
    }

    fn shape(&mut self, value: Ssa<'m>) -> Outcome<Shape> {
        match self.symbol(value)? {
            Symbol::Shape(shape) => Ok(shape),
            _ => refuse("an array's shape is not known where it is used"),
        }
    }

    fn emit(&mut self, action: Action) {
        if let Action::Store(store) = &action {
            self.written.push(Written { array: store.array, reallocates: store.reallocate.is_some() });
        }
        self.kernel.statements.push(Statement { line: self.line, action });
    }
}

fn unknown_operation(name: &str) -> String {
    let what = match name {
        "hlfir.eval_in_mem" => "a call to an array function",
        "fir.do_loop" | "fir.iterate_while" | "fir.do_concurrent" => "a loop",
        _ if name.starts_with("omp.") => &format!("the directive `{}`", name[4..].replace(['.', '_'], " ")),
        _ => return format!("the operation `{name}` is not lifted"),
    };
    format!("{what} is not lifted")
}
