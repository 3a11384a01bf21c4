//! One construct with its surroundings: the data that it needs, its maps, and the host construct around it.

use itertools::{Itertools, chain};

use super::Generator;
use super::data::{Access, Item, Side, map_clauses, map_type};

/// The plan of one construct, which the generators of its directives, clauses and body all follow.
pub struct Launch {
    /// False for a host `teams`.
    pub has_target: bool,
    /// Where the body runs. A `target` construct runs on the host through its `if` or `device` clause.
    pub side: Side,
    /// The construct may have every kind of clause and statement.
    /// Otherwise it is plain, and only reads and writes data.
    pub is_rich: bool,
    /// Each element of the outputs is assigned and none is read.
    pub overwrites: bool,
    /// Several host threads run the construct at once.
    pub is_concurrent: bool,
    /// `teams` and `parallel` get a `default` clause, which leaves no variable unlisted.
    pub has_default: bool,
    /// The sections that the body assigns, each in a loop of its own. All outputs and inputs are different arrays.
    pub outputs: Vec<Access>,
    pub inputs: Vec<Access>,
    /// Integer scalars that the body may read.
    pub scalars: Vec<String>,
    /// Variables that the construct assigns, and that are printed afterwards.
    pub results: Vec<String>,
    /// Statements that give variables their first values.
    pub before: Vec<String>,
    /// The `map` clauses of the arrays.
    pub maps: Vec<String>,
    /// No array relies on an implicit map.
    pub maps_all: bool,
    /// `nowait` and `depend`.
    pub task_clauses: Vec<String>,
}

impl Generator {
    pub fn launch(&mut self, is_rich: bool) {
        let first_variable = self.variables.len();
        let first_index = self.indices.len();
        let mut launch = self.plan(is_rich);
        let thread = launch.is_concurrent.then(|| self.local("integer", "h", ""));
        launch.scalars.extend(thread.clone());
        self.bring_data(&mut launch);

        let mut wait = Vec::new();
        if launch.has_target && self.chance(15) {
            launch.task_clauses.push("nowait".into());
            if self.chance(50) {
                let token = self.local("integer", "d", "");
                launch.task_clauses.push(format!("depend(out: {token})"));
                // An undeferred task waits for its dependences, and for no other task.
                wait.push(format!("!$omp task if(.false.) depend(in: {token})\n{token} = 0\n!$omp end task"));
            } else {
                wait.push("!$omp taskwait".into());
            }
        }
        let construct = self.construct(&mut launch);
        let work = chain!(launch.before, [construct], wait).join("\n");
        let prints = launch.results.iter().map(|result| format!("print *, '{result}', {result}"));
        let private_outputs = launch.outputs.iter().filter(|output| self.arrays[output.array].is_private);
        let shows = private_outputs.map(|output| self.show(output.array, self.arrays[output.array].bounds));
        let report = chain(prints, shows).map(|line| line + "\n").join("");
        let text = if let Some(thread) = thread {
            let private = chain(&self.variables[first_variable..], &self.indices[first_index..]).join(", ");
            format!(
                "!$omp parallel do ordered schedule(static, 1) private({private})\ndo {thread} = 1, 3\n{work}\n\
                 !$omp ordered\n{report}!$omp end ordered\nend do\n"
            )
        } else if launch.has_target && self.chance(15) {
            format!("{}\n{report}", self.on_one_host_thread(&work))
        } else {
            format!("{work}\n{report}")
        };
        self.lines.push(text.trim_end().into());
    }

    fn plan(&mut self, is_rich: bool) -> Launch {
        // A host `teams` may not stand in a `target data` region.
        let has_mapped = self.arrays.iter().any(|array| array.mapped.is_some());
        let has_target = !is_rich || has_mapped || self.chance(88);
        let side = if has_target && self.chance(90) { Side::Device } else { Side::Host };
        let is_concurrent = is_rich && has_target && self.chance(8);
        let mut arrays = self.shuffled(self.lasting_arrays());
        let mut before = Vec::new();
        let written = if is_concurrent {
            let array = self.new_private_array();
            before.push(self.fill(array));
            vec![array]
        } else {
            arrays.split_off(arrays.len() - self.pick(&[1, 1, 1, 2]))
        };
        let overwrites = self.chance(25);
        let output = |array: usize| {
            let whole = self.arrays[array].mapped.unwrap_or(self.arrays[array].bounds);
            Access { array, section: if overwrites && self.chance(60) { whole } else { self.section_for(side, array) } }
        };
        let input = |array: usize| {
            let whole = self.arrays[array].mapped.unwrap_or(self.arrays[array].bounds);
            Access { array, section: if self.chance(70) { whole } else { whole.part(self) } }
        };
        Launch {
            has_target,
            side,
            is_rich,
            overwrites,
            is_concurrent,
            has_default: is_rich && self.chance(20),
            outputs: written.into_iter().map(output).collect(),
            inputs: arrays.into_iter().take(2).map(input).collect(),
            scalars: Vec::new(),
            results: Vec::new(),
            before,
            maps: Vec::new(),
            maps_all: is_concurrent || self.chance(25),
            task_clauses: Vec::new(),
        }
    }

