//! Loops and their statements. An iteration assigns only its own element of the output.

use itertools::{Itertools, chain};

use super::clauses::Directive;
use super::data::Access;
use super::launches::Launch;
use super::sections::Span;
use super::{Generator, plus};

#[derive(Clone)]
struct Loop {
    index: String,
    span: Span,
}

/// What the statements of a loop may use, and the clauses that they need.
#[derive(Clone)]
pub struct Body {
    loops: Vec<Loop>,
    inputs: Vec<Access>,
    /// The integer variables that have been assigned by this point.
    scalars: Vec<String>,
    is_rich: bool,
    /// Within `simd`, where no threads may be started.
    is_vector: bool,
    /// Within `loop` or `order(concurrent)`, where there may be no `atomic`.
    is_unordered: bool,
    /// Variables that each iteration assigns before reading.
    pub temporaries: Vec<String>,
    /// The `reduction` clauses that the statements need.
    pub reductions: Vec<String>,
}

impl Body {
    pub fn new(launch: &Launch) -> Self {
        Self {
            loops: Vec::new(),
            inputs: launch.inputs.clone(),
            scalars: launch.scalars.clone(),
            is_rich: launch.is_rich,
            is_vector: false,
            is_unordered: false,
            temporaries: Vec::new(),
            reductions: Vec::new(),
        }
    }

    fn enter(&mut self, directive: &Directive) {
        self.is_vector |= directive.has("simd");
        self.is_unordered |= directive.has("loop") || directive.names("concurrent");
    }

    /// The body of a loop within this one.
    fn inner(&self, directive: &Directive) -> Self {
        let mut inner = Self { temporaries: Vec::new(), reductions: Vec::new(), ..self.clone() };
        inner.enter(directive);
        inner
    }
}

fn do_loop(header: &str, lines: &[String]) -> String {
    format!("{header}\n  {}\nend do", lines.join("\n").replace('\n', "\n  "))
}

impl Generator {
    /// The loops over a section, to which `directive` applies.
    pub fn output_loops(
        &mut self,
        launch: &mut Launch,
        body: &mut Body,
        directive: &mut Directive,
        output: Access,
    ) -> String {
        body.enter(directive);
        let Access { array, section } = output;
        let has_columns = self.arrays[array].is_matrix && (section.columns.count() > 1 || self.chance(50));
        let is_empty = launch.is_rich && !launch.overwrites && self.chance(6);
        let spans = if has_columns { self.shuffled([0, 1]) } else { vec![0] };
        let mut subscripts = [String::new(), section.columns.first.to_string()];
        let mut loops = Vec::new();
        let empty = is_empty.then(|| self.pick(&spans));
        for dimension in spans {
            let (header, each) = self.new_loop([section.rows, section.columns][dimension], empty == Some(dimension));
            subscripts[dimension] = each.index.clone();
            loops.push((header, each));
        }
        let element = self.arrays[array].element(&subscripts[0], &subscripts[1]);
        let collapses = has_columns && !directive.leaves.is_empty() && self.chance(45);
        let inner = if collapses { None } else { loops.get(1).cloned() };
        loops.truncate(if collapses { 2 } else { 1 });
        directive.clauses.extend(collapses.then(|| "collapse(2)".into()));
        body.loops.extend(loops.iter().map(|(_, each)| each.clone()));

        let mut lines = Vec::new();
        if launch.is_rich && !is_empty && directive.has_any(&["distribute", "do", "simd"]) && self.chance(18) {
            let last = self.new_result(launch, "integer".into(), "", "-1");
            lines.push(format!("{last} = {}", self.expression(body)));
            directive.list("lastprivate", &[last]);
        }
        if let Some((header, each)) = inner {
            lines.extend(self.temporaries(body));
            let mut directive = self.inner_directive(body);
            let mut inner = body.inner(&directive);
            inner.loops.push(each);
            let statements = self.statements(launch, &mut inner, &element);
            if directive.leaves.is_empty() {
                body.temporaries.extend(inner.temporaries);
            } else {
                if !launch.has_target || launch.has_default || self.chance(70) {
                    directive.list("private", &inner.temporaries);
                }
                directive.clauses.extend(inner.reductions.clone());
            }
            body.reductions.extend(inner.reductions);
            lines.push(self.inner_construct(launch, directive, &do_loop(&header, &statements)));
        } else {
            lines.extend(self.statements(launch, body, &element));
        }
        loops.iter().rev().fold(lines, |lines, (header, _)| vec![do_loop(header, &lines)]).concat()
    }

