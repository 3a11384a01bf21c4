//! Writes a stage as a flat kernel over its blocks, with no descriptor left in it.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::form::{AccessForm, Form, Slot, StatementForm};
use crate::outline::Access;
use crate::pattern::{Known, Pattern};
use crate::template::Template;
use fxla_ir::analysis::Polynomial;
use fxla_ir::{
    Action, ArrayId, Binary, FlatKernel, Graph, Input, Op, Range, Scalar, Statement, Storage, Store, Type, Unary,
    Value, Var, descend,
};

impl Template {
    /// The flat kernel for stages with this `form` whose numbers fit `pattern`. It depends only on the form's own
    /// statements, so equal stages of different kernels give equal text.
    pub fn specialise(&self, form: &Form, pattern: &Pattern) -> FlatKernel {
        let mut kernel = FlatKernel::default();
        kernel.file.clone_from(&self.kernel.file);
        kernel.procedure.clone_from(&self.kernel.procedure);
        kernel.contract = self.kernel.contract;
        for (id, block) in (0..).zip(&form.blocks) {
            let array = self.kernel.array(block.array);
            let mut length = match block.length {
                Some(length) => slot(&mut kernel.graph, pattern, length),
                None => kernel.graph.insert(Op::Extent(ArrayId(id), 0)),
            };
            let storage = match &array.storage {
                Storage::Table(values) => {
                    let parts = |value: &Scalar| [Unary::Re, Unary::Im].map(|part| value.unary(part));
                    let values = if array.element.is_complex() {
                        values.iter().flat_map(parts).collect()
                    } else {
                        values.clone()
                    };
                    length = kernel.graph.int(values.len() as i64);
                    Storage::Table(values)
                }
                _ if block.is_internal => Storage::Temporary,
                _ if block.is_shared => Storage::Shared,
                _ => Storage::Variable,
            };
            kernel.add_array(&array.name, block.unit, vec![length], storage);
        }
        for statement in &form.statements {
            let mut copier = Copier {
                template: self,
                statement,
                pattern,
                graph: &mut kernel.graph,
                copied: FxHashMap::default(),
                vars: FxHashMap::default(),
                ranges: Vec::new(),
            };
            kernel.statements.extend(copier.statement());
        }
        kernel.compact();
        kernel
    }
}

fn slot(graph: &mut Graph, pattern: &Pattern, slot: Slot) -> Value {
    let known = match slot {
        Slot::Fixed(value) => Known::Constant(value),
        Slot::Number(position) => pattern.0[position as usize],
    };
    match known {
        Known::Constant(value) => graph.int(value),
        Known::Operand(position) => graph.input(Input::Operand(position)),
    }
}

/// Copies one statement of a template into a flat kernel's graph.
struct Copier<'a> {
    template: &'a Template,
    statement: &'a StatementForm,
    pattern: &'a Pattern,
    graph: &'a mut Graph,
    copied: FxHashMap<Value, Value>,
    vars: FxHashMap<Var, Var>,
    /// The outline's ranges, in the new graph.
    ranges: Vec<Range>,
}

