//! Inlines procedures from other files into a kernel.
//!
//! A procedure is stored as a kernel too. Its stores give its result and the arguments that it assigns, each computed
//! from the state before the call. Its checks say when it stops the program. Its variables are module variables, which
//! it only reads.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::expression::{ArrayId, Binary, Call, Compare, Graph, Op, Query, Reducer, Type, Value, Var};
use crate::level::Kernel;
use crate::program::{Action, Array, Storage};

const DEEPEST_CALL: usize = 32;
const MOST_EXPRESSIONS: usize = 1_000_000;

/// Why a procedure cannot be inlined. Each variant holds the procedure's symbol, and its message follows the
/// procedure's name.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("was not compiled by fxla-flang")]
    Missing(String),
    #[error("is recursive, or its calls are nested more than {DEEPEST_CALL} deep")]
    Recursive(String),
    #[error("does not match its call; recompile the caller")]
    Mismatch(String),
    #[error("makes a kernel of more than {MOST_EXPRESSIONS} operations")]
    TooLarge(String),
}

impl LinkError {
    pub fn symbol(&self) -> &str {
        let (Self::Missing(symbol) | Self::Recursive(symbol) | Self::Mismatch(symbol) | Self::TooLarge(symbol)) = self;
        symbol
    }
}

struct Linker<'p> {
    /// By symbol: each procedure, and for each of its arrays the kernel's array that stands for it, if any.
    procedures: FxHashMap<&'p str, (&'p Kernel, Vec<Option<ArrayId>>)>,
}

impl Kernel {
    /// The callees that are left to link. The compiler has inlined the rest.
    pub fn callees_to_link(&self) -> &[String] {
        let count = |value| if let Op::Call(call) = self.graph.op(value) { call.callee as usize + 1 } else { 0 };
        &self.callees[..self.graph.values().map(count).max().unwrap_or(0).min(self.callees.len())]
    }

    /// Inlines every call. The variables of `procedures` are appended to the kernel's own, in order.
    pub fn link(mut self, procedures: &[(String, Kernel)]) -> Result<Self, LinkError> {
        if self.callees_to_link().is_empty() {
            return Ok(self);
        }
        let callees = std::mem::take(&mut self.callees);
        let own = self.arrays.len();
        let mut linker = Linker { procedures: FxHashMap::default() };
        for (symbol, procedure) in procedures {
            let arrays = procedure.arrays.iter().map(|array| self.adopt(array, &procedure.graph)).collect();
            linker.procedures.insert(symbol, (procedure, arrays));
            self.contract &= procedure.contract;
        }

        let mut failure = None;
        let mut roots = self.arrays[..own].iter_mut().flat_map(|array| &mut array.extents).collect_vec();
        roots.extend(self.statements.iter_mut().flat_map(|statement| statement.action.values_mut()));
        self.graph.rewrite_all(&mut roots, |graph, old, op| match failure {
            Some(_) => old,
            None => linker.insert(graph, op, &callees, 0).map_err(|error| failure = Some(error)).unwrap_or(old),
        });
        failure.map_or(Ok(()), Err)?;
        for statement in &mut self.statements {
            if let Action::Check { message, .. } = &mut statement.action {
                *message = linker.messages(message, 0).into_iter().unique().join(", or ");
            }
        }
        self.drop_settled_statements();
        Ok(self)
    }

    /// Adds a procedure's table or variable to this kernel. `None` for any other kind of array.
    fn adopt(&mut self, array: &Array, graph: &Graph) -> Option<ArrayId> {
        match array.storage {
            Storage::Variable | Storage::Dummy | Storage::Shared => {
                Some(self.add_variable(&array.name, array.element, array.extents.len() as u8))
            }
            Storage::Table(_) => {
                let extents =
                    array.extents.iter().filter_map(|&n| graph.as_int(n)).map(|n| self.graph.int(n)).collect();
                Some(self.add_array(&array.name, array.element, extents, array.storage.clone()))
            }
            Storage::Temporary | Storage::Local | Storage::Argument(_) | Storage::Result => None,
        }
    }

