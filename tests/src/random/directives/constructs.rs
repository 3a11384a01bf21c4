//! The forms of a construct: which directives it has, which are combined, and where each variable is listed.

use itertools::{Itertools, chain};

use super::Generator;
use super::bodies::Body;
use super::clauses::Directive;
use super::data::Access;
use super::launches::Launch;

/// The loop directives that may stand directly in a `teams` region, a `parallel` region, or neither.
fn loop_directives(region: &Directive) -> &'static [&'static str] {
    if region.has("teams") {
        &[
            "distribute",
            "distribute",
            "distribute simd",
            "distribute parallel do",
            "distribute parallel do",
            "distribute parallel do simd",
            "loop",
        ]
    } else if region.has("parallel") {
        &["do", "do", "do simd", "loop"]
    } else {
        &["", "", "simd", "simd", "loop", "parallel do", "parallel loop"]
    }
}

/// The `bind` clause that says what a `loop` directly in `region` would do anyway.
fn binding(region: &Directive) -> String {
    format!("bind({})", region.leaves.first().unwrap_or(&"thread"))
}

impl Generator {
    pub fn construct(&mut self, launch: &mut Launch) -> String {
        let target = Directive::new(if launch.has_target { "target" } else { "" });
        let regions: &[_] = if launch.has_target {
            &["teams", "teams", "teams", "teams", "parallel", "parallel", ""]
        } else {
            &["teams"]
        };
        let mut region = Directive::new(self.pick(regions));
        let parameter = self.local("integer", "s", "");
        launch.before.push(format!("{parameter} = {}", self.between(2..=9)));
        launch.scalars.push(parameter.clone());

        let (mut directives, body) = if region.has("teams") && self.chance(if launch.is_rich { 10 } else { 30 }) {
            let body = self.array_statements(launch);
            (vec![target, region, Directive::new("workdistribute")], body)
        } else if launch.is_rich && launch.has_target && !launch.overwrites && self.chance(10) {
            let body = launch.outputs.iter().map(|output| self.orphaned(&region, *output, &parameter)).join("\n");
            (vec![target, region], body)
        } else if launch.outputs.len() == 1 && !(launch.is_rich && self.chance(15)) {
            let (directive, body) = self.loop_nest(launch, &mut region, launch.outputs[0]);
            (vec![target, region, directive], body)
        } else {
            let body = self.several_loops(launch, &mut region);
            (vec![target, region], body)
        };

        directives.retain(|directive| !directive.leaves.is_empty());
        let may_combine = |outer: &Directive, inner: &Directive| {
            // OpenMP 5 has no `target loop`.
            !(outer.leaves == ["target"] && inner.leaves == ["loop"])
        };
        let combined = directives.into_iter().coalesce(|outer, inner| {
            if may_combine(&outer, &inner) && self.chance(75) { Ok(outer.combine(inner)) } else { Err((outer, inner)) }
        });
        let mut directives = combined.collect_vec();
        let chosen = self.below(directives.len());
        let takes_firstprivate = directives[chosen].has_any(&["target", "teams", "distribute", "parallel", "do"]);
        if launch.is_rich && takes_firstprivate && !directives[chosen].has("workdistribute") && self.chance(30) {
            directives[chosen].list("firstprivate", &[parameter]);
        }
        directives.into_iter().rev().fold(body, |body, directive| self.complete(launch, directive, &body))
    }

    /// A loop for each output, and statements before them.
    fn several_loops(&mut self, launch: &mut Launch, region: &mut Directive) -> String {
        let mut lines = Vec::new();
        let outputs = launch.outputs.clone();
        for &output in &outputs {
            if launch.is_rich && (outputs.len() == 1 || self.chance(40)) {
                let value = self.expression(&Body::new(launch));
                let scalar = self.local("integer", "s", "");
                lines.push(format!("{scalar} = {value}"));
                if !region.leaves.is_empty() {
                    region.list("private", std::slice::from_ref(&scalar));
                }
                launch.scalars.push(scalar);
            }
            let (directive, nest) = self.loop_nest(launch, region, output);
            let skips_barrier = directive.leaves == ["do"] && self.chance(25);
            lines.push(self.complete(launch, directive, &nest));
            if skips_barrier {
                lines.push("!$omp end do nowait".into());
            } else if !region.has("teams") {
                // Teams do not wait for each other, but threads do.
                launch.inputs.push(output);
            }
        }
        lines.join("\n")
    }

