//! Directives, and the clauses that do not depend on what the body does.

use std::fmt::{self, Display, Formatter};

use itertools::{Itertools, chain};

use super::data::Side;
use super::launches::Launch;
use super::{Generator, words};

/// A directive such as `teams distribute`, whose `leaves` are its words. With no leaves it stands for no directive.
#[derive(Clone, Default)]
pub struct Directive {
    pub leaves: Vec<&'static str>,
    pub clauses: Vec<String>,
}

impl Directive {
    pub fn new(name: &'static str) -> Self {
        Self { leaves: name.split_whitespace().collect(), clauses: Vec::new() }
    }

    pub fn has(&self, leaf: &str) -> bool {
        self.leaves.contains(&leaf)
    }

    pub fn has_any(&self, leaves: &[&str]) -> bool {
        leaves.iter().any(|leaf| self.has(leaf))
    }

    /// Adds `clause(names)`, unless there are no names.
    pub fn list(&mut self, clause: &str, names: &[String]) {
        if !names.is_empty() {
            self.clauses.push(format!("{clause}({})", names.join(", ")));
        }
    }

    /// Whether any clause has this word in it.
    pub fn names(&self, variable: &str) -> bool {
        self.clauses.iter().any(|clause| words(clause).contains(variable))
    }

    pub fn combine(self, inner: Self) -> Self {
        Self {
            leaves: [self.leaves, inner.leaves].concat(),
            clauses: chain(self.clauses, inner.clauses).unique().collect(),
        }
    }

    /// The construct around a loop or a block.
    pub fn around(&self, body: &str) -> String {
        match self.leaves.last() {
            None => body.into(),
            Some(&("target" | "teams" | "parallel" | "workdistribute")) => {
                format!("{self}\n{body}\n!$omp end {}", self.leaves.join(" "))
            }
            Some(_) => format!("{self}\n{body}"),
        }
    }
}

impl Display for Directive {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "!$omp {}", chain(self.leaves.iter().copied(), self.clauses.iter().map(String::as_str)).join(" "))
    }
}

impl Generator {
    /// The text of the whole construct. `directive` comes with its data-sharing clauses, and gets all other
    /// clauses here.
    pub fn complete(&self, launch: &Launch, mut directive: Directive, body: &str) -> String {
        let mut added = Vec::new();
        if launch.has_default && directive.has_any(&["teams", "parallel"]) && !directive.has("workdistribute") {
            added.extend(self.default_clauses(&directive, body));
        }
        if directive.has("target") {
            added.extend(self.target_clauses(launch, &directive));
        }
        if launch.is_rich {
            let has_plain_if = added.iter().any(|clause| clause.starts_with("if(") && !clause.contains(':'));
            added.extend(self.tuning_clauses(&directive, !has_plain_if));
        }
        directive.clauses = self.shuffled(chain(directive.clauses, added));
        directive.around(body)
    }

    fn default_clauses(&self, directive: &Directive, body: &str) -> Vec<String> {
        let kind = self.pick(&["shared", "none", "none", "private", "firstprivate"]);
        let used = words(body);
        // Other clauses may read `n`.
        let needs_listing = |name: &&String| {
            if *name == "n" { kind != "firstprivate" } else { used.contains(name.as_str()) && !directive.names(name) }
        };
        let outer_indices = self.indices.iter().filter(|index| !body.contains(&format!("do {index} =")));
        // An inner `simd` or `loop` gives its indices their last values, which is a use of the variables outside it.
        let lines = body.lines().map(words).collect_vec();
        let vector_loops = lines
            .iter()
            .positions(|line| line.contains("simd") || line.contains("loop"))
            .flat_map(|at| lines[at + 1..].iter().take(if lines[at].contains("collapse") { 2 } else { 1 }));
        let vector_words = vector_loops.flatten().collect_vec();
        let vector_indices = self.indices.iter().filter(|index| vector_words.contains(&&index.as_str()));
        let shared = chain!(&self.variables, outer_indices, vector_indices).filter(needs_listing).join(", ");
        let lists = kind != "shared" && !shared.is_empty();
        chain([format!("default({kind})")], lists.then(|| format!("shared({shared})"))).collect()
    }