    fn on_one_host_thread(&self, work: &str) -> String {
        let task = format!("!$omp task default(shared)\n{work}\n!$omp end task\n!$omp taskwait");
        let inner = if self.chance(40) { task.as_str() } else { work };
        match self.pick(&["task", "single", "single", "master"]) {
            "task" => task,
            one => format!("!$omp parallel\n!$omp {one}\n{inner}\n!$omp end {one}\n!$omp end parallel"),
        }
    }

    /// Chooses the maps, adds updates for the stale data that the maps do not copy, and records what the
    /// construct changes.
    fn bring_data(&mut self, launch: &mut Launch) {
        let accesses = chain(&launch.outputs, &launch.inputs).copied().collect_vec();
        let (present, absent): (Vec<_>, Vec<_>) =
            accesses.iter().partition(|access| self.arrays[access.array].mapped.is_some());
        let mut items = self.map_absent(launch, &absent);
        let may_copy = launch.side == Side::Device && !launch.is_concurrent;
        let mut fetched = Vec::new();
        for Access { array, section } in present {
            let hull = section.hull(self.arrays[array].bounds);
            let object = &self.objects[self.arrays[array].object];
            // An implicit map would reach the members that were left out.
            let must_name = launch.maps_all || object.mapper.is_some() || (object.is_structure && !object.maps_root);
            let ty = if may_copy && self.arrays[array].is_current(Side::Host, hull) && self.chance(20) {
                self.arrays[array].overwrite(Side::Device, hull);
                "always, to"
            } else if may_copy && self.arrays[array].is_current(Side::Device, hull) && self.chance(15) {
                fetched.push(Access { array, section: hull });
                "always, from"
            } else if must_name || self.chance(35) {
                self.pick(&["to", "from", "tofrom", "alloc"])
            } else {
                continue;
            };
            items.push((self.section_item(Access { array, section: hull }), ty));
        }
        launch.maps = map_clauses(items.iter().map(|(item, ty)| (item, *ty)));

        for output in launch.outputs.iter().filter(|_| launch.overwrites) {
            self.arrays[output.array].overwrite(launch.side, output.section);
        }
        self.make_current(launch.side, &accesses);
        for output in &launch.outputs {
            self.arrays[output.array].change(launch.side, output.section);
        }
        for Access { array, section } in fetched {
            self.arrays[array].overwrite(Side::Host, section);
        }
    }

    /// The maps of arrays that are on the device only for this construct.
    fn map_absent(&self, launch: &Launch, accesses: &[Access]) -> Vec<(Item, &'static str)> {
        let mut items = Vec::new();
        for index in accesses.iter().map(|access| self.arrays[access.array].object).unique() {
            let object = &self.objects[index];
            let own = accesses.iter().filter(|access| {
                let array = &self.arrays[access.array];
                array.object == index && !array.goes_with_root
            });
            let own = own.map(|&Access { array, section }| {
                let bounds = self.arrays[array].bounds;
                self.section_item(Access {
                    array,
                    section: if self.chance(50) { bounds } else { section.hull(bounds) },
                })
            });
            let own = own.collect_vec();
            let may_be_implicit = !object.is_structure || (own.is_empty() && object.mapper.is_none());
            if launch.maps_all || !may_be_implicit || self.chance(50) {
                items.extend(chain(object.maps_root.then(|| self.root_item(index)), own));
            }
        }
        let typed = |item: Item| {
            let output = |part: &Access| launch.outputs.iter().find(|output| output.array == part.array);
            let is_written = item.parts.iter().any(|part| output(part).is_some());
            let is_filled = |part: &Access| output(part).is_some_and(|output| output.section == part.section);
            let needs_values = !(is_written && launch.overwrites && item.parts.iter().all(is_filled));
            (item, map_type(needs_values || self.chance(20), is_written || (!launch.is_concurrent && self.chance(20))))
        };
        items.into_iter().map(typed).collect()
    }
}
