//! Takes one call through a template's statements, and decides where each stage ends.

use fxla_ir::evaluate::Evaluator;
use fxla_ir::{Action, ArrayId, Graph, Repeats, Storage, Type, Value, View};

use crate::before::MemoryBefore;
use crate::bound::{BoundStatement, internal_address};
use crate::bounds_check::Stray;
use crate::error::BindError;
use crate::form::Few;
use crate::group::Grouper;
use crate::host::Host;
use crate::outline::{CheckStep, Outline};
use crate::stage::Stage;
use crate::statement::StatementBinder;
use crate::survey::{self, Survey};
use crate::template::Template;

/// Keeps the time to compile a long region, and to bind it, in proportion to its length.
const MAX_STATEMENTS: usize = 32;

/// The cost of launching one trip of a repeat, which counts against the work that offloading saves.
const WORK_PER_TRIP: f64 = 1e6;

/// One call of a kernel, which [`Self::next_stage`] hands out as a series of stages.
pub struct Launch<'a> {
    template: &'a Template,
    views: Vec<Option<View>>,
    /// The position of the first statement that no stage has taken.
    next: usize,
    repeats: Repeats,
    /// For each open array, how much of its last dimension the program is known to use.
    used: Vec<i64>,
    /// The bounds checks that waited for the last stage to run: each one's number, and the load of its outcome.
    waiting: Vec<(usize, Value)>,
    ahead: Option<Ahead>,
}

/// A store that has been made ahead of its bounds check's outcome.
struct Ahead {
    position: usize,
    /// False once the check has found a stray, so that the store must be made again.
    stands: bool,
}

impl<'a> Launch<'a> {
    /// `variables` has a view for each of the kernel's variables, or `None` for one that is absent or not allocated.
    pub fn new(template: &'a Template, variables: impl IntoIterator<Item = Option<View>>) -> Self {
        let kernel = &template.kernel;
        let mut views = kernel.views(variables);
        for (id, array) in (0..).map(ArrayId).zip(&kernel.arrays) {
            if matches!(array.storage, Storage::Table(_)) {
                let extents = array.extents.iter().filter_map(|extent| kernel.graph.as_int(*extent));
                views[id.0 as usize] = Some(View::packed(internal_address(id), array.element.bytes(), extents));
            }
        }
        Self {
            template,
            used: vec![0; views.len()],
            views,
            next: 0,
            repeats: Repeats::default(),
            waiting: Vec::new(),
            ahead: None,
        }
    }

    fn before<'b>(&'b mut self, host: &'b mut dyn Host, earlier: &'b [BoundStatement]) -> MemoryBefore<'b> {
        let Self { template, views, used, repeats, .. } = self;
        let trips = &repeats.done;
        MemoryBefore { template, views, used, host, earlier, trips, is_stale: false, is_estimate: false, failure: None }
    }

    /// Gives a variable the view that it has after a reallocation under another name.
    pub fn set_view(&mut self, array: ArrayId, view: Option<View>) {
        self.views[array.0 as usize] = view;
    }

    /// Estimates the work of the whole call in native code, in vectorised operations on one element. Sizes are read
    /// from memory as it is now.
    pub fn work(&mut self, host: &mut dyn Host) -> f64 {
        let template = self.template;
        let before = MemoryBefore { is_estimate: true, ..self.before(host, &[]) };
        let mut values = Evaluator::new(&template.kernel.graph, before);
        let mut work = 0.0;
        let mut outer = Vec::new();
        for (statement, outline) in template.kernel.statements.iter().zip(&template.outlines) {
            work = match statement.action {
                Action::Repeat { trips } => {
                    outer.push((work, values.int(trips).max(0) as f64));
                    -WORK_PER_TRIP
                }
                Action::Again => outer.pop().map_or(work, |(before, trips)| before + trips * work),
                _ => work + values.eval(outline.work).as_f64(),
            };
        }
        work
    }

    /// What each of the program's stores would do in this call, judging by memory as it is now.
    pub fn survey(&mut self, host: &mut dyn Host) -> Vec<Survey> {
        let template = self.template;
        let before = MemoryBefore { is_estimate: true, ..self.before(host, &[]) };
        survey::all(template, Evaluator::new(&template.kernel.graph, before))
    }

    /// Binds the next stage. The caller must have run the previous stage.
    pub fn next_stage(&mut self, host: &mut dyn Host) -> Result<Stage, BindError> {
        let kernel = &self.template.kernel;
        self.finish_bounds_checks(host)?;
        let line = kernel.statements.get(self.next).map_or(0, |statement| statement.line);
        let mut stage = Binder { launch: self, host, bound: Vec::new(), reallocation: None };
        while stage.launch.next < kernel.statements.len() && stage.bound.len() < MAX_STATEMENTS && stage.take_next()? {
            if stage.reallocation.is_some() {
                break;
            }
        }
        let Binder { bound, reallocation, .. } = stage;
        let line = bound.first().map_or(line, |first| kernel.statements[first.position].line);
        if let Some((array, view)) = &reallocation {
            self.views[array.0 as usize] = Some(view.clone());
        }
        let mut grouper = Grouper { template: self.template, views: &mut self.views, next: self.next };
        let (form, numbers, blocks) =
            grouper.group(bound, host).map_err(|cause| BindError { line, cause, exit_status: None })?;
        let is_last = self.next == kernel.statements.len() && self.waiting.is_empty();
        Ok(Stage { form, numbers, blocks, reallocation, line, is_last })
    }

    fn finish_bounds_checks(&mut self, host: &mut dyn Host) -> Result<(), BindError> {
        let Template { kernel, bounds_checks, .. } = self.template;
        for (number, outcome) in std::mem::take(&mut self.waiting) {
            let (check, positions) = &bounds_checks[number];
            let mut values = Evaluator::new(&kernel.graph, self.before(host, &[]));
            let stray = (values.int(outcome) != 0).then(|| check.message(kernel));
            if let Some(cause) = values.source.failure.or(stray) {
                return Err(BindError { line: kernel.statements[positions.start].line, cause, exit_status: Some(1) });
            }
        }
        Ok(())
    }
}

