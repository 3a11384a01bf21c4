//! Turns each `declare mapper` into a function that lists the items to map for one element. The runtime calls that
//! function.

use fxla_abi::MapFlags;
use fxla_fir::names::unmangle;
use fxla_fir::operands::{MAP_BOUNDS, MAP_MEMBERS};
use fxla_fir::{Op, Value, types};
use itertools::Itertools;

use super::calls;
use super::items::{Context, Items};
use crate::constructs::clauses::ClauseItem;
use crate::constructs::paths::{Component, Path, Step};
use crate::runtime::{POINTER, Runtime};

/// flang's name for an unnamed mapper is the type's name followed by this suffix.
const DEFAULT: &str = "_omp_default_mapper";

/// The prefix of the names of mappers' functions.
const FUNCTION: &str = "fxla.mapper.";

struct Mapper {
    /// The mangled name of the module or procedure that declares the mapper, followed by the mapper's own name.
    symbol: &'static str,
    /// The mangled name of the mapper's derived type.
    ty: String,
    function: String,
    /// The address of the element, inside `function`.
    variable: Value,
}

impl Mapper {
    /// Ranks the mappers that `name` may mean at `place`: the greatest applies. `None` if this mapper has another name
    /// or is out of scope.
    fn nearness(&self, name: &str, place: Op) -> Option<isize> {
        let scope = self.symbol.strip_suffix(name)?;
        // A mapper that refers to another one uses the whole symbol, which is an exact match.
        let Some(scope) = scope.strip_prefix("_QQ") else { return Some(isize::MAX) };
        let function = place.ancestors().find(|op| op.is("func.func")).and_then(|op| op.string("sym_name"));
        let function = function.unwrap_or_default().replace("_QQmain", "_QF").replace('P', "F");
        let procedure = scope.split('B').next().unwrap_or(scope);
        if function.strip_prefix("_Q").is_some_and(|scopes| scopes.starts_with(procedure)) {
            return Some(scope.len() as isize);
        }
        // A module's mappers are visible wherever the module is used. The symbol has no separator between the module's
        // name and the mapper's, so the shortest scope fits best.
        (!scope.contains('F') || function.starts_with(FUNCTION)).then_some(-(scope.len() as isize))
    }
}

/// A module's mappers.
pub struct Mappers(Vec<Mapper>);

impl Mappers {
    /// Replaces every `omp.declare_mapper` that the user wrote with a function, and erases those that flang implied.
    pub fn lower_all(module: Op, runtime: &mut Runtime) -> Result<Self, String> {
        let declarations = module.body().operations().into_iter().filter(|op| op.is("omp.declare_mapper"));
        // flang's own mappers say only that allocatable components come with their structure.
        let is_written = |mapper: &Op| !mapper.walk().iter().any(|op| op.has_flag("map_type", "implicit"));
        let (written, implied): (Vec<_>, Vec<_>) = declarations.partition(is_written);
        implied.into_iter().for_each(Op::erase);

        let functions = written.into_iter().enumerate().map(|(number, declaration)| outline(declaration, number));
        let (mappers, lists): (Vec<_>, Vec<_>) = functions.unzip();
        let mappers = Self(mappers);
        for (mapper, list) in mappers.0.iter().zip(lists) {
            let named =
                list.operands().into_iter().filter_map(Value::definition).flat_map(|map| mappers.read(map, mapper));
            let named = named.collect_vec();
            let mut items = Items::default();
            items.add_all(Context { named: &named, mappers: &mappers, place: list })?;
            let function = mapper.variable.owner().ancestors().next().expect("the element is in the function");
            calls::list_members(&items, function.body().arguments()[1], runtime, list);
            list.erase();
            let maps = function.walk().into_iter().filter(|op| op.is("omp.map.info") || op.is("omp.map.bounds"));
            maps.collect_vec().into_iter().rev().for_each(Op::erase);
        }
        Ok(mappers)
    }

    /// The function of the mapper with this name, or of the default one, for the data that a value of type `ty` has.
    pub fn find(&self, ty: &str, name: Option<&str>, place: Op) -> Option<&str> {
        let ty = types::type_name(ty);
        let name = name.map_or_else(|| format!("{}{DEFAULT}", unmangle(ty)), str::to_owned);
        let fitting = self.0.iter().filter(|mapper| mapper.ty == ty);
        let visible = fitting.filter_map(|mapper| Some((mapper.nearness(&name, place)?, mapper)));
        visible.max_by_key(|(nearness, _)| *nearness).map(|(_, mapper)| mapper.function.as_str())
    }

