//! Data directives, and the record of which copy of each element is current.
//!
//! Only what is needed is copied. The host and the device change different elements of an array in between, so an
//! extra copy by the runtime gives a wrong answer, just as a missing copy does.

use itertools::Itertools;

use super::Generator;
use super::sections::Section;
use super::storage::Array;

/// Which copy of the data is meant, or where a body runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Host,
    Device,
}

/// A section of the array at position `array` in `Generator::arrays`.
#[derive(Clone, Copy)]
pub struct Access {
    pub array: usize,
    pub section: Section,
}

/// A list item of a `map` clause, with the sections that it stands for.
pub struct Item {
    text: String,
    /// The `mapper` modifier and its comma, or nothing.
    modifier: String,
    pub parts: Vec<Access>,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Host { Self::Device } else { Self::Host }
    }
}

impl Array {
    pub fn stale(&mut self, side: Side) -> &mut Vec<Section> {
        if side == Side::Host { &mut self.stale_on_host } else { &mut self.stale_on_device }
    }

    pub fn is_current(&self, side: Side, section: Section) -> bool {
        let stale = if side == Side::Host { &self.stale_on_host } else { &self.stale_on_device };
        !stale.iter().any(|stale| stale.meets(section))
    }

    /// Notes that `side` gets new values for the whole section, without reading it.
    pub fn overwrite(&mut self, side: Side, section: Section) {
        self.stale(side).retain(|stale| !section.contains(*stale));
    }

    /// Notes that `side` has changed a section that lies wholly inside or outside the mapped part.
    pub fn change(&mut self, side: Side, section: Section) {
        if self.mapped.is_some_and(|mapped| mapped.contains(section)) {
            self.overwrite(side.other(), section);
            self.stale(side.other()).push(section);
        }
    }
}

pub fn map_type(copies_in: bool, copies_out: bool) -> &'static str {
    [["alloc", "from"], ["to", "tofrom"]][usize::from(copies_in)][usize::from(copies_out)]
}

/// One clause for each map type.
pub fn map_clauses<'a>(items: impl IntoIterator<Item = (&'a Item, &'a str)>) -> Vec<String> {
    let items = items.into_iter().map(|(item, ty)| (format!("{}{ty}", item.modifier), &item.text)).collect_vec();
    let named = |head: &String| items.iter().filter(|item| item.0 == *head).map(|item| item.1).join(", ");
    items.iter().map(|item| &item.0).unique().map(|head| format!("map({head}: {})", named(head))).collect()
}

impl Generator {
    pub fn section_item(&self, access: Access) -> Item {
        Item { text: self.arrays[access.array].section(access.section), modifier: String::new(), parts: vec![access] }
    }

    pub fn root_item(&self, object: usize) -> Item {
        let arrays = self.arrays_of(object).into_iter().filter(|array| self.arrays[*array].goes_with_root);
        Item {
            text: self.objects[object].name.clone(),
            modifier: self.objects[object].mapper.iter().map(|mapper| format!("mapper({mapper}), ")).join(""),
            parts: arrays.map(|array| Access { array, section: self.arrays[array].bounds }).collect(),
        }
    }

    /// A section for `side` to change, if possible one for which nothing has to be copied first.
    pub fn section_for(&self, side: Side, array: usize) -> Section {
        let array = &self.arrays[array];
        let choices = [(); 6].map(|()| array.mapped.unwrap_or(array.bounds).part(self));
        choices.into_iter().find(|section| array.is_current(side, *section)).unwrap_or(choices[0])
    }

    /// Maps some variables, adds `steps`, and unmaps the variables without losing a value.
    pub fn data_region(&mut self, steps: impl FnOnce(&mut Self)) {
        let objects =
            (0..self.objects.len()).filter(|at| !self.objects[*at].is_resident && (*at == 0 || self.chance(70)));
        let items = objects.flat_map(|object| self.items_to_map(object)).collect_vec();
        if items.is_empty() {
            return steps(self);
        }
        let copies_in = items.iter().map(|item| item.parts.is_empty() || self.chance(75)).collect_vec();
        for (item, copies_in) in items.iter().zip(&copies_in) {
            for &Access { array, section } in &item.parts {
                self.arrays[array].mapped = Some(section);
                self.arrays[array].stale_on_device.extend((!copies_in).then_some(section));
            }
        }
        let directive =
            |name: &str, types: Vec<&str>| format!("!$omp {name} {}", map_clauses(items.iter().zip(types)).join(" "));
        let all = |name: &str, ty: &str| directive(name, vec![ty; items.len()]);
        let start = self.lines.len();
        let is_structured = self.chance(45);
        let deletes = !is_structured && self.chance(40);
        // Directives on data that is present only count references, so they must copy nothing.
        let is_nested = self.chance(25);
        if is_nested {
            self.change_on_host(self.pick(&self.lasting_arrays()));
            self.lines.push(all("target enter data", "to"));
        }
        steps(self);
        if is_nested && !deletes {
            self.lines.push(all("target exit data", self.pick(&["from", "release"])));
        }

        let copies_out = items.iter().map(|item| self.prepare_to_unmap(item, !deletes)).collect_vec();
        if is_structured {
            let types = copies_in.iter().zip(&copies_out).map(|(to, from)| map_type(*to, *from)).collect();
            self.lines.insert(start, directive("target data", types));
            self.lines.push("!$omp end target data".into());
        } else {
            let types = copies_in.iter().map(|to| map_type(*to, false)).collect();
            self.lines.insert(start, directive("target enter data", types));
            let drop = if deletes { "delete" } else { "release" };
            let types = copies_out.iter().map(|from| if *from { "from" } else { drop }).collect();
            self.lines.push(directive("target exit data", types));
        }
        for part in items.iter().flat_map(|item| &item.parts) {
            let array = &mut self.arrays[part.array];
            array.mapped = None;
            array.stale_on_host.clear();
            array.stale_on_device.clear();
        }
    }