    /// A loop directive to stand directly in `region`, and its loops. Some clauses may go on `region`.
    fn loop_nest(&mut self, launch: &mut Launch, region: &mut Directive, output: Access) -> (Directive, String) {
        let mut directive = Directive::new(self.pick(loop_directives(region)));
        if directive.leaves == ["loop"] && (region.leaves.is_empty() || self.chance(40)) {
            directive.clauses.push(binding(region));
        }
        if launch.is_rich && directive.has_any(&["do", "simd", "loop"]) && self.chance(12) {
            directive.clauses.push("order(concurrent)".into());
        }
        let mut body = Body::new(launch);
        let nest = self.output_loops(launch, &mut body, &mut directive, output);

        // Under `distribute` or `do` alone, an iteration runs on one of the region's own threads.
        let region_suffices = matches!(directive.leaves[..], ["distribute" | "do"]);
        // Leaving temporaries unlisted is a common habit, for which fxla promises the serial answer.
        let may_omit = launch.has_target && !launch.has_default;
        if !directive.leaves.is_empty() && !(may_omit && self.chance(35)) {
            let owner = if region_suffices && self.chance(30) { &mut *region } else { &mut directive };
            owner.list("private", &body.temporaries);
        }
        for reduction in body.reductions {
            let on_region =
                if region.has("teams") { !directive.has("loop") } else { region_suffices && self.chance(40) };
            // What `parallel` reduces is private, which `do` cannot reduce again.
            let on_loop = !(directive.leaves.is_empty() || (region_suffices && on_region));
            region.clauses.extend(on_region.then(|| reduction.clone()));
            directive.clauses.extend(on_loop.then_some(reduction));
        }
        (directive, nest)
    }

    fn array_statements(&mut self, launch: &mut Launch) -> String {
        let mut lines = Vec::new();
        for output in launch.outputs.clone() {
            let text = self.arrays[output.array].section(output.section);
            let own = (!launch.overwrites).then(|| format!("2*{text}"));
            let inputs =
                launch.inputs.iter().map(|input| format!("sum({})", self.arrays[input.array].section(input.section)));
            lines.push(format!("{text} = mod(int({}), 61)", chain!(own, inputs, launch.scalars.clone()).join(" + ")));
            launch.inputs = vec![output];
            if launch.is_rich && self.chance(40) {
                let result = self.new_result(launch, self.ty.to_string(), "", "0");
                lines.push(format!("{result} = {}({text})", self.pick(&["sum", "maxval"])));
            }
        }
        lines.join("\n")
    }

    /// Calls to a new procedure whose loop directive binds to the caller's region.
    fn orphaned(&mut self, region: &Directive, output: Access, parameter: &str) -> String {
        let name = self.name("sweep");
        let directive = match self.pick(loop_directives(region)) {
            "" => String::new(),
            "loop" => format!("  !$omp loop {}\n", binding(region)),
            directive => format!("  !$omp {directive}\n"),
        };
        let array = &self.arrays[output.array];
        let (shape, element) = if array.is_matrix { (":, :", "x(i, :)") } else { (":", "x(i)") };
        self.procedures.push(format!(
            "subroutine {name}(x, s)\n  !$omp declare target\n  {} :: x({shape})\n  integer :: s, i\n{directive}  \
             do i = 1, size(x, 1)\n    {element} = mod(int({element}) + i + s, 61)\n  end do\nend subroutine",
            self.ty
        ));
        let section = array.element(&output.section.rows.to_string(), &output.section.columns.to_string());
        format!("call {name}({section}, {parameter})")
    }
}