/// What the binder does after a step of a bounds check.
enum AfterStep {
    /// End the stage, because the step needs a value that the stage stores.
    Wait,
    /// As `Wait`, but first take the store at this position, which the check guards.
    RunAhead(usize),
    /// Bind the statement as usual.
    Proceed,
    /// Go on at the statement with this position.
    GoTo(usize),
}

/// Collects the statements of one stage.
struct Binder<'a, 'b> {
    launch: &'b mut Launch<'a>,
    host: &'b mut dyn Host,
    bound: Vec<BoundStatement>,
    reallocation: Option<(ArrayId, View)>,
}

impl Binder<'_, '_> {
    fn take_check_step(&mut self, number: usize, step: CheckStep) -> Result<AfterStep, String> {
        let template = self.launch.template;
        let graph = &template.kernel.graph;
        let (check, positions) = &template.bounds_checks[number];
        let has_run_ahead = self.launch.ahead.is_some();
        let mut values = Evaluator::new(graph, self.launch.before(self.host, &self.bound));
        let turn = match step {
            CheckStep::Begin if check.is_needless(graph, &mut values) => Ok(AfterStep::GoTo(positions.end)),
            CheckStep::Begin => Ok(AfterStep::Proceed),
            CheckStep::Found(outcome) if check.may_wait(&values.source) => {
                self.launch.waiting.push((number, outcome));
                return Ok(AfterStep::GoTo(positions.end));
            }
            CheckStep::Found(outcome) => {
                Ok(if values.int(outcome) == 0 { AfterStep::GoTo(positions.end) } else { AfterStep::Proceed })
            }
            CheckStep::Measured(farthest) => match check.stray(values.int(farthest)) {
                // The open array is longer than was known. Check again, since its new elements may hold further
                // subscripts.
                Some(Stray { array, dim, subscript })
                    if dim + 1 == template.kernel.array(array).extents.len()
                        && subscript >= values.source.limit(array)
                        && values.source.extend(array, subscript + 1) =>
                {
                    Ok(AfterStep::GoTo(positions.start))
                }
                Some(stray) => Err(values.source.describe(stray)),
                None => Err(check.message(&template.kernel)),
            },
        };
        if values.source.is_stale {
            let runs_ahead =
                matches!(step, CheckStep::Found(_)) && !has_run_ahead && check.may_run_ahead(&values.source);
            return Ok(if runs_ahead { AfterStep::RunAhead(positions.end) } else { AfterStep::Wait });
        }
        values.source.failure.map_or(turn, Err)
    }

    /// Takes the store at `position` without moving on, unless it overwrites what it loads.
    fn run_ahead(&mut self, position: usize) -> Result<(), BindError> {
        let earlier = self.bound.len();
        let resumed = std::mem::replace(&mut self.launch.next, position);
        self.bind_next()?;
        self.launch.next = resumed;
        match self.bound.get(earlier) {
            Some(store) if store.overwrites_its_loads() => self.bound.truncate(earlier),
            Some(_) => self.launch.ahead = Some(Ahead { position, stands: true }),
            None => {}
        }
        Ok(())
    }

