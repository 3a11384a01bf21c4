//! The shape that symbolic and flat kernels share: arrays, and statements that store expressions into them in order.

use std::marker::PhantomData;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::expression::{Apply, ArrayId, Graph, Op, Range, Routine, Scalar, Type, Value, Var, rewrite_within};
use crate::view::View;

/// A kernel at level `L`. Code names this type as [`Kernel`](crate::Kernel) or [`FlatKernel`](crate::FlatKernel).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program<L> {
    pub file: String,
    /// The procedure's name in the source.
    pub procedure: String,
    /// Whether a product may fuse with the sum that uses it.
    pub contract: bool,
    pub arrays: Vec<Array>,
    pub graph: Graph,
    pub statements: Vec<Statement>,
    /// The symbols of the procedures that calls name, followed by those of inlined procedures that another file may
    /// override.
    pub callees: Vec<String>,
    level: PhantomData<L>,
}

/// A variable or a temporary. Scalars are arrays of rank zero, and logicals are integers of their size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Array {
    /// The name as the user wrote it, for messages.
    pub name: String,
    pub element: Type,
    /// One expression without variables for each dimension. A temporary's are evaluated when it is first used. A
    /// variable takes its shape from its descriptor, and its extents here are either [`Op::Extent`] or as declared.
    pub extents: Vec<Value>,
    pub storage: Storage,
}

/// Where an array's elements come from, and how long they last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Storage {
    /// The program's own memory, given at each launch. Variables may overlap each other in any way.
    Variable,
    /// Lives for one launch, and starts undefined.
    Temporary,
    /// Constants, in array element order.
    Table(Vec<Scalar>),
    /// In a procedure's kernel, the dummy argument at this position.
    Argument(u32),
    /// In a function's kernel, its result.
    Result,
    /// A variable that is a dummy argument of explicit shape. Its last subscript may pass its extent, since old
    /// programs write `a(1)` for `a(*)`.
    Dummy,
    /// A variable that other code may be writing to. A store must write only the elements that it names, and may not
    /// write others back even with their old values.
    Shared,
    /// A temporary the size of a tile, which each thread has to itself.
    Local,
}

impl Storage {
    /// Whether a launch is given the array.
    pub fn is_variable(&self) -> bool {
        matches!(self, Self::Variable | Self::Dummy | Self::Shared)
    }
}

/// An action, with its line in the source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub line: u32,
    pub action: Action,
}

/// What a statement does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Store(Store),
    /// Stops the program with `message` if `fault`, which uses no variable, is not zero. The exit status is 1 for a
    /// `Bool`, and the low byte of an `i32`.
    Check {
        fault: Value,
        message: String,
    },
    /// Runs the statements up to the matching `Again` this many times. [`Op::Trip`] counts the trips.
    Repeat {
        trips: Value,
    },
    /// Ends the innermost `Repeat`.
    Again,
}

/// An assignment. It evaluates the mask, the subscripts and the value at every point of `over`, and only then stores.
/// No two points that pass the mask name the same element.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Store {
    /// Fastest first, as in array element order.
    pub over: Vec<Range>,
    pub array: ArrayId,
    pub subscripts: Vec<Value>,
    pub value: Value,
    pub mask: Option<Value>,
    /// Allocation on assignment: the lower bounds that the array takes, with the extents of `over`, if it is
    /// unallocated or has another shape. Loads in this statement still see the old array.
    pub reallocate: Option<Vec<Value>>,
}

impl<L> Program<L> {
    pub fn array(&self, id: ArrayId) -> &Array {
        &self.arrays[id.0 as usize]
    }

    /// The arrays that a launch is given, in order.
    pub fn variables(&self) -> impl Iterator<Item = ArrayId> {
        (0..).zip(&self.arrays).filter(|(_, array)| array.storage.is_variable()).map(|(id, _)| ArrayId(id))
    }

    /// The line of the first statement.
    pub fn line(&self) -> u32 {
        self.statements.first().map_or(0, |first| first.line)
    }

    /// The distinct lines of the statements, in ascending order.
    pub fn lines(&self) -> Vec<u32> {
        self.statements.iter().map(|statement| statement.line).sorted().dedup().collect()
    }

    /// Whether any statement stores into `array`.
    pub fn stores(&self, array: ArrayId) -> bool {
        self.statements
            .iter()
            .any(|statement| matches!(&statement.action, Action::Store(store) if store.array == array))
    }

    /// The position of the `Again` that ends the `Repeat` at `start`.
    pub fn end_of_repeat(&self, start: usize) -> Option<usize> {
        let mut depth = 0;
        (start..self.statements.len()).find(|&position| {
            match self.statements[position].action {
                Action::Repeat { .. } => depth += 1,
                Action::Again => depth -= 1,
                _ => {}
            }
            depth == 0
        })
    }

    /// A view for each array: the given ones for the variables, and `None` for the rest.
    pub fn views(&self, variables: impl IntoIterator<Item = Option<View>>) -> Vec<Option<View>> {
        let mut views = vec![None; self.arrays.len()];
        self.variables().zip(variables).for_each(|(id, view)| views[id.0 as usize] = view);
        views
    }

    /// The arrays that an action stores into, loads from or asks about, in order.
    pub fn arrays_used(&self, action: &Action) -> Vec<ArrayId> {
        let named = self.graph.reachable(action.values()).into_iter().filter_map(|value| match self.graph.op(value) {
            Op::Load(array, ..) | Op::Extent(array, _) | Op::Lower(array, _) | Op::Present(array) => Some(*array),
            _ => None,
        });
        let stored = if let Action::Store(store) = action { Some(store.array) } else { None };
        named.chain(stored).sorted().dedup().collect()
    }

