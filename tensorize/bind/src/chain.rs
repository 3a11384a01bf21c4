//! A *chain* is consecutive stages in the program's own memory, of any kernels, as one flat kernel.

use fxla_ir::analysis::Polynomial;
use fxla_ir::{Action, Array, ArrayId, Binary, FlatKernel, Graph, Input, Op, Storage, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::pattern::Pattern;
use crate::stage::{Block, Stage};
use crate::template::Template;

/// Where the blocks of some stages lie in the variables of their chain.
pub struct Chain {
    /// The memory of each variable. No two overlap.
    pub variables: Vec<std::ops::Range<i64>>,
    /// For each block of each stage in turn: its variable, and its first unit there.
    pub places: Vec<(usize, i64)>,
    /// For each variable, the size of its largest access.
    sizes: Vec<i64>,
}

impl Chain {
    /// `None` if two blocks that overlap have different units.
    pub fn new<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Option<Self> {
        let blocks = stages.into_iter().flat_map(|stage| &stage.blocks).collect_vec();
        let spans = blocks.iter().map(|block| block.span.clone()).sorted_by_key(|span| span.start);
        let merged = spans.coalesce(|a, b| if b.start < a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) });
        let merged = merged.collect_vec();
        // Variables are numbered as they are met, so that a chain does not depend on the order of their addresses.
        let mut variables = Vec::new();
        let mut units = Vec::new();
        let place = |Block { span, unit, .. }: &Block| {
            let whole = merged.iter().find(|whole| whole.contains(&span.start))?;
            let variable = variables.iter().position(|known| known == whole).unwrap_or_else(|| {
                variables.push(whole.clone());
                units.push(*unit);
                units.len() - 1
            });
            let offset = span.start - whole.start;
            let bytes = unit.bytes() as i64;
            (units[variable] == *unit && offset % bytes == 0).then_some((variable, offset / bytes))
        };
        let places: Vec<_> = blocks.iter().copied().map(place).collect::<Option<_>>()?;
        let mut sizes = vec![0; variables.len()];
        blocks
            .iter()
            .zip(&places)
            .for_each(|(block, (variable, _))| sizes[*variable] = block.bytes.max(sizes[*variable]));
        Some(Self { variables, places, sizes })
    }

    /// Roughly how many bytes the stages use together.
    pub fn bytes(&self) -> i64 {
        self.sizes.iter().sum()
    }

    /// The kernel that runs the stages of [`Self::new`], at exactly their sizes. Its operands are their numbers in turn.
    pub fn kernel(&self, stages: &[(&Template, &Stage)]) -> FlatKernel {
        let mut chain = FlatKernel::default();
        let own =
            stages.iter().map(|(template, stage)| template.specialise(&stage.form, &Pattern::exact(&stage.numbers)));
        let own = own.collect_vec();
        let blocks = own.iter().flat_map(|kernel| kernel.variables().map(|id| kernel.array(id)));
        for (array, _) in blocks.zip_eq(&self.places).unique_by(|(_, (variable, _))| variable) {
            chain.add_variable(&array.name, array.element, 1);
        }
        chain.file.clone_from(&own[0].file);
        chain.contract = own.iter().all(|kernel| kernel.contract);
        let lines = own.iter().map(FlatKernel::line).unique().skip(1);
        chain.procedure = lines.map(|line| format!("line{line}_")).join("") + &own[0].procedure;

        let mut places = self.places.iter().map(|(variable, offset)| (ArrayId(*variable as u32), *offset));
        let mut first_operand = 0;
        for (kernel, (_, stage)) in own.into_iter().zip(stages) {
            append(&mut chain, kernel, &mut places, first_operand);
            first_operand += stage.numbers.values().len() as u32;
        }
        chain.compact();
        chain
    }
}

/// Adds a stage's kernel to `chain`. `places` gives the array and the offset for each of its variables.
fn append(
    chain: &mut FlatKernel,
    kernel: FlatKernel,
    places: &mut impl Iterator<Item = (ArrayId, i64)>,
    first_operand: u32,
) {
    let mut internal = (chain.arrays.len() as u32..).map(|id| (ArrayId(id), 0));
    let place = |array: &Array| if array.storage == Storage::Variable { places.next() } else { internal.next() };
    let places: Vec<_> = kernel.arrays.iter().map(place).collect::<Option<_>>().expect("each block has a place");
    let graph = &mut chain.graph;
    let relocate = |graph: &mut Graph, array: &mut ArrayId, address: &mut Value| {
        let (new, offset) = places[array.0 as usize];
        let moved = graph.with(*address, Binary::Add, offset);
        *address = Polynomial::of(graph, moved).to_value(graph);
        *array = new;
    };
    let mut vars = FxHashMap::default();
    let mut copied: FxHashMap<Value, Value> = FxHashMap::default();
    for value in kernel.graph.values() {
        let mut op = kernel.graph.op(value).map(|input| copied[&input]);
        op.variables_mut().into_iter().for_each(|var| *var = *vars.entry(*var).or_insert_with(|| graph.fresh_var()));
        match &mut op {
            Op::Load(array, _, address) => relocate(graph, array, &mut address[0]),
            Op::Extent(array, _) => *array = places[array.0 as usize].0,
            Op::Input(Input::Operand(position)) => *position += first_operand,
            _ => {}
        }
        copied.insert(value, graph.insert(op));
    }
    for mut array in kernel.arrays.into_iter().filter(|array| array.storage != Storage::Variable) {
        array.extents.iter_mut().for_each(|extent| *extent = copied[extent]);
        chain.arrays.push(array);
    }
    for mut statement in kernel.statements {
        statement.action.values_mut().into_iter().for_each(|value| *value = copied[value]);
        if let Action::Store(store) = &mut statement.action {
            for range in &mut store.over {
                range.var = *vars.entry(range.var).or_insert_with(|| graph.fresh_var());
            }
            relocate(graph, &mut store.array, &mut store.subscripts[0]);
        }
        chain.statements.push(statement);
    }
}
