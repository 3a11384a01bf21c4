//! The ways to declare arrays and structures.

use itertools::Itertools;

use super::Generator;
use super::sections::{Section, Span};

/// An array variable, or an array component of a structure.
pub struct Array {
    /// Such as `a1` or `g2(1)%part%u3`.
    pub name: String,
    /// The position in `Generator::objects` of the variable that holds the array.
    pub object: usize,
    pub is_matrix: bool,
    pub bounds: Section,
    /// A map of the whole structure covers this array, which otherwise needs a list item of its own.
    pub goes_with_root: bool,
    /// Each host thread has its own copy.
    pub is_private: bool,
    /// The part that is on the device.
    pub mapped: Option<Section>,
    /// What the device has changed since the last copy. No element is also in `stale_on_device`.
    pub stale_on_host: Vec<Section>,
    pub stale_on_device: Vec<Section>,
}

/// A variable. Its arrays enter and leave the device together, as OpenMP requires of a structure's members.
#[derive(Default)]
pub struct Object {
    pub name: String,
    pub is_structure: bool,
    /// Maps name the variable itself, and not only its members.
    pub maps_root: bool,
    /// `target update` of the variable copies all its arrays.
    pub updates_root: bool,
    /// The name of the structure's mapper. `None` if there is no mapper, or only a default one.
    pub mapper: Option<String>,
    /// A scalar component that no directive maps.
    pub unmapped_member: Option<String>,
    /// The variable is `declare target`, and therefore always on the device.
    pub is_resident: bool,
}

/// An array's shape, before it has a name.
#[derive(Clone, Copy)]
struct Layout {
    is_matrix: bool,
    bounds: Section,
}

impl Layout {
    /// The dimensions in a declaration, given each one's text.
    fn dimensions(self, rows: String, columns: String) -> String {
        if self.is_matrix { format!("({rows}, {columns})") } else { format!("({rows})") }
    }

    fn explicit(self) -> String {
        self.dimensions(self.bounds.rows.to_string(), self.bounds.columns.to_string())
    }

    fn deferred(self) -> String {
        self.dimensions(":".into(), ":".into())
    }
}

impl Array {
    pub fn section(&self, section: Section) -> String {
        let rows = if section.rows == self.bounds.rows { ":".into() } else { section.rows.to_string() };
        match section.columns {
            _ if section == self.bounds => self.name.clone(),
            Span { first, last, .. } if first == last => self.element(&rows, &first.to_string()),
            columns => self.element(&rows, &columns.to_string()),
        }
    }

    pub fn element(&self, row: &str, column: &str) -> String {
        if self.is_matrix { format!("{}({row}, {column})", self.name) } else { format!("{}({row})", self.name) }
    }
}

impl Generator {
    /// The arrays that outlast a launch.
    pub fn lasting_arrays(&self) -> Vec<usize> {
        self.arrays.iter().positions(|array| !array.is_private).collect()
    }

    pub fn arrays_of(&self, object: usize) -> Vec<usize> {
        self.arrays.iter().positions(|array| array.object == object).collect()
    }

    pub fn new_array(&mut self) {
        let name = self.name("a");
        let layout = self.layout();
        let Section { rows, columns } = layout.bounds;
        let ty = self.ty;
        let fixed = format!("{ty} :: {name}{}", layout.explicit());
        let sized = layout.dimensions(format!("{}:{}", rows.first, self.at_run_time(rows.last)), columns.to_string());
        let forms =
            ["static", "allocatable", "pointer", "automatic", "assumed shape", "explicit shape", "module", "resident"];
        let form = self.pick(&forms);
        match form {
            "static" => self.callee.declarations.push(fixed),
            "automatic" => self.callee.declarations.push(format!("{ty} :: {name}{sized}")),
            "module" => self.module_declarations.push(fixed),
            "resident" => self.module_declarations.push(format!("{fixed}\n!$omp declare target({name})")),
            "allocatable" | "pointer" => {
                self.callee.declarations.push(format!("{ty}, {form} :: {name}{}", layout.deferred()));
                self.callee.before.push(format!("allocate ({name}{sized})"));
            }
            _ => {
                let assumed = layout.dimensions(format!("{}:", rows.first), format!("{}:", columns.first));
                let shape = if form == "assumed shape" { assumed } else { sized };
                self.callee.declarations.push(format!("{ty} :: {name}{shape}"));
                self.caller.declarations.push(fixed);
                self.dummies.push(name.clone());
            }
        }
        let is_resident = form == "resident";
        self.add_object(Object { name: name.clone(), is_resident, ..Object::default() });
        let array = self.add_array(name, layout, false);
        if is_resident {
            self.arrays[array].mapped = Some(layout.bounds);
            self.arrays[array].stale_on_device.push(layout.bounds);
        }
        self.callee.before.push(self.fill(array));
    }

    /// An array that each host thread fills for itself.
    pub fn new_private_array(&mut self) -> usize {
        let name = self.name("w");
        let layout = self.layout();
        self.callee.declarations.push(format!("{} :: {name}{}", self.ty, layout.explicit()));
        self.add_object(Object { name: name.clone(), ..Object::default() });
        let array = self.add_array(name, layout, false);
        self.arrays[array].is_private = true;
        array
    }