    /// The `do` statement of a loop over the span, in either direction.
    fn new_loop(&mut self, span: Span, is_empty: bool) -> (String, Loop) {
        let index = self.index();
        let (start, end, step) =
            if self.chance(20) { (span.last, span.first, -span.step) } else { (span.first, span.last, span.step) };
        // The limit need not be a value of the index.
        let limit = if is_empty {
            start - step.signum() * self.between(1..=3)
        } else {
            end + step.signum() * self.between(0..=span.step - 1)
        };
        let text = |value: i64, percent| if self.chance(percent) { self.at_run_time(value) } else { value.to_string() };
        let step = if step == 1 { String::new() } else { format!(", {}", text(step, 15)) };
        (format!("do {index} = {}, {}{step}", text(start, 15), text(limit, 50)), Loop { index, span })
    }

    fn inner_directive(&self, body: &Body) -> Directive {
        let names: &[_] = match body {
            Body { is_rich: false, .. } => &[""],
            Body { is_vector: true, .. } => &["", "", "simd"],
            // Starting threads for each of many iterations would only be slow.
            Body { loops, .. } if loops.iter().any(|each| each.span.count() > 100) => &["", "", "simd", "loop"],
            _ => &["", "", "", "simd", "loop", "parallel do", "parallel do", "parallel do simd", "parallel loop"],
        };
        let mut directive = Directive::new(self.pick(names));
        if directive.leaves == ["loop"] && (!body.is_unordered || self.chance(50)) {
            directive.clauses.push("bind(thread)".into());
        }
        directive
    }

    fn inner_construct(&self, launch: &Launch, mut directive: Directive, nest: &str) -> String {
        if directive.has("parallel") && self.chance(25) {
            directive.leaves.remove(0);
            self.complete(launch, Directive::new("parallel"), &self.complete(launch, directive, nest))
        } else {
            self.complete(launch, directive, nest)
        }
    }

    /// The statements of the innermost loop over the output.
    fn statements(&mut self, launch: &mut Launch, body: &mut Body, element: &str) -> Vec<String> {
        let mut lines = self.temporaries(body);
        if body.is_rich && body.loops.len() < 2 && self.chance(35) {
            lines.push(self.fold(launch, body));
        }
        if body.is_rich && !launch.overwrites && self.chance(12) {
            lines.push(format!("if ({}) cycle", self.test(body)));
        }
        // Adding to the old value shows an iteration that runs twice.
        let old = if launch.overwrites { String::new() } else { format!("int({element}) + 1 + ") };
        let used = body.temporaries.iter().map(|temporary| format!(" + {temporary}")).join("");
        let store = format!("{element} = mod({old}{}{used}, 61)", self.sum(body));
        let is_conditional = body.is_rich && !launch.overwrites && self.chance(12);
        lines.push(if is_conditional { format!("if ({}) {store}", self.test(body)) } else { store });
        for _ in 0..if body.is_rich { self.pick(&[0, 0, 1, 1, 1, 2, 3]) } else { 0 } {
            lines.push(self.reduction(launch, body));
        }
        if body.is_rich && !body.is_unordered && self.chance(10) {
            let (shape, subscript) = self.bins(body);
            let counter = self.new_result(launch, "integer".into(), shape, "0") + &subscript;
            lines.push(format!("!$omp atomic{}", self.pick(&["", " update"])));
            lines.push(format!("{counter} = {counter} + {}", self.expression(body)));
        }
        lines
    }

    fn temporaries(&mut self, body: &mut Body) -> Vec<String> {
        let count = if body.is_rich { self.pick(&[0, 0, 1, 1, 2]) } else { 0 };
        let mut assign = |_| {
            let value = self.expression(body);
            let name = self.local("integer", "t", "");
            body.scalars.push(name.clone());
            body.temporaries.push(name.clone());
            format!("{name} = {value}")
        };
        (0..count).map(&mut assign).collect()
    }

    /// A short inner loop that sums into a new temporary.
    fn fold(&mut self, launch: &mut Launch, body: &mut Body) -> String {
        let total = self.local("integer", "t", "");
        let mut directive = self.inner_directive(body);
        let mut inner = body.inner(&directive);
        let (header, each) = self.new_loop(Span::dense(self.between(0..=1), self.between(1..=6)), self.chance(5));
        inner.loops.push(each);
        let mut lines = vec![format!("{total} = {total} + {}", self.expression(&inner))];
        if self.chance(25) {
            lines.push(self.reduction(launch, &mut inner));
        }
        if directive.leaves.is_empty() {
            lines.extend(self.chance(35).then(|| format!("if ({}) exit", self.test(&inner))));
            lines.rotate_right(self.below(2));
        } else {
            directive.clauses.extend(chain([format!("reduction(+: {total})")], inner.reductions.clone()));
        }
        body.reductions.extend(inner.reductions);
        body.scalars.push(total.clone());
        body.temporaries.push(total.clone());
        format!("{total} = 0\n{}", self.inner_construct(launch, directive, &do_loop(&header, &lines)))
    }

