//! A segment's executables on one device, and which of them a call uses.
//!
//! Native code and each executable may round differently, so the choice must not depend on how threads interleave.
//! Threads share what has been compiled, but each chooses from its own calls alone.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use fxla_bind::{Form, Pattern, Stage};
use fxla_ir::{Graph, Op, Type};
use fxla_pjrt::Handle;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::cost::{Credit, pays_alone};
use super::variants::{MAX_VARIANTS, Variants};
use crate::device::{Failure, Target};
use crate::host::team::OpenMp;

/// What one thread's calls to a segment have led to.
#[derive(Default)]
struct History {
    variants: Variants,
    credit: Credit,
}

thread_local! {
    /// By the address of the segment's `Executables`, which are never freed, and whether in a parallel region.
    static HISTORIES: RefCell<FxHashMap<(usize, bool), History>> = RefCell::default();
}

/// What has been compiled for one segment on one device.
pub(crate) struct Executables {
    target: Target,
    /// Whether the kernel reduces reals. Two executables of one form may then differ in the last bits of a result.
    reduces_reals: bool,
    /// The oldest first. An executable that is dropped is still in the disk cache.
    compiled: Mutex<VecDeque<Compiled>>,
}

struct Compiled {
    form: Form,
    pattern: Pattern,
    threads: usize,
    executable: Handle,
}

/// What to compile, and why.
pub(crate) struct Order<'a> {
    pub pattern: &'a Pattern,
    pub threads: usize,
    pub reason: &'static str,
}

impl Executables {
    pub fn new(graph: &Graph, target: Target) -> Self {
        let is_real_reduction = |value| {
            matches!(graph.op(value), Op::Reduce(..)) && matches!(graph.ty(value).part(), Type::F32 | Type::F64)
        };
        Self { target, reduces_reals: graph.values().any(is_real_reduction), compiled: Mutex::default() }
    }

    pub fn target(&self) -> Target {
        self.target
    }

    /// `None` if the stage is to run natively. `gain` is what the call would save, or `None` if it must run here.
    pub fn choose(
        &self,
        stage: &Stage,
        gain: Option<f64>,
        compile: impl Fn(Order) -> Result<Handle, Failure>,
    ) -> Result<Option<Handle>, Failure> {
        let in_team = OpenMp::in_any_parallel_region();
        let has_dynamic_shapes = self.target.has_dynamic_shapes();
        let get = |pattern: &Pattern, reason| self.get(&stage.form, pattern, reason, &compile);
        let general = || (Pattern::general(&stage.numbers, has_dynamic_shapes), "calls in a parallel region");
        let without_history = || {
            let (pattern, reason) = general();
            get(&pattern, reason).map(Some)
        };
        // Under a dynamic schedule or tasks, even which calls a thread makes is chance, so the CPU goes by this call
        // alone. Other devices cannot, as they compile for each shape.
        let goes_by_call = in_team && has_dynamic_shapes;
        if goes_by_call && !gain.is_none_or(pays_alone) {
            return Ok(None);
        } else if goes_by_call && self.reduces_reals {
            return without_history();
        }
        let with_history = |histories: &RefCell<FxHashMap<_, History>>| {
            let mut histories = histories.borrow_mut();
            let History { variants, credit } = histories.entry((std::ptr::from_ref(self).addr(), in_team)).or_default();
            if let Some(variant) = variants.find(stage) {
                let executable = variant.executable.upgrade();
                let executable =
                    executable.map_or_else(|| get(&variant.pattern, "an executable that was dropped"), Ok)?;
                variant.executable = Arc::downgrade(&executable);
                return Ok(Some(executable));
            } else if !goes_by_call && gain.is_some_and(|gain| !credit.affords_compile(gain, self.target)) {
                return Ok(None);
            }
            let (pattern, reason) = if in_team && !has_dynamic_shapes {
                general()
            } else {
                variants.pattern_for(&stage.form, &stage.numbers, has_dynamic_shapes)
            };
            let executable = get(&pattern, reason)?;
            variants.insert(stage.form.clone(), pattern, &executable);
            Ok(Some(executable))
        };
        // An exit handler may run a region after the thread's variables have gone.
        HISTORIES.try_with(with_history).unwrap_or_else(|_| without_history())
    }

    fn get(
        &self,
        form: &Form,
        pattern: &Pattern,
        reason: &'static str,
        compile: impl Fn(Order) -> Result<Handle, Failure>,
    ) -> Result<Handle, Failure> {
        let threads = self.target.threads();
        let mut compiled = self.compiled.lock();
        let fits = |known: &&Compiled| known.threads == threads && known.pattern == *pattern && known.form == *form;
        if let Some(known) = compiled.iter().find(fits) {
            return Ok(known.executable.clone());
        }
        let executable = compile(Order { pattern, threads, reason })?;
        if compiled.len() == MAX_VARIANTS {
            compiled.pop_front();
        }
        compiled.push_back(Compiled {
            form: form.clone(),
            pattern: pattern.clone(),
            threads,
            executable: executable.clone(),
        });
        Ok(executable)
    }
}