    /// Takes the next statement into the stage. False if the stage must end first, as when the host would need a value
    /// that the stage stores.
    fn take_next(&mut self) -> Result<bool, BindError> {
        let template = self.launch.template;
        let position = self.launch.next;
        let statement = &template.kernel.statements[position];
        let outline = &template.outlines[position];
        let stop = |cause| BindError { line: statement.line, cause, exit_status: Some(1) };
        // Each trip is a stage of its own, so that all the trips have one form.
        if matches!(statement.action, Action::Repeat { .. } | Action::Again) && !self.bound.is_empty() {
            return Ok(false);
        }
        if let Some((check, step)) = outline.bounds_check {
            match self.take_check_step(check, step).map_err(stop)? {
                AfterStep::Wait => return Ok(false),
                AfterStep::RunAhead(position) => return self.run_ahead(position).map(|()| false),
                AfterStep::GoTo(position) => {
                    self.launch.next = position;
                    return Ok(true);
                }
                AfterStep::Proceed => self.launch.ahead.iter_mut().for_each(|ahead| ahead.stands = false),
            }
        }
        let Some(Ahead { stands, .. }) = self.launch.ahead.take_if(|ahead| ahead.position == position) else {
            return self.bind_next();
        };
        if stands {
            self.launch.next += 1;
        } else if !self.bind_next()? || self.bound.last().is_some_and(BoundStatement::overwrites_its_loads) {
            return Err(stop("a subscript past the end of a dummy array reaches the array that is assigned".into()));
        }
        Ok(true)
    }

    /// Evaluates the next statement's numbers and moves past it. False if they depend on what the stage stores.
    fn bind_next(&mut self) -> Result<bool, BindError> {
        let template = self.launch.template;
        let position = self.launch.next;
        let statement = &template.kernel.statements[position];
        let outline = &template.outlines[position];
        let error = |exit_status| move |cause| BindError { line: statement.line, cause, exit_status };
        let stop = error(Some(1));
        let graph = &template.kernel.graph;
        let mut values = Evaluator::new(graph, self.launch.before(self.host, &self.bound));
        // Loads come first, so that no loop runs on a stale value.
        evaluate_host_loads(graph, &statement.action, outline, &mut values);
        if values.source.is_stale {
            return Ok(false);
        }
        let action = &statement.action;
        let mut statement_binder =
            StatementBinder { template, action, outline, values, extents: Few::new(), facts: Vec::new() };
        let mut trips = 0;
        let outcome = match action {
            Action::Check { fault, message } => match statement_binder.values.int(*fault) {
                0 => Ok(None),
                _ if graph.ty(*fault) == Type::Bool => Err(stop(message.clone())),
                code => Err(error(Some(code as i32 & 0xFF))(message.clone())),
            },
            Action::Repeat { trips: value } => {
                trips = statement_binder.values.int(*value);
                Ok(None)
            }
            Action::Again => Ok(None),
            Action::Store(store) => statement_binder.bind(store).map(Some).map_err(error(None)),
        };
        let StatementBinder { values, extents, facts, .. } = statement_binder;
        if values.source.is_stale {
            return Ok(false);
        }
        values.source.failure.map_or(Ok(()), |cause| Err(stop(cause)))?;
        if let Some((touches, reallocation)) = outcome? {
            self.reallocation = reallocation;
            if touches.last().is_some_and(Option::is_some) {
                self.bound.push(BoundStatement {
                    position,
                    extents,
                    facts: facts.into_iter().map(|(_, n)| n).collect(),
                    touches,
                });
            }
        }
        self.launch.next = 1 + match action {
            Action::Repeat { .. } => self.launch.repeats.begin(&template.kernel, position, trips),
            Action::Again => self.launch.repeats.end(position),
            _ => position,
        };
        Ok(true)
    }
}

/// Makes the loads without variables that the host needs, until one turns out to be stale.
fn evaluate_host_loads(graph: &Graph, action: &Action, outline: &Outline, values: &mut Evaluator<MemoryBefore>) {
    for access in outline.accesses.iter().filter(|access| access.host_needs) {
        let Some(load) = access.load.filter(|load| graph.free(*load).is_empty() && !values.source.is_stale) else {
            continue;
        };
        // A check or a repeat has no bounds check to find how far it reads.
        let is_read = access.is_needed || !matches!(action, Action::Store(_));
        if let Some(last) = access.subscripts.last().filter(|_| is_read && values.source.is_open(access.array)) {
            let extent = values.int(last.value).saturating_add(1);
            values.source.extend(access.array, extent);
        }
        values.eval(load);
    }
}