    pub fn add_array(&mut self, name: &str, element: Type, extents: Vec<Value>, storage: Storage) -> ArrayId {
        self.arrays.push(Array { name: name.to_owned(), element, extents, storage });
        ArrayId(self.arrays.len() as u32 - 1)
    }

    /// Adds a variable that takes its shape from its descriptor.
    pub fn add_variable(&mut self, name: &str, element: Type, rank: u8) -> ArrayId {
        let id = ArrayId(self.arrays.len() as u32);
        let extents = (0..rank).map(|dim| self.graph.insert(Op::Extent(id, dim))).collect();
        self.add_array(name, element, extents, Storage::Variable)
    }

    pub fn load(&mut self, array: ArrayId, subscripts: Vec<Value>) -> Value {
        self.graph.insert(Op::Load(array, self.array(array).element, subscripts))
    }

    /// Appends a statement that keeps `value` in a new temporary over `over`, and returns the load that reads it back.
    pub fn materialise(&mut self, line: u32, over: &[Range], value: Value) -> Value {
        let extents = over.iter().map(|range| range.extent).collect();
        let array = self.add_array("a temporary", self.graph.ty(value), extents, Storage::Temporary);
        let subscripts: Vec<Value> = over.iter().map(|range| self.graph.index(range.var)).collect();
        let store = Store::new(over.to_vec(), array, subscripts.clone(), value);
        self.statements.push(Statement { line, action: Action::Store(store) });
        self.load(array, subscripts)
    }

    /// [`Graph::rewrite_all`] with a rule that may add arrays and statements.
    pub fn rewrite_all(&mut self, roots: &mut [&mut Value], rule: impl FnMut(&mut Self, Value, Op) -> Value) {
        rewrite_within(self, |kernel| &kernel.graph, roots, rule);
    }

    /// Drops the expressions that no statement or array uses.
    pub fn compact(&mut self) {
        let mut roots: Vec<&mut Value> = self.arrays.iter_mut().flat_map(|array| &mut array.extents).collect();
        roots.extend(self.statements.iter_mut().flat_map(|statement| statement.action.values_mut()));
        self.graph.retain(roots);
    }
}

impl Store {
    pub fn new(over: Vec<Range>, array: ArrayId, subscripts: Vec<Value>, value: Value) -> Self {
        Self { over, array, subscripts, value, mask: None, reallocate: None }
    }

    pub fn values_mut(&mut self) -> Vec<&mut Value> {
        let extents = self.over.iter_mut().map(|range| &mut range.extent);
        let rest = extents.chain(&mut self.subscripts).chain([&mut self.value]).chain(&mut self.mask);
        rest.chain(self.reallocate.iter_mut().flatten()).collect()
    }

    /// If the stored value is just an element of a routine's result: the routine, and the element's subscripts. Masked
    /// stores and reshapes do not count.
    pub fn routine<'a>(&self, graph: &'a Graph) -> Option<(&'a Apply, &'a [Value])> {
        let Op::Element(of, at) = graph.op(self.value) else { return None };
        let Op::Apply(apply) = graph.op(*of) else { return None };
        (apply.routine != Routine::Reshape && self.mask.is_none()).then_some((apply, at))
    }

    /// Every expression that the store holds.
    pub fn values(&self) -> Vec<Value> {
        self.clone().values_mut().into_iter().map(|value| *value).collect()
    }
}

impl Action {
    pub fn values_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Action::Store(store) => store.values_mut(),
            Action::Check { fault: value, .. } | Action::Repeat { trips: value } => vec![value],
            Action::Again => Vec::new(),
        }
    }

    pub fn values(&self) -> Vec<Value> {
        match self {
            Action::Store(store) => store.values(),
            Action::Check { fault: value, .. } | Action::Repeat { trips: value } => vec![*value],
            Action::Again => Vec::new(),
        }
    }

    /// Gives every range a new variable, so that each variable has one extent and each load stands for one access.
    pub fn give_own_variables(&mut self, graph: &mut Graph) {
        fn rename(graph: &mut Graph, over: &mut [Range]) -> Vec<(Var, Value)> {
            let rename = |range: &mut Range| {
                let old = std::mem::replace(&mut range.var, graph.fresh_var());
                (old, graph.index(range.var))
            };
            over.iter_mut().map(rename).collect()
        }
        let renamed = if let Action::Store(store) = self { rename(graph, &mut store.over) } else { Vec::new() };
        let mut roots = self.values_mut();
        graph.rewrite_all(&mut roots, |graph, _, mut op| {
            let bound = match &mut op {
                Op::Reduce(_, over, body) => vec![(&mut over[..], body)],
                Op::Prefix { over, body, .. } => vec![(std::slice::from_mut(over), body)],
                Op::Apply(apply) => {
                    rename(graph, &mut apply.result);
                    apply.operands.iter_mut().map(|(over, element)| (&mut over[..], element)).collect()
                }
                _ => Vec::new(),
            };
            for (over, body) in bound {
                let renamed = rename(graph, over);
                *body = graph.substitute(*body, &renamed);
            }
            graph.insert(op)
        });
        roots.into_iter().for_each(|root| *root = graph.substitute(*root, &renamed));
    }
}
