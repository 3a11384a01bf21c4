//! A segment's executables on one device, and which of them a call uses.
//!
//! Native code and each executable may round differently, so the choice must not depend on how threads interleave.
//! Threads share what has been compiled, but each chooses from its own calls alone.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use fxla_bind::{Form, Pattern, Stage, Template};
use fxla_ir::{Graph, Op, Type};
use fxla_pjrt::{Handle, LoopStage};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::budget::{Credit, Refusal, pays_alone};
use super::compile_time;
use super::compiler::{Compiler, Order};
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
    /// The time that the CPU takes to compile for a call.
    price: OnceLock<f64>,
    /// The oldest first. An executable that is dropped is still in the disk cache.
    compiled: Mutex<VecDeque<Compiled>>,
}

struct Compiled {
    form: Form,
    pattern: Pattern,
    threads: usize,
    /// `None` if the device cannot leave this pattern's sizes free.
    executable: Option<Handle>,
}

impl Executables {
    pub fn new(graph: &Graph, target: Target) -> Self {
        let is_real_reduction = |value| {
            matches!(graph.op(value), Op::Reduce(..)) && matches!(graph.ty(value).part(), Type::F32 | Type::F64)
        };
        Self {
            target,
            reduces_reals: graph.values().any(is_real_reduction),
            price: OnceLock::new(),
            compiled: Mutex::default(),
        }
    }

    pub fn target(&self) -> Target {
        self.target
    }

    fn price(&self, template: &Template) -> f64 {
        *self.price.get_or_init(|| compile_time::of_call(template))
    }

    /// Counts a call that would gain on the CPU, outside any parallel region. A call that is sure to lack an executable
    /// is refused here, before the cost of binding it.
    pub fn admit(&self, template: &Template, work: f64, gain: f64, most_calls: Option<f64>) -> Result<(), Refusal> {
        let with_history = |histories: &RefCell<FxHashMap<_, History>>| {
            let mut histories = histories.borrow_mut();
            let History { variants, credit } = histories.entry((std::ptr::from_ref(self).addr(), false)).or_default();
            variants.note_work(work);
            credit.count_call(most_calls);
            if variants.is_empty() { credit.ask_for_cpu(gain, self.price(template)) } else { Ok(()) }
        };
        HISTORIES.try_with(with_history).unwrap_or(Err(Refusal::TooFewCalls))
    }

    /// `None` if the stage is to run natively. `gain` is what the call would save, or `None` if it must run here.
    pub fn choose(&self, compiler: &Compiler, gain: Option<f64>) -> Result<Option<Handle>, Failure> {
        let Stage { numbers, .. } = compiler.stage;
        let lacks_room = |executable: &Handle| {
            executable.downcast_ref::<LoopStage>().is_some_and(|stage| !stage.has_room(numbers.values()))
        };
        match self.choose_by_pattern(compiler, gain)? {
            Some(executable) if lacks_room(&executable) => {
                let exact = |_| (Pattern::exact(numbers), "temporaries that are too large for a loop kernel");
                self.get_widest(compiler, 0, exact).map(|(_, executable)| Some(executable))
            }
            chosen => Ok(chosen),
        }
    }

    fn choose_by_pattern(&self, compiler: &Compiler, gain: Option<f64>) -> Result<Option<Handle>, Failure> {
        let stage = compiler.stage;
        let in_team = OpenMp::in_any_parallel_region();
        let general = |sizes_may_vary| (Pattern::general(&stage.numbers, sizes_may_vary), "calls in a parallel region");
        let without_history = || self.get_widest(compiler, 0, general).map(|(_, executable)| Some(executable));
        // Under a dynamic schedule or tasks, even which calls a thread makes is chance, so the CPU goes by this call
        // alone. Other devices cannot, as they may have to compile for each shape.
        let goes_by_call = in_team && self.target == Target::InPlace;
        let price = || self.price(compiler.template);
        if goes_by_call && !gain.is_none_or(|gain| pays_alone(gain, price())) {
            return Ok(None);
        } else if goes_by_call && self.reduces_reals {
            return without_history();
        }
        let with_history = |histories: &RefCell<FxHashMap<_, History>>| {
            let mut histories = histories.borrow_mut();
            let History { variants, credit } = histories.entry((std::ptr::from_ref(self).addr(), in_team)).or_default();
            if let Some(variant) = variants.find(stage) {
                let executable = match variant.executable.upgrade() {
                    Some(executable) => Some(executable),
                    None => self.get(compiler, &variant.pattern, "an executable that was dropped", usize::MAX)?,
                };
                if let Some(executable) = executable {
                    variant.executable = Arc::downgrade(&executable);
                    return Ok(Some(executable));
                }
            } else if self.target == Target::Separate {
                if gain.is_some_and(|gain| !credit.affords_device(gain)) {
                    return Ok(None);
                }
            } else if !goes_by_call {
                if gain.is_some_and(|gain| credit.ask_for_cpu(gain, price()).is_err()) {
                    return Ok(None);
                }
                credit.pay_for(compiler.template, stage);
            }
            let (pattern, executable) = self.get_widest(compiler, variants.count(&stage.form), |sizes_may_vary| {
                if in_team && !goes_by_call {
                    general(sizes_may_vary)
                } else {
                    variants.pattern_for(&stage.form, &stage.numbers, sizes_may_vary)
                }
            })?;
            variants.insert(stage.form.clone(), pattern, &executable);
            Ok(Some(executable))
        };
        // An exit handler may run a region after the thread's variables have gone.
        HISTORIES.try_with(with_history).unwrap_or_else(|_| without_history())
    }

    /// `pattern_for` is told whether sizes may be operands, and gives a pattern with its reason.
    fn get_widest(
        &self,
        compiler: &Compiler,
        earlier: usize,
        pattern_for: impl Fn(bool) -> (Pattern, &'static str),
    ) -> Result<(Pattern, Handle), Failure> {
        let exact = std::iter::once_with(|| (Pattern::exact(&compiler.stage.numbers), "new extents"));
        for (pattern, reason) in [true, false].into_iter().map(pattern_for).chain(exact) {
            if let Some(executable) = self.get(compiler, &pattern, reason, earlier)? {
                return Ok((pattern, executable));
            }
        }
        unreachable!("an exact pattern leaves no size free")
    }

    fn get(
        &self,
        compiler: &Compiler,
        pattern: &Pattern,
        reason: &'static str,
        earlier: usize,
    ) -> Result<Option<Handle>, Failure> {
        let form = &compiler.stage.form;
        let threads = self.target.threads();
        let order = Order { target: self.target, pattern, threads, reason, earlier };
        if !compiler.admits(&order) {
            return Ok(None);
        }
        let mut compiled = self.compiled.lock();
        let fits = |known: &&Compiled| known.threads == threads && known.pattern == *pattern && known.form == *form;
        if let Some(known) = compiled.iter().find(fits) {
            return Ok(known.executable.clone());
        }
        let executable = compiler.compile(&order)?;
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