impl Copier<'_> {
    fn slot(&mut self, number: Slot) -> Value {
        slot(self.graph, self.pattern, number)
    }

    fn var(&mut self, old: Var) -> Var {
        *self.vars.entry(old).or_insert_with(|| self.graph.fresh_var())
    }

    fn statement(&mut self) -> Option<Statement> {
        let source = &self.template.kernel;
        let form = self.statement;
        let outline = &self.template.outlines[form.position];
        let statement = &source.statements[form.position];
        let Action::Store(store) = &statement.action else { return None };
        for (fact, number) in outline.facts.iter().zip(&form.facts) {
            let number = self.slot(*number);
            self.copied.insert(*fact, self.graph.convert(source.graph.ty(*fact), number));
        }
        for (range, extent) in outline.ranges.iter().zip(&form.extents) {
            let range_here = Range { var: self.var(range.var), extent: self.slot(*extent) };
            self.copied.insert(range.extent, range_here.extent);
            self.ranges.push(range_here);
        }
        let (array, address) = self.address(outline.accesses.last()?, form.accesses.last()?)?;
        let mut flat =
            Store::new(self.ranges[..store.over.len()].to_vec(), array, vec![address], self.copy(store.value));
        flat.mask = store.mask.map(|mask| self.copy(mask));
        Some(Statement { line: statement.line, action: Action::Store(flat) })
    }

    fn copy(&mut self, value: Value) -> Value {
        if let Some(copy) = self.copied.get(&value) {
            return *copy;
        }
        let copy = descend(|| match self.template.kernel.graph.op(value) {
            Op::Load(_, ty, _) => self.load(value, *ty),
            op => {
                let mut op = op.map(|input| self.copy(input));
                op.variables_mut().into_iter().for_each(|var| *var = self.var(*var));
                self.graph.insert(op)
            }
        });
        self.copied.insert(value, copy);
        copy
    }

    fn load(&mut self, load: Value, ty: Type) -> Value {
        let mut accesses =
            self.template.outlines[self.statement.position].accesses.iter().zip(&self.statement.accesses);
        match accesses.find(|(access, _)| access.load == Some(load)) {
            Some((_, AccessForm::Scalar(words))) => {
                let words = words.map(|word| self.slot(word));
                scalar(self.graph, ty, words)
            }
            found => match found.and_then(|(access, form)| self.address(access, form)) {
                Some((block, address)) => self.graph.insert(Op::Load(block, ty, vec![address])),
                None => self.graph.number(ty, 0),
            },
        }
    }

    /// `sum + Σ factor · var`.
    fn add_steps(&mut self, sum: Value, steps: impl Iterator<Item = (usize, Slot)>) -> Value {
        steps.fold(sum, |sum, (range, factor)| {
            let index = self.graph.index(self.ranges[range].var);
            let factor = self.slot(factor);
            let term = self.graph.mul(index, factor);
            self.graph.add(sum, term)
        })
    }

    fn address(&mut self, access: &Access, form: &AccessForm) -> Option<(ArrayId, Value)> {
        let AccessForm::Block { block, offset, width, strides, irregular } = form else { return None };
        let offset = self.slot(*offset);
        let zero = self.graph.int(0);
        let elements = self.add_steps(zero, strides.iter().copied().enumerate());
        let units = self.graph.with(elements, Binary::Mul, *width);
        let mut address = self.graph.add(offset, units);
        for irregular in irregular {
            let subscript = &access.subscripts[irregular.dim];
            let mut position = match subscript.affine.as_ref().zip(irregular.affine.split_first()) {
                Some((affine, (offset, steps))) => {
                    let offset = self.slot(*offset);
                    self.add_steps(offset, affine.steps.iter().map(|(range, _)| *range).zip_eq(steps.iter().copied()))
                }
                None => self.copy(subscript.value),
            };
            if let Some(extent) = irregular.clamp {
                let extent = self.slot(extent);
                let last = self.graph.with(extent, Binary::Sub, 1);
                let above_zero = self.graph.with(position, Binary::Max, 0);
                position = self.graph.min(above_zero, last);
            }
            let stride = self.slot(irregular.stride);
            let term = self.graph.mul(position, stride);
            address = self.graph.add(address, term);
        }
        Some((ArrayId(*block as u32), Polynomial::of(self.graph, address).to_value(self.graph)))
    }
}

/// The value whose bits are `words`.
fn scalar(graph: &mut Graph, ty: Type, [low, high]: [Value; 2]) -> Value {
    if ty.is_complex() {
        let high = if ty == Type::C32 { graph.with(low, Binary::ShiftRightLogical, 32) } else { high };
        let [re, im] = [low, high].map(|word| scalar(graph, ty.part(), [word, word]));
        return graph.binary(Binary::Complex, re, im);
    }
    if !ty.is_real() {
        return graph.convert(ty, low);
    }
    let bits = graph.convert(Type::integer(ty.bytes()), low);
    graph.bitcast(ty, bits)
}