    /// An update of a new reduction variable, whose first value is not the operator's identity.
    fn reduction(&mut self, launch: &mut Launch, body: &mut Body) -> String {
        let operator = self.pick(&["+", "+", "+", "-", "*", "max", "min", "iand", "ior", "ieor", ".and.", ".or."]);
        let value = self.expression(body);
        let at_start = body.loops.iter().map(|each| format!("{} == {}", each.index, each.span.first)).join(" .and. ");
        let number = self.ty.to_string();
        let (ty, first, term) = match operator {
            "*" => (number, "3", format!("merge(2, 1, {at_start})*merge(-1, 1, {})", self.test(body))),
            "+" | "-" => (number, "5", value),
            "max" | "min" if self.chance(50) => {
                ("real(8)".into(), self.pick(&["-70", "3", "70"]), format!("dble({value})"))
            }
            "max" | "min" => ("integer".into(), self.pick(&["-70", "3", "70"]), value),
            "iand" => ("integer".into(), "-3", format!("not(ishft(1, abs(mod({value}, 30))))")),
            "ior" => ("integer".into(), "2", format!("ishft(1, abs(mod({value}, 30)))")),
            "ieor" => ("integer".into(), "77", value),
            ".and." => ("logical".into(), self.pick(&[".true.", ".true.", ".false."]), format!("{value} /= 7")),
            _ => ("logical".into(), self.pick(&[".false.", ".false.", ".true."]), format!("{value} == 7")),
        };
        let (shape, subscript) = self.bins(body);
        let name = self.new_result(launch, ty, shape, first);
        body.reductions.push(format!("reduction({operator}: {name})"));
        let variable = name + &subscript;
        if operator.starts_with(char::is_alphabetic) {
            format!("{variable} = {operator}({variable}, {term})")
        } else {
            format!("{variable} = {variable} {operator} {term}")
        }
    }

    /// The declared shape of a reduction's variable, and a subscript into that shape. Both are empty for a scalar.
    fn bins(&self, body: &Body) -> (&'static str, String) {
        let index = self.pick(&body.loops).index;
        if self.chance(20) { ("(0:2)", format!("(modulo(int({index}), 3))")) } else { ("", String::new()) }
    }

    /// Declares a variable that is set to `first` before the construct, and printed afterwards.
    pub fn new_result(&mut self, launch: &mut Launch, ty: String, shape: &str, first: &str) -> String {
        let name = self.local(ty, "r", shape);
        launch.before.push(format!("{name} = {first}"));
        launch.results.push(name.clone());
        name
    }

    /// A default integer of at most 60 in size.
    pub fn expression(&self, body: &Body) -> String {
        format!("mod({}, 61)", self.sum(body))
    }

    fn test(&self, body: &Body) -> String {
        format!("mod({}, 3) {} 0", self.sum(body), self.pick(&["==", "/=", ">"]))
    }

    fn sum(&self, body: &Body) -> String {
        let first = if body.inputs.is_empty() { self.leaf(body) } else { self.element(body) };
        format!("{first} {} {}{}", self.pick(&["+", "-"]), self.pick(&["", "2*", "3*"]), self.leaf(body))
    }

    fn leaf(&self, body: &Body) -> String {
        let index =
            || if body.loops.is_empty() { "n".into() } else { format!("int({})", self.pick(&body.loops).index) };
        match self.between(1..=if body.is_rich { 30 } else { 21 }) {
            1..=6 if !body.inputs.is_empty() => self.element(body),
            1..=13 => index(),
            14..=24 => self.pick(&body.scalars),
            25 => format!("table(modulo({}, 5))", index()),
            26 => format!("twist({})", index()),
            27 => self.pick(&["offset", "level"]).into(),
            _ if self.is_internal => format!("bend({})", index()),
            _ => self.between(1..=9).to_string(),
        }
    }

    /// An element of an input's section.
    fn element(&self, body: &Body) -> String {
        let Access { array, section } = self.pick(&body.inputs);
        let subscript = |span: Span| {
            let loops = self.shuffled(&body.loops);
            let room = |each: &Loop| (span.last - span.first) - (each.span.last - each.span.first);
            match (loops.iter().find(|each| span.step == 1 && room(each) >= 0), loops.first()) {
                (Some(each), _) => {
                    plus(&each.index, span.first - each.span.first + self.between(0..=room(each).min(2)))
                }
                (None, Some(each)) if span.count() > 1 => {
                    plus(&format!("{}*modulo(int({}), {})", span.step, each.index, span.count()), span.first)
                }
                _ => span.last.to_string(),
            }
        };
        format!("int({})", self.arrays[array].element(&subscript(section.rows), &subscript(section.columns)))
    }
}
