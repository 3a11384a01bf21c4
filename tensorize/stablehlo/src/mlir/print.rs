//! Functions as text, in StableHLO's usual short form. Values are numbered in the order in which they appear.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::operation::{Function, Operation, Parameter, Region, Syntax, Tensor, list};

/// A string attribute that holds any text.
pub(crate) fn quoted(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b" _.,()%:=+-".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("\\{byte:02X}")
        }
    };
    format!("\"{}\"", text.bytes().map(escape).join(""))
}

fn types(tensors: &[Tensor]) -> String {
    tensors.iter().map(Tensor::type_name).join(", ")
}

fn in_braces(attributes: &str) -> String {
    if attributes.is_empty() { String::new() } else { format!(" {{{attributes}}}") }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut printer = Printer { f, names: FxHashMap::default(), next: 0, indent: 4 };
        let declare = |(position, (tensor, Parameter { name, attributes })): (usize, (&Tensor, &Parameter))| {
            let name = printer.name_parameter(tensor, position, name.as_deref());
            format!("{name}: {}{}", tensor.type_name(), in_braces(&attributes.join(", ")))
        };
        let parameters = self.body.parameters.iter().zip(&self.parameters).enumerate().map(declare).join(", ");
        let result = |(tensor, attributes): (&Tensor, &Option<String>)| {
            tensor.type_name() + &in_braces(attributes.as_deref().unwrap_or_default())
        };
        let results = self.body.results.iter().zip(&self.result_attributes).map(result).join(", ");
        let (visibility, attributes) =
            if self.name == "main" { ("", "") } else { ("private ", "attributes {no_inline} ") };
        writeln!(printer.f, "  func.func {visibility}@{}({parameters}) -> ({results}) {attributes}{{", self.name)?;
        printer.block(&self.body, "return")?;
        writeln!(printer.f, "  }}")
    }
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    names: FxHashMap<u32, String>,
    next: u32,
    indent: usize,
}

impl Printer<'_, '_> {
    fn name_parameter(&mut self, tensor: &Tensor, position: usize, wanted: Option<&str>) -> String {
        let plain = wanted.map(|name| format!("%{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")));
        let is_free = |name: &String| !name[1..].starts_with(char::is_numeric) && !self.names.values().contains(name);
        let fallback = || if wanted.is_some() { format!("%arg.{position}") } else { format!("%arg{position}") };
        let name = plain.filter(is_free).unwrap_or_else(fallback);
        self.names.insert(tensor.id, name.clone());
        name
    }

    fn number(&mut self, tensors: &[Tensor]) {
        for tensor in tensors {
            self.names.insert(tensor.id, format!("%{}", self.next));
            self.next += 1;
        }
    }

    fn uses(&self, tensors: &[Tensor]) -> String {
        tensors.iter().map(|tensor| &self.names[&tensor.id]).join(", ")
    }

    fn start_line(&mut self) -> fmt::Result {
        write!(self.f, "{:1$}", "", self.indent)
    }

    fn block(&mut self, region: &Region, terminator: &str) -> fmt::Result {
        region.operations.iter().try_for_each(|operation| self.operation(operation))?;
        self.start_line()?;
        match &region.results[..] {
            [] => writeln!(self.f, "{terminator}"),
            results => writeln!(self.f, "{terminator} {} : {}", self.uses(results), types(results)),
        }
    }

    /// The rest of a region whose opening has been written.
    fn nested(&mut self, region: &Region, terminator: &str) -> fmt::Result {
        self.indent += 2;
        self.block(region, terminator)?;
        self.indent -= 2;
        self.start_line()?;
        write!(self.f, "}}")
    }

    fn operation(&mut self, operation: &Operation) -> fmt::Result {
        let Operation { name, operands, syntax, regions, results } = operation;
        self.number(results);
        self.start_line()?;
        write!(self.f, "{} = ", self.uses(results))?;
        let name = if name.contains('.') { (*name).to_owned() } else { format!("stablehlo.{name}") };
        let uses = self.uses(operands);
        let signature = match &results[..] {
            [only] => format!("({}) -> {}", types(operands), only.type_name()),
            _ => format!("({}) -> ({})", types(operands), types(results)),
        };
        let are_alike = || operands.iter().chain(results).map(Tensor::type_name).all_equal();
        match syntax {
            Syntax::Alike(text) if are_alike() => write!(self.f, "{name} {uses}{text} : {}", types(results)),
            Syntax::Alike(text) | Syntax::Typed(text) => write!(self.f, "{name} {uses}{text} : {signature}"),
            Syntax::Pairwise => write!(self.f, "{name} {uses} : {}", types(results)),
            Syntax::Select => write!(self.f, "{name} {uses} : {}", types(&operands[..2])),
            Syntax::Compare { direction } => {
                // Without a type, XLA's folder compares two constant integers as unsigned.
                let kind = if operands[0].ty.is_integer() { ", SIGNED" } else { "" };
                write!(self.f, "{name} {direction}, {uses}{kind} : {signature}")
            }
            Syntax::Reduce { combiner, dims } => {
                let operand = self.uses(&operands[..1]);
                let first = self.uses(&operands[1..]);
                let dims = list(dims);
                write!(self.f, "{name}({operand} init: {first}) applies stablehlo.{combiner} ")?;
                write!(self.f, "across dimensions = {dims} : {signature}")
            }
            Syntax::While => self.repeat(operands, &regions[0], &regions[1]),
            Syntax::Call { callee, attributes } => {
                write!(self.f, "{name} @{callee}({uses}){} : {signature}", in_braces(attributes))
            }
            Syntax::Generic(attributes) => {
                write!(self.f, "\"{name}\"({uses})")?;
                self.generic_regions(regions, &name)?;
                write!(self.f, "{} : {signature}", in_braces(attributes))
            }
        }?;
        writeln!(self.f)
    }

    fn repeat(&mut self, first: &[Tensor], condition: &Region, body: &Region) -> fmt::Result {
        // The two regions share their parameters' names.
        self.number(&condition.parameters);
        for (named, twin) in condition.parameters.iter().zip(&body.parameters) {
            self.names.insert(twin.id, self.names[&named.id].clone());
        }
        let start =
            |(state, first): (&Tensor, &Tensor)| format!("{} = {}", self.names[&state.id], self.names[&first.id]);
        let state = condition.parameters.iter().zip(first).map(start).join(", ");
        writeln!(self.f, "stablehlo.while({state}) : {}", types(first))?;
        self.start_line()?;
        writeln!(self.f, "cond {{")?;
        self.nested(condition, "stablehlo.return")?;
        writeln!(self.f, " do {{")?;
        self.nested(body, "stablehlo.return")
    }

    fn generic_regions(&mut self, regions: &[Region], owner: &str) -> fmt::Result {
        let terminator = if owner.starts_with("mhlo.") { "mhlo.return" } else { "stablehlo.return" };
        for (position, region) in regions.iter().enumerate() {
            writeln!(self.f, "{}{{", if position == 0 { " (" } else { ", " })?;
            self.number(&region.parameters);
            let declare = |tensor: &Tensor| format!("{}: {}", self.names[&tensor.id], tensor.type_name());
            let parameters = region.parameters.iter().map(declare).join(", ");
            self.start_line()?;
            writeln!(self.f, "^bb0({parameters}):")?;
            self.nested(region, terminator)?;
        }
        if regions.is_empty() { Ok(()) } else { write!(self.f, ")") }
    }
}