    fn target_clauses(&self, launch: &Launch, directive: &Directive) -> Vec<String> {
        let mut clauses = [launch.maps.clone(), launch.task_clauses.clone()].concat();
        let modifier = self.pick(&["", "target: "]);
        match launch.side {
            Side::Host if self.chance(25) => clauses.push("device(omp_get_initial_device())".into()),
            Side::Host => clauses.push(format!("if({modifier}{})", self.condition(false))),
            Side::Device if self.chance(12) => clauses.push(format!("if({modifier}{})", self.condition(true))),
            Side::Device if self.chance(8) => {
                clauses.push(format!("device({})", self.pick(&["0", "omp_get_default_device()"])));
            }
            Side::Device => {}
        }
        let defaults = ["tofrom: scalar", "tofrom: scalar", "firstprivate: scalar", "to: scalar", "tofrom: aggregate"];
        let default = if launch.maps_all && self.chance(20) {
            Some("firstprivate")
        } else {
            // Host threads would race to copy back the scalars that they share.
            (!launch.is_concurrent && self.chance(15)).then(|| self.pick(&defaults))
        };
        clauses.extend(default.map(|default| format!("defaultmap({default})")));
        // A reduction or `lastprivate` on a combined `target` directive implies a map.
        let is_implied = |result: &str| default == Some("tofrom: scalar") || directive.names(result);
        let mapped = launch.results.iter().filter(|result| !is_implied(result) || self.chance(40)).join(", ");
        clauses.extend((!mapped.is_empty()).then(|| format!("map({}{mapped})", self.pick(&["", "tofrom: "]))));
        clauses
    }

    /// Clauses that change how the work is divided, and never the answer.
    fn tuning_clauses(&self, directive: &Directive, may_add_if: bool) -> Vec<String> {
        let mut clauses = Vec::new();
        let mut offer = |leaf: &str, percent: i64, clause: String| {
            if directive.has(leaf) && self.chance(percent) {
                clauses.push(clause);
            }
        };
        let count = |most: i64| {
            let value = self.between(1..=most);
            if self.chance(25) { self.at_run_time(value) } else { value.to_string() }
        };
        let chunk = || if self.chance(60) { format!(", {}", count(7)) } else { String::new() };
        offer("teams", 30, format!("num_teams({})", count(4)));
        offer("teams", 20, format!("thread_limit({})", count(4)));
        offer("distribute", 30, format!("dist_schedule(static{})", chunk()));
        offer("parallel", 25, format!("num_threads({})", count(3)));
        let schedule = match self.pick(&["static", "static", "dynamic", "guided", "auto", "runtime"]) {
            kind @ ("auto" | "runtime") => kind.into(),
            kind => format!("{}{kind}{}", self.pick(&["", "", "", "monotonic: "]), chunk()),
        };
        offer("do", 40, format!("schedule({schedule})"));
        let length = if directive.names("concurrent") { "simdlen" } else { self.pick(&["safelen", "simdlen"]) };
        offer("simd", 30, format!("{length}({})", self.pick(&[1, 2, 4, 8])));
        if may_add_if {
            let leaf = self.pick(&["parallel", "parallel", "simd"]);
            let modifier = if directive.has("target") || self.chance(50) { format!("{leaf}: ") } else { String::new() };
            offer(leaf, 25, format!("if({modifier}{})", self.condition(self.chance(40))));
        }
        clauses
    }

    fn condition(&self, value: bool) -> &'static str {
        self.pick(if value { &[".true.", "n > 0"] } else { &[".false.", "n < 0"] })
    }
}