    /// Drops the stores that no callee makes, and the checks for callees that never stop the program.
    fn drop_settled_statements(&mut self) {
        let always = self.graph.bool(true);
        let never = self.graph.bool(false);
        let clear = self.graph.number(Type::I8, 0);
        let mut needless = vec![never];
        let stores =
            self.statements.iter().filter_map(|s| if let Action::Store(s) = &s.action { Some(s) } else { None });
        for (array, stores) in stores.into_group_map_by(|store| store.array) {
            let is_flag = self.arrays[array.0 as usize].storage == Storage::Temporary;
            if is_flag && stores.iter().all(|store| store.subscripts.is_empty() && store.value == clear) {
                let flag = self.graph.insert(Op::Load(array, Type::I8, Vec::new()));
                needless.push(self.graph.convert(Type::Bool, flag));
            }
        }
        let is_needless = |fault: Value| match *self.graph.op(fault) {
            Op::Select(stops, ..) | Op::Rarely(stops, ..) => needless.contains(&stops),
            _ => needless.contains(&fault) || self.graph.as_int(fault) == Some(0),
        };
        self.statements.retain_mut(|statement| match &mut statement.action {
            Action::Check { fault, .. } => !is_needless(*fault),
            Action::Repeat { .. } | Action::Again => true,
            Action::Store(store) => {
                store.mask = store.mask.filter(|&mask| mask != always);
                let is_unused_status = matches!(self.graph.op(store.value), Op::Rarely(..)) && is_needless(store.value);
                store.mask != Some(never) && !is_unused_status
            }
        });
    }
}

/// For [`Query::Stops`], whether any of a procedure's `faults` stops the program. For [`Query::Status`], the exit
/// status of the first fault that does.
fn outcome(graph: &mut Graph, query: Query, faults: &[Value]) -> Value {
    let mut any = graph.bool(false);
    let mut status = graph.number(Type::I32, 1);
    for &fault in faults.iter().rev() {
        let (stops, own) = match *graph.op(fault) {
            _ if graph.ty(fault) == Type::Bool => (fault, graph.number(Type::I32, 1)),
            Op::Select(stops, own, otherwise) if graph.as_int(otherwise) == Some(0) => (stops, own),
            _ => {
                let zero = graph.number(graph.ty(fault), 0);
                (graph.compare(Compare::Ne, fault, zero), fault)
            }
        };
        let own = graph.with(own, Binary::And, 0xFF);
        status = if any == graph.bool(false) { own } else { graph.select(stops, own, status) };
        any = graph.or(stops, any);
    }
    if query == Query::Stops { any } else { status }
}

