//! Reads the notes that the front end leaves for device directives. A note is the declaration of a name such as
//! `fxla.map.always.to` over one item or expression of a clause. A last note, `fxla.directive.*`, names the directive.

use std::collections::HashSet;
use std::fmt::Display;

use fxla_fir::types::{is_intrinsic_scalar, pointee, unwrap_type};
use fxla_fir::{Op, Place, Value, emit, origin};

/// The host constructs that the front end uses to hold a device directive's body.
const STAND_INS: &[&str] = &["omp.parallel", "omp.taskgroup", "omp.wsloop", "omp.simd"];

/// Besides views and arithmetic, the operations that flang uses to compute the address of a variable or a section.
const ADDRESSING: &[&str] = &[
    "fir.alloca",
    "fir.box_dims",
    "fir.box_elesize",
    "fir.emboxproc",
    "fir.if",
    "fir.is_present",
    "fir.result",
    "fir.shape",
    "fir.shape_shift",
    "fir.shift",
];

/// One item or expression of a clause.
pub struct Note {
    /// The clause's name, and then its modifiers.
    pub words: Vec<&'static str>,
    pub declaration: Op,
}

/// A device directive. A combined directive that starts with `target` is two of these: `target`, and the rest.
pub struct Directive {
    /// The words of the directive's name. A `loop` construct also has the words of the construct that it acts as.
    pub words: Vec<&'static str>,
    pub clauses: Vec<Note>,
    pub place: Place,
    /// The stand-in that holds the body. For a directive without a body, a placeholder operation at the directive's
    /// position.
    pub construct: Op,
}

impl Directive {
    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    pub fn error(&self, cause: impl Display) -> String {
        format!("{}:{}: {cause}", self.place.file, self.place.line)
    }

    pub fn unsupported(&self, note: &Note) -> String {
        let clause = note.words.join(" ");
        let directive = self.words.join(" ");
        match &*clause {
            "undeclared_common_block" => self.error("a clause names a common block that this scope does not declare"),
            _ => self.error(format_args!("fxla does not support `{clause}` on `{directive}`")),
        }
    }

    /// Erases a note and returns its expression, which must be one integer or logical, converted to `ty`.
    pub fn take_value(&self, note: &Note, ty: &str) -> Result<Value, String> {
        let address = note.item();
        let given = address.ty();
        let scalar = pointee(&given).or_else(|| unwrap_type(&given, "!fir.heap"));
        let wanted = if ty == "i1" { "!fir.logical" } else { "i" };
        if !scalar.is_some_and(|scalar| is_intrinsic_scalar(scalar) && scalar.starts_with(wanted)) {
            let kind = if ty == "i1" { "logical" } else { "integer" };
            return Err(self.error(format_args!("`{}` needs a scalar {kind} expression", note.words[0])));
        }
        let value = note.store().map_or_else(|| emit::load(address, note.declaration), |store| store.operand(0));
        let value = value.converted(ty, note.declaration);
        note.erase();
        Ok(value)
    }
}

impl Note {
    pub fn item(&self) -> Value {
        self.declaration.operand(0)
    }

    /// The store that puts a scalar expression's value in a temporary. `None` if the item is a variable.
    pub fn store(&self) -> Option<Op> {
        self.item().users().find(|user| user.is("fir.store") && self.item().owner().is("fir.alloca"))
    }

    /// The last operation in the chain that leads from a variable to the item. The front end may have wrapped a whole
    /// variable in `%loc`.
    pub fn designator(&self) -> Op {
        let last = self.store().map_or(self.item(), |store| store.operand(0)).owner();
        // An optional variable's address is taken only if it is present.
        if last.is("fir.if") { last.body().terminator().operand(0).owner() } else { last }
    }

    /// Erases the note, and the code that only the note needed, since that code may read an absent or unallocated
    /// variable.
    pub fn erase(&self) {
        let is_harmless = |op: Op| {
            op.name().starts_with("arith.")
                || ADDRESSING.contains(&op.name())
                || origin::is_view(op) && !origin::is_declaration(op)
        };
        let mut erased = HashSet::new();
        let mut pending = Vec::new();
        for op in self.store().into_iter().chain([self.declaration]) {
            pending.extend(op.operands().into_iter().filter_map(Value::definition));
            op.erase();
        }
        while let Some(op) = pending.pop() {
            let is_unused = |op: Op| !op.results().into_iter().any(Value::is_used);
            if !erased.contains(&op.id()) && is_unused(op) && op.walk().into_iter().all(is_harmless) {
                let inputs = op.walk().into_iter().flat_map(Op::operands).filter_map(Value::definition);
                pending.extend(inputs.filter(|input| !input.is_inside(op)));
                erased.insert(op.id());
                op.erase();
            }
        }
    }
}

pub fn is_note(op: Op) -> bool {
    words(op).is_some()
}

fn words(op: Op) -> Option<Vec<&'static str>> {
    let name = op.string("uniq_name").filter(|_| op.is("hlfir.declare"))?;
    Some(name.split_once("Efxla.")?.1.split('.').collect())
}

/// A module's directives, outermost first. The notes of their clauses stay until they are read.
pub fn read(module: Op) -> Vec<Directive> {
    let mut directives = Vec::new();
    let mut clauses = Vec::new();
    let mut heads = Vec::new();
    let mut waiting: Option<Directive> = None;
    for op in module.walk() {
        if let Some(directive) = waiting.take_if(|_| STAND_INS.contains(&op.name())) {
            op.take_location(directive.construct);
            directives.push(Directive { construct: op, ..directive });
        }
        let Some(words) = words(op) else { continue };
        let note = Note { words, declaration: op };
        let Some(name) = note.words.strip_prefix(&["directive"]) else {
            clauses.push(note);
            continue;
        };
        // The note's name is not in the source, so the directive's place comes from the note's expression.
        let placed = note.store().expect("a directive's note is over a literal");
        // The parts of a combined directive start at different columns. Give them all the first part's place.
        let is_same_line =
            |earlier: &&Directive| Place { column: earlier.place.column, ..placed.place() } == earlier.place;
        directives.last().filter(is_same_line).into_iter().for_each(|earlier| placed.take_location(earlier.construct));
        let mut directive = Directive {
            words: name.to_vec(),
            clauses: std::mem::take(&mut clauses),
            place: placed.place(),
            construct: placed,
        };
        if ["enter", "exit", "update"].iter().any(|word| directive.has(word)) {
            directive.construct = placed.splice(&[], "%place = arith.constant false");
            directives.push(directive);
        } else {
            waiting = Some(directive);
        }
        heads.push(note);
    }
    heads.iter().for_each(Note::erase);
    directives
}