    pub fn new_structure(&mut self) {
        let name = self.name("g");
        let elements = self.pick(&[0, 0, 0, 0, 2, 2, 3, 1100]);
        let attributes: &[_] =
            if elements > 3 { &["allocatable"] } else { &["", "allocatable", "allocatable", "pointer"] };
        let count = if elements == 0 { 2 } else { self.between(1..=2) };
        let components = (0..count).map(|_| (self.name("u"), self.pick(attributes), self.layout())).collect_vec();
        let mut definition = format!("type {name}_type\n  integer :: tag = 7\n");
        for (component, attribute, layout) in &components {
            definition += &match *attribute {
                "" => format!("  {} :: {component}{}\n", self.ty, layout.explicit()),
                "pointer" => format!("  {}, pointer :: {component}{} => null()\n", self.ty, layout.deferred()),
                _ => format!("  {}, allocatable :: {component}{}\n", self.ty, layout.deferred()),
            };
        }
        definition += "end type";
        let mut ty = format!("{name}_type");
        let mut path = "";
        if self.chance(25) {
            definition += &format!("\ntype {name}_outer\n  real :: pad = 0\n  type({ty}) :: part\nend type");
            ty = format!("{name}_outer");
            path = "%part";
        }
        let has_mapper = self.chance(30);
        let mapper = (has_mapper && self.chance(30)).then(|| format!("{name}_mapper"));
        if has_mapper {
            let label = mapper.iter().map(|mapper| format!("{mapper}: ")).join("");
            let members = components.iter().map(|(component, ..)| format!("x{path}%{component}")).join(", ");
            definition += &format!("\n!$omp declare mapper({label}{ty} :: x) map({members})");
        }
        if self.chance(50) {
            self.module_declarations.push(definition)
        } else {
            self.callee.declarations.push(definition)
        }

        let shape = if elements == 0 { String::new() } else { format!("({elements})") };
        if self.chance(30) {
            let deferred = if elements == 0 { "" } else { "(:)" };
            self.callee.declarations.push(format!("type({ty}), allocatable :: {name}{deferred}"));
            self.callee.before.push(format!("allocate ({name}{shape})"));
        } else {
            self.callee.declarations.push(format!("type({ty}) :: {name}{shape}"));
        }
        // Members of two elements can be named together only once the array of structures is present.
        let maps_root = has_mapper || elements > 0 || self.chance(50);
        let parents = if elements == 0 {
            vec![format!("{name}{path}")]
        } else {
            vec![format!("{name}(1){path}"), format!("{name}({elements}){path}")]
        };
        let unmapped_member = (has_mapper || !maps_root).then(|| format!("{}%tag", parents[0]));
        self.callee.after.extend(unmapped_member.iter().map(|member| format!("print *, '{member}', {member}")));
        let is_plain = components.iter().all(|(_, attribute, _)| attribute.is_empty());
        let updates_root = has_mapper || (maps_root && is_plain);
        let is_resident = false;
        self.add_object(Object {
            name,
            is_structure: true,
            maps_root,
            updates_root,
            mapper,
            unmapped_member,
            is_resident,
        });
        for (parent, (component, attribute, layout)) in parents.iter().cartesian_product(&components) {
            let name = format!("{parent}%{component}");
            if !attribute.is_empty() {
                self.callee.before.push(format!("allocate ({name}{})", layout.explicit()));
            }
            let array = self.add_array(name, *layout, has_mapper || (maps_root && *attribute != "pointer"));
            self.callee.before.push(self.fill(array));
        }
    }

    pub fn fill(&self, array: usize) -> String {
        let name = &self.arrays[array].name;
        format!("call fill_{}({name}, size({name}), {})", self.ty.tag(), self.between(1..=9999))
    }

    pub fn show(&self, array: usize, section: Section) -> String {
        let text = self.arrays[array].section(section);
        format!("call show_{}('{text}', {text}, {})", self.ty.tag(), section.rows.count() * section.columns.count())
    }

    fn layout(&self) -> Layout {
        let lower = || self.pick(&[1, 1, 1, 0, -3, 5]);
        let is_matrix = self.chance(45);
        let columns = if is_matrix { Span::dense(lower(), self.between(2..=5)) } else { Span::dense(1, 1) };
        Layout { is_matrix, bounds: Section { rows: Span::dense(lower(), self.n + self.between(0..=2)), columns } }
    }

    fn add_object(&mut self, object: Object) {
        self.variables.push(object.name.clone());
        self.objects.push(object);
    }

    /// Adds an array to the newest object.
    fn add_array(&mut self, name: String, Layout { is_matrix, bounds }: Layout, goes_with_root: bool) -> usize {
        self.arrays.push(Array {
            name,
            object: self.objects.len() - 1,
            is_matrix,
            bounds,
            goes_with_root,
            is_private: false,
            mapped: None,
            stale_on_host: Vec::new(),
            stale_on_device: Vec::new(),
        });
        self.arrays.len() - 1
    }
}
