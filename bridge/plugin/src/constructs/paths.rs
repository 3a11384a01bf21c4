//! A clause's item, such as `grid%tiles(t)%u(1:n:2, j)`, as a variable and the components that lead on from it.

use std::collections::HashMap;

use fxla_fir::operands::{DESIGNATE_COMPONENT_SHAPE, DESIGNATE_SUBSCRIPTS};
use fxla_fir::{Op, Value, names, origin, types};
use itertools::Itertools;

use super::notes::Note;

/// The first position, the last and the step in one dimension. Positions count from zero.
pub type Bounds = [Value; 3];

/// A component of a derived type.
#[derive(Clone)]
pub struct Component {
    /// The derived type, as text.
    pub of: String,
    pub field: String,
    pub ty: String,
}

impl Component {
    /// The components of the data that a value of type `ty` leads to. `context` is any operation of the module.
    pub fn all(ty: &str, context: Op) -> Vec<Self> {
        let of = context.spell_out(types::contents(ty).1);
        let component = |(field, ty): (&str, &str)| Self { of: of.clone(), field: field.into(), ty: ty.into() };
        types::components(&of).into_iter().map(component).collect()
    }
}

/// The variable or one component on a path, with its subscripts.
#[derive(Clone, Default)]
pub struct Step {
    /// `None` for the variable itself.
    pub component: Option<Component>,
    /// Empty for all elements.
    pub bounds: Vec<Bounds>,
}

#[derive(Clone)]
pub struct Path {
    pub variable: Value,
    pub name: &'static str,
    /// The first step is the variable itself.
    pub steps: Vec<Step>,
}

impl Path {
    /// Reads a note's item and erases the note. `None` for a named constant.
    pub fn take(note: &Note) -> Result<Option<Self>, &'static str> {
        let wholes = std::iter::successors(Some(note.designator()), |op| op.operands().first()?.definition());
        let chain = wholes
            .take_while_inclusive(|op| (origin::is_view(*op) || op.is("fir.emboxproc")) && !origin::is_declaration(*op))
            .collect_vec();
        let declaration = chain.last().copied().filter(|op| origin::is_declaration(*op));
        let declaration = match declaration {
            Some(declaration) if !declaration.declares("parameter") => declaration,
            None if note.store().is_none() => {
                return Err("has a vector subscript, or is not a variable");
            }
            _ => {
                note.erase();
                return Ok(None);
            }
        };

        let mut steps = vec![Step::default()];
        // `%loc` stands for a whole variable, even if its size is assumed and the note names a section.
        let is_whole = note.store().is_some();
        for designator in chain.into_iter().rev().filter(|op| op.is("hlfir.designate") && !is_whole) {
            if let Some(field) = designator.string("component") {
                let component = Component::all(&designator.operand(0).ty(), designator).into_iter();
                let component = component.into_iter().find(|component| component.field == field);
                steps
                    .push(Step { component: Some(component.ok_or("names an unknown component")?), bounds: Vec::new() });
            }
            if !designator.operand_group(DESIGNATE_SUBSCRIPTS).is_empty() {
                steps.last_mut().expect("the variable has a step").bounds = bounds(designator, note.declaration);
            }
        }
        note.erase();
        if declaration.declares("optional") {
            guard_against_absence(declaration, steps.iter().flat_map(|step| step.bounds.concat()).collect());
        }
        Ok(Some(Self { variable: origin::variable(declaration), name: names::variable_name(declaration), steps }))
    }

    /// The names of the components on the path.
    pub fn fields(&self) -> Vec<&str> {
        self.steps.iter().filter_map(|step| Some(step.component.as_ref()?.field.as_str())).collect()
    }
}

/// Inserts the code that turns an `hlfir.designate`'s subscripts into positions.
fn bounds(designator: Op, before: Op) -> Vec<Bounds> {
    let array = designator.operand(0);
    let shift = designator.operand_group(DESIGNATE_COMPONENT_SHAPE).pop().and_then(Value::definition);
    let one = || before.splice(&[], "%one = arith.constant 1 : i64").result();
    let lower_bound = |dim: usize| match shift {
        Some(shift) if shift.is("fir.shape_shift") => shift.operand(2 * dim).converted("i64", before),
        None if types::is_descriptor(&array.ty()) => {
            let text = format!(
                "%dim = arith.constant {dim} : index
                 %bounds:3 = fir.box_dims %array, %dim : ({}, index) -> (index, index, index)",
                array.ty()
            );
            before.splice(&[("array", array)], &text).result().converted("i64", before)
        }
        _ => one(),
    };

    let mut subscripts =
        designator.operand_group(DESIGNATE_SUBSCRIPTS).into_iter().map(|value| value.converted("i64", before));
    let triplets = designator.attribute("is_triplet").unwrap_or_default();
    let triplets = triplets.split([':', ',']).skip(1).map(|flag| flag.contains("true")).chain(std::iter::repeat(false));
    let dimension = |(dim, is_triplet): (usize, bool)| {
        let first = subscripts.next()?;
        let (last, step) = if is_triplet { subscripts.next_tuple()? } else { (first, one()) };
        let lower = lower_bound(dim);
        let position =
            |value| before.splice(&[("value", value), ("lower", lower)], "%at = arith.subi %value, %lower : i64");
        Some([position(first).result(), position(last).result(), step])
    };
    triplets.enumerate().map_while(dimension).collect()
}

/// Makes the code that computes `values` read an optional variable only if the variable is present. A clause may name
/// an absent variable, which has no descriptor to give its bounds.
fn guard_against_absence(declaration: Op, values: Vec<Value>) {
    fn depends(op: Op, declaration: Op, known: &mut HashMap<usize, bool>, found: &mut Vec<Op>) -> bool {
        if origin::is_declaration(op) {
            return op == declaration;
        } else if let Some(answer) = known.get(&op.id()) {
            return *answer;
        }
        let inputs = op.operands().into_iter().filter_map(Value::definition);
        let answer = inputs.fold(false, |answer, input| depends(input, declaration, known, found) | answer);
        known.insert(op.id(), answer);
        found.extend(answer.then_some(op));
        answer
    }
    let mut known = HashMap::new();
    let mut dependent = Vec::new();
    for op in values.into_iter().filter_map(Value::definition) {
        depends(op, declaration, &mut known, &mut dependent);
    }

    let variable = origin::variable(declaration);
    let reads_memory = |op: &Op| ["fir.load", "fir.box_dims", "fir.box_addr", "hlfir.designate"].contains(&op.name());
    for op in dependent.into_iter().filter(reads_memory) {
        let results = op.results();
        let types = op.results().into_iter().map(Value::ty).collect_vec();
        let undefined = types.iter().enumerate().map(|(at, ty)| format!("%r{at} = fir.undefined {ty}\n")).join("");
        let arm = format!(
            "{undefined} fir.result {} : {}",
            (0..types.len()).map(|at| format!("%r{at}")).join(", "),
            types.join(", ")
        );
        let text = format!(
            "%present = fir.is_present %variable : ({}) -> i1
             %guarded:{} = fir.if %present -> ({}) {{ {arm} }} else {{ {arm} }}",
            variable.ty(),
            types.len(),
            types.join(", ")
        );
        let guard = op.splice(&[("variable", variable)], &text);
        results.iter().zip(guard.results()).for_each(|(result, guarded)| result.replace_with(guarded));
        op.move_before(guard.body().terminator());
        guard.body().terminator().set_operands(&results);
    }
}