impl Linker<'_> {
    /// Inserts `op`, inlining it if it is a call. `callees` are those of the kernel or procedure that `op` comes from.
    fn insert(&self, graph: &mut Graph, op: Op, callees: &[String], depth: usize) -> Result<Value, LinkError> {
        match op {
            Op::Call(call) => self.inline(graph, &call, callees.get(call.callee as usize).map_or("", |s| s), depth),
            Op::Reduce(Reducer::Or, _, body) if body == graph.bool(false) => Ok(body),
            op => Ok(graph.insert(op)),
        }
    }

    fn inline(&self, graph: &mut Graph, call: &Call, symbol: &str, depth: usize) -> Result<Value, LinkError> {
        let (procedure, arrays) = self.procedures.get(symbol).ok_or_else(|| LinkError::Missing(symbol.to_owned()))?;
        let mismatch = || LinkError::Mismatch(symbol.to_owned());
        if depth == DEEPEST_CALL {
            return Err(LinkError::Recursive(symbol.to_owned()));
        } else if graph.values().len() > MOST_EXPRESSIONS {
            return Err(LinkError::TooLarge(symbol.to_owned()));
        }
        let actions = || procedure.statements.iter().map(|statement| &statement.action);
        let store_to = |storage: Storage| {
            actions().find_map(|action| match action {
                Action::Store(store) if procedure.array(store.array).storage == storage => Some(store),
                _ => None,
            })
        };
        let store = match call.query {
            Query::Stops | Query::Status => None,
            Query::Result => Some(store_to(Storage::Result).ok_or_else(mismatch)?),
            Query::Assigns(position) => return Ok(graph.bool(store_to(Storage::Argument(position)).is_some())),
            Query::Argument(position) => match store_to(Storage::Argument(position)) {
                // The caller uses the answer only if the argument is assigned.
                None => return Ok(graph.number(call.ty, 0)),
                store => store,
            },
        };
        if store.is_some_and(|store| store.over.len() != call.at.len() || procedure.graph.ty(store.value) != call.ty) {
            return Err(mismatch());
        }
        let faults = actions().filter_map(|a| if let Action::Check { fault, .. } = a { Some(*fault) } else { None });
        let roots = store.map_or_else(|| faults.collect(), |store| vec![store.value]);
        let over = store.iter().flat_map(|store| &store.over);
        let at: FxHashMap<Var, Value> = over.map(|range| range.var).zip(call.at.iter().copied()).collect();

        let argument = |array: ArrayId| {
            let dummy = procedure.array(array);
            let Storage::Argument(position) = dummy.storage else { return Err(mismatch()) };
            let given = call.arguments.get(position as usize);
            given.filter(|argument| argument.over.len() == dummy.extents.len()).ok_or_else(mismatch)
        };
        let mut copies = FxHashMap::default();
        let mut renamed = FxHashMap::default();
        for value in procedure.graph.reachable(roots.iter().copied()) {
            let mut op = procedure.graph.op(value).map(|input| copies[&input]);
            let is_argument = |array: &ArrayId| arrays[array.0 as usize].is_none();
            let copy = match op {
                Op::Var(var, _) if at.contains_key(&var) => at[&var],
                Op::Present(array) if is_argument(&array) => argument(array)?.present,
                Op::Extent(array, dim) if is_argument(&array) => argument(array)?.over[usize::from(dim)].extent,
                Op::Load(array, ty, subscripts) if is_argument(&array) => {
                    let given = Some(argument(array)?).filter(|a| graph.ty(a.element) == ty).ok_or_else(mismatch)?;
                    let bindings = given.over.iter().map(|range| range.var).zip(subscripts).collect_vec();
                    graph.substitute(given.element, &bindings)
                }
                _ => {
                    if let Op::Load(array, ..) | Op::Extent(array, _) | Op::Lower(array, _) | Op::Present(array) =
                        &mut op
                    {
                        *array = arrays[array.0 as usize].ok_or_else(mismatch)?;
                    }
                    for var in op.variables_mut() {
                        *var = *renamed.entry(*var).or_insert_with(|| graph.fresh_var());
                    }
                    graph.restrict(&mut op, call.reached);
                    self.insert(graph, op, &procedure.callees, depth + 1)?
                }
            };
            copies.insert(value, copy);
        }
        let roots = roots.iter().map(|root| copies[root]).collect_vec();
        Ok(if store.is_some() { roots[0] } else { outcome(graph, call.query, &roots) })
    }

    /// The messages of the checks in the procedure whose symbol is `message`, or else `message` itself.
    fn messages(&self, message: &str, depth: usize) -> Vec<String> {
        let Some((procedure, _)) = self.procedures.get(message) else { return vec![message.to_owned()] };
        let own = procedure.statements.iter().filter_map(|statement| match &statement.action {
            Action::Check { message, .. } if depth < DEEPEST_CALL => Some(message),
            _ => None,
        });
        own.unique().flat_map(|message| self.messages(message, depth + 1)).collect()
    }
}