    fn items_to_map(&self, object: usize) -> Vec<Item> {
        let root = self.objects[object].maps_root.then(|| self.root_item(object));
        let own = self.arrays_of(object).into_iter().filter(|array| !self.arrays[*array].goes_with_root).map(|array| {
            let bounds = self.arrays[array].bounds;
            self.section_item(Access {
                array,
                section: if self.chance(30) { bounds.part(self).hull(bounds) } else { bounds },
            })
        });
        root.into_iter().chain(own).collect()
    }

    /// Whether the item is to be copied out as it leaves the device. If not, what the device changed is fetched now.
    fn prepare_to_unmap(&mut self, item: &Item, may_copy: bool) -> bool {
        let is_current = item.parts.iter().all(|part| self.arrays[part.array].is_current(Side::Device, part.section));
        let copies = may_copy && is_current && !item.parts.is_empty() && self.chance(80);
        if !copies {
            self.make_current(Side::Host, &item.parts);
        }
        copies
    }

    /// Adds launches, with work on the host around them, for the inside of a data region.
    pub fn data_steps(&mut self) {
        for _ in 0..self.pick(&[1, 1, 2]) {
            self.host_steps();
            self.launch(false);
        }
        self.host_steps();
    }

    fn host_steps(&mut self) {
        for _ in 0..self.between(0..=3) {
            let array = self.pick(&self.lasting_arrays());
            if self.chance(80) {
                self.change_on_host(array);
            } else {
                self.show_on_host(array, self.arrays[array].bounds.part(self));
            }
        }
    }

    pub fn change_on_host(&mut self, array: usize) {
        let Array { bounds, mapped, object, .. } = self.arrays[array];
        let anywhere = bounds.part(self);
        let is_outside = mapped.is_none_or(|mapped| !mapped.meets(anywhere));
        let section = if is_outside { anywhere } else { self.section_for(Side::Host, array) };
        self.make_current(Side::Host, &[Access { array, section }]);
        let text = self.arrays[array].section(section);
        self.lines.push(format!("{text} = mod(int({text})*3 + {}, 61)", self.between(5..=40)));
        self.arrays[array].change(Side::Host, section);
        self.lines.extend(self.objects[object].unmapped_member.iter().map(|member| format!("{member} = {member} + 1")));
    }

    pub fn show_on_host(&mut self, array: usize, section: Section) {
        self.make_current(Side::Host, &[Access { array, section }]);
        self.lines.push(self.show(array, section));
    }

    /// Copies to `side` each stale section that meets one of the accesses.
    pub fn make_current(&mut self, side: Side, accesses: &[Access]) {
        let clause = if side == Side::Host { "from" } else { "to" };
        let mut pending: Vec<Access> = Vec::new();
        for &Access { array, section } in accesses {
            if self.arrays[array].is_current(side, section) || self.update_root(side, clause, self.arrays[array].object)
            {
                continue;
            }
            let stale = self.arrays[array].stale(side).extract_if(.., |stale| stale.meets(section));
            pending.extend(stale.map(|section| Access { array, section }));
        }
        while !pending.is_empty() {
            // The items of one directive must not overlap.
            let mut batch: Vec<Access> = Vec::new();
            pending.retain(|next| {
                let overlaps = batch.iter().any(|item| item.array == next.array && item.section.meets(next.section));
                batch.extend((!overlaps).then_some(*next));
                overlaps
            });
            let list = batch.iter().map(|item| self.arrays[item.array].section(item.section)).join(", ");
            let is_contiguous = |item: &Access| item.section.hull(self.arrays[item.array].bounds) == item.section;
            self.lines.push(match self.between(1..=10) {
                1..=2 if batch.iter().all(is_contiguous) => {
                    format!("!$omp target data map(always, {clause}: {list})\n!$omp end target data")
                }
                3 => format!("!$omp target update {clause}({list}) nowait\n!$omp taskwait"),
                _ => format!("!$omp target update {clause}({list})"),
            });
        }
    }

    /// Sometimes updates a whole structure, if no current value would be overwritten. Returns whether it did.
    fn update_root(&mut self, side: Side, clause: &str, object: usize) -> bool {
        let Item { text, parts, .. } = self.root_item(object);
        let is_safe = parts.iter().all(|part| self.arrays[part.array].is_current(side.other(), part.section));
        let updates = self.objects[object].updates_root && is_safe && self.chance(70);
        if updates {
            let mapper = self.objects[object].mapper.iter().map(|mapper| format!("mapper({mapper}): ")).join("");
            self.lines.push(format!("!$omp target update {clause}({mapper}{text})"));
            for part in parts {
                self.arrays[part.array].stale(side).clear();
            }
        }
        updates
    }
}