    /// Whether `variable` is the element inside a mapper's function.
    pub fn is_variable(&self, variable: Value) -> bool {
        self.0.iter().any(|mapper| mapper.variable == variable)
    }

    /// The clause items that one `omp.map.info` of a mapper stands for. flang lists a member both by itself and inside
    /// its parent, and only the parent's list is read.
    fn read(&self, map: Op, mapper: &Mapper) -> Vec<ClauseItem> {
        if map.result().users().any(|user| user.is("omp.map.info")) {
            return Vec::new();
        }
        let positions = map.attribute("members_index").unwrap_or_default();
        let positions = positions.split('[').filter_map(|part| Some(part.split_once(']')?.0));
        let position = |text: &str| text.split_whitespace().next()?.parse().ok();
        let positions = positions.map(|list| list.split(',').filter_map(position).collect::<Vec<usize>>());
        let members = map.operand_group(MAP_MEMBERS).into_iter().filter_map(Value::definition).zip(positions);
        let is_named = map.attribute("partial_map").is_none_or(|is_partial| is_partial != "true");
        let all = is_named.then(|| (map, Vec::new())).into_iter().chain(members).collect_vec();

        let leads_on =
            |path: &[usize]| all.iter().any(|(_, other)| other.len() > path.len() && other.starts_with(path));
        let named = |(map, positions): &(Op, Vec<usize>)| {
            let names = [
                ("to", MapFlags::TO),
                ("from", MapFlags::FROM),
                ("always", MapFlags::ALWAYS),
                ("present", MapFlags::PRESENT),
            ];
            let flags: MapFlags =
                names.into_iter().filter(|(name, _)| map.has_flag("map_type", name)).map(|(_, flag)| flag).collect();
            // flang adds entries for the structures on the way to a member.
            if flags.is_empty() && leads_on(positions) {
                return None;
            }
            let mut steps = vec![Step::default()];
            let mut ty = mapper.variable.ty();
            for position in positions {
                let component = Component::all(&ty, *map).into_iter().nth(*position)?;
                ty.clone_from(&component.ty);
                steps.push(Step { component: Some(component), bounds: Vec::new() });
            }
            let bounds = map.operand_group(MAP_BOUNDS).into_iter().filter_map(Value::definition).map(|bounds| {
                let [first, last] = [0, 1].map(|group| bounds.operand_group(group)[0].converted("i64", *map));
                [first, last, map.splice(&[], "%one = arith.constant 1 : i64").result()]
            });
            steps.last_mut()?.bounds = bounds.collect();
            let other = self
                .0
                .iter()
                .find(|other| map.string("mapper_id") == Some(other.symbol) && other.symbol != mapper.symbol);
            let path = Path { variable: mapper.variable, name: unmangle(&mapper.ty).to_owned().leak(), steps };
            Some(ClauseItem { path, flags, mapper: other.map(|other| other.symbol) })
        };
        all.iter().filter_map(named).collect()
    }
}

/// Moves a mapper's code into a function. Also returns the operation that lists its map entries.
fn outline(declaration: Op, number: usize) -> (Mapper, Op) {
    let function = format!("@{FUNCTION}{number}");
    let text = format!(
        "func.func private {function}(%element: {POINTER}, %members: {POINTER})
             attributes {{llvm.linkage = #llvm.linkage<internal>}} {{ return }}"
    );
    let body = declaration.splice_symbols(&text, declaration).body();
    let element = declaration.body().arguments()[0];
    let variable = body.arguments()[0].converted(&element.ty(), body.terminator());
    element.replace_with(variable);
    let code = declaration.body().operations();
    code.iter().for_each(|op| op.move_before(body.terminator()));
    let symbol = declaration.string("sym_name").unwrap_or_default();
    let mapper = Mapper { symbol, ty: types::type_name(&variable.ty()).into(), function, variable };
    declaration.erase();
    (mapper, *code.last().expect("a mapper lists its map entries"))
}
