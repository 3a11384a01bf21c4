//! The globals and calls through which a compiled program reaches `libfxla_runtime.so`.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use fxla_abi::{SiteFlags, SpanFlags, SpanState};
use fxla_fir::types::unwrap_type;
use fxla_fir::{Op, Place, Value};
use fxla_ir::Kernel;

/// The type of every address that the runtime is given.
pub const POINTER: &str = "!fir.llvm_ptr<i8>";

/// The runtime's `Code`: `kernel`, `kernel_bytes`, `callees` and `callee_count`.
pub const CODE: &str = "tuple<!fir.llvm_ptr<i8>, i64, !fir.llvm_ptr<i8>, i64>";

/// The runtime's `RawSite`: `native_below`, `state`, `code` and `flags`.
const SITE: &str = "tuple<i64, !fir.llvm_ptr<i8>, tuple<!fir.llvm_ptr<i8>, i64, !fir.llvm_ptr<i8>, i64>, i64>";

/// The runtime's `RawDirective`: `is_idle`, `kind`, `line` and `file`.
const DIRECTIVE: &str = "tuple<i32, i32, i64, !fir.llvm_ptr<i8>>";

/// Each `parallel` construct calls this routine of OpenMP's library, and LLVM moves the calls to the top of the function,
/// where they double the time of a small region. With these attributes, a call whose result is unused goes away.
const THREAD_NUMBER: &str = "llvm.func @__kmpc_global_thread_num(!llvm.ptr) -> i32 attributes {
    no_unwind, will_return, memory_effects = #llvm.memory_effects<other = none, argMem = read, inaccessibleMem = read,
    errnoMem = none, targetMem0 = none, targetMem1 = none>}";

/// The odds of a `fir.if` around a call of the runtime. They keep a small region's scalars in registers, and cost a large
/// one nothing.
pub const UNLIKELY: &str = "weights([1, 1000])";
const LIKELY: &str = "weights([1000, 1])";

/// From this many points on, a segment's arrays may be large enough for a span to hold it.
const LEAST_HELD_WORK: i64 = 50_000;

/// Adds the runtime's declarations, and the globals that the runtime reads, to one module.
pub struct Runtime {
    module: Op,
    /// The number in the symbol of each embedded string of bytes.
    constants: HashMap<Vec<u8>, usize>,
    /// How many writable globals have been added.
    variables: usize,
    /// The symbols that have a weak declaration already.
    weak_symbols: HashSet<String>,
    /// If the module has spans, code that defines the addresses `%state` and `%holders` of the runtime's `Unit`.
    span_words: Option<String>,
}

impl Runtime {
    pub fn declare(module: Op) -> Self {
        let declarations = format!(
            "func.func private @fxla_run({POINTER}, {POINTER}) -> i32 attributes {{fir.runtime}}
             func.func private @fxla_team_runs_natively() -> i32 attributes {{fir.runtime}}
             func.func private @fxla_wait_for_turn(!fir.ref<i32>) attributes {{fir.runtime}}
             func.func private @fxla_end_turn(!fir.ref<i32>) attributes {{fir.runtime}}
             func.func private @fxla_team_size() -> i64 attributes {{fir.runtime}}
             func.func private @fxla_may_clash(!fir.box<none>, !fir.box<none>, i32) -> i32 attributes {{fir.runtime}}
             func.func private @fxla_map_begin({POINTER}, i64, {POINTER}, i64) -> {POINTER} attributes {{fir.runtime}}
             func.func private @fxla_map_end({POINTER}) attributes {{fir.runtime}}
             func.func private @ompc_set_num_threads(i32) attributes {{fir.runtime}}
             func.func private @fxla_not_lifted({POINTER}, {POINTER}, i32, {POINTER}) attributes {{fir.runtime}}
             func.func private @fxla_runs_natively({POINTER}, {POINTER}, i32, {POINTER}) attributes {{fir.runtime}}
             func.func private @fxla_map_members({POINTER}, {POINTER}, i64) attributes {{fir.runtime}}"
        );
        let runtime =
            Self { module, constants: HashMap::new(), variables: 0, weak_symbols: HashSet::new(), span_words: None };
        runtime.add_symbols(&declarations);
        runtime.add_symbols(THREAD_NUMBER);
        runtime
    }

    /// Embeds a kernel and its *site*, the global in which the runtime keeps what it knows of the kernel. Returns the
    /// site's address, and the least work for which calling the runtime pays.
    pub fn add_site(&mut self, kernel: &Kernel, flags: SiteFlags, before: Op) -> (Value, Value) {
        let code = self.code(&kernel.encode(), kernel.callees_to_link());
        let flags = flags.bits();
        let site = self.add_variable(
            SITE,
            &format!(
                "{code}
                 %empty = fir.zero_bits {SITE}
                 %part = fir.insert_value %empty, %code, [2 : index] : ({SITE}, {CODE}) -> {SITE}
                 %flags = arith.constant {flags} : i64
                 %initial = fir.insert_value %part, %flags, [3 : index] : ({SITE}, i64) -> {SITE}"
            ),
        );
        let text = format!(
            "%site = fir.address_of({site}) : !fir.ref<{SITE}>
             %pointer = fir.convert %site : (!fir.ref<{SITE}>) -> {POINTER}"
        );
        let site = before.splice(&[], &text).result();
        let text = format!(
            "%field = fir.convert %site : ({POINTER}) -> !fir.ref<i64>
             %native_below = fir.load %field : !fir.ref<i64>"
        );
        (site, before.splice(&[("site", site)], &text).result())
    }

    /// Adds a device directive's global, and returns code that defines `%directive` as its address.
    pub fn add_directive(&mut self, kind: i32, Place { file, line, .. }: &Place) -> String {
        let file = self.address_of_constant("file", format!("{file}\0").as_bytes());
        let directive = self.add_variable(
            DIRECTIVE,
            &format!(
                "{file}
                 %kind = arith.constant {kind} : i32
                 %line = arith.constant {line} : i64
                 %zero = fir.zero_bits {DIRECTIVE}
                 %part = fir.insert_value %zero, %kind, [1 : index] : ({DIRECTIVE}, i32) -> {DIRECTIVE}
                 %placed = fir.insert_value %part, %line, [2 : index] : ({DIRECTIVE}, i64) -> {DIRECTIVE}
                 %initial = fir.insert_value %placed, %file, [3 : index] : ({DIRECTIVE}, {POINTER}) -> {DIRECTIVE}"
            ),
        );
        format!(
            "%global = fir.address_of({directive}) : !fir.ref<{DIRECTIVE}>
             %directive = fir.convert %global : (!fir.ref<{DIRECTIVE}>) -> {POINTER}"
        )
    }

    /// Calls `fxla_run`, and returns whether the kernel ran.
    pub fn run(site: Value, variables: &[Value], before: Op, slots_before: Op) -> Value {
        let list = Self::list(variables, before, slots_before);
        let text = format!(
            "%status = fir.call @fxla_run(%site, %list) : ({POINTER}, {POINTER}) -> i32
             %zero = arith.constant 0 : i32
             %ran = arith.cmpi ne, %status, %zero : i32"
        );
        before.splice(&[("site", site), ("list", list)], &text).result()
    }

    /// Begins a span, unless the procedure has one open or the module's spans are idle. `is_open` is an `i1`'s address.
    pub fn begin_span(&mut self, is_open: Value, flags: SpanFlags, before: Op) {
        let words = self.span_words.take().unwrap_or_else(|| self.declare_spans());
        let text = format!(
            "{words}
             %was_open = fir.load %is_open : !fir.ref<i1>
             %now = fir.load %state : !fir.ref<i32>
             %idle = arith.constant {} : i32
             %is_idle = arith.cmpi eq, %now, %idle : i32
             %skips = arith.ori %was_open, %is_idle : i1
             fir.if %skips {LIKELY} {{ }} else {{
               %flags = arith.constant {} : i64
               fir.call @fxla_span_begin(%state, %holders, %flags) : (!fir.ref<i32>, !fir.ref<i32>, i64) -> ()
               %true = arith.constant true
               fir.store %true to %is_open : !fir.ref<i1>
             }}",
            SpanState::Idle as i32,
            flags.bits()
        );
        before.splice(&[("is_open", is_open)], &text);
        self.span_words = Some(words);
    }

    fn declare_spans(&mut self) -> String {
        self.add_symbols(
            "func.func private @fxla_span_begin(!fir.ref<i32>, !fir.ref<i32>, i64) attributes {fir.runtime}
             func.func private @fxla_span_end() attributes {fir.runtime}
             func.func private @fxla_span_wait() attributes {fir.runtime}",
        );
        let word = |name| {
            let symbol = self.add_variable("i32", "%initial = arith.constant 0 : i32");
            format!("%{name} = fir.address_of({symbol}) : !fir.ref<i32>\n")
        };
        ["state", "holders"].map(word).concat()
    }

    /// Ends the procedure's span, if it has one open.
    pub fn end_span(is_open: Value, before: Op) {
        let text = "%was_open = fir.load %is_open : !fir.ref<i1>
                    fir.if %was_open {
                      fir.call @fxla_span_end() : () -> ()
                      %false = arith.constant false
                      fir.store %false to %is_open : !fir.ref<i1>
                    }";
        before.splice(&[("is_open", is_open)], text);
    }

    /// Has every call that a span holds run. With the address of a descriptor, does so only if that is allocated.
    pub fn wait_for_span(&self, before: Op, descriptor: Option<Value>) {
        const CALL: &str = "fir.call @fxla_span_wait() : () -> ()";
        if self.span_words.is_none() {
            return;
        }
        let Some(descriptor) = descriptor else {
            before.splice(&[], CALL);
            return;
        };
        let ty = descriptor.ty();
        let boxed = unwrap_type(&ty, "!fir.ref").expect("a descriptor's address is a reference");
        let heap = unwrap_type(boxed, "!fir.box").expect("the array is not polymorphic");
        let text = format!(
            "%box = fir.load %descriptor : {ty}
             %base = fir.box_addr %box : ({boxed}) -> {heap}
             %address = fir.convert %base : ({heap}) -> i64
             %null = arith.constant 0 : i64
             %is_allocated = arith.cmpi ne, %address, %null : i64
             fir.if %is_allocated {{ {CALL} }}"
        );
        before.splice(&[("descriptor", descriptor)], &text);
    }

    /// Whether `test` holds or a span is holding calls, which native code must not overtake.
    pub fn or_is_holding(&self, test: Value, before: Op) -> Value {
        let Some(words) = &self.span_words else { return test };
        let text = format!(
            "{words}
             %count = fir.load %holders : !fir.ref<i32>
             %zero = arith.constant 0 : i32
             %is_holding = arith.cmpi ne, %count, %zero : i32
             %either = arith.ori %test, %is_holding : i1"
        );
        before.splice(&[("test", test)], &text).result()
    }

    /// Keeps the module's spans from going idle, or wakes them, if `work` is large.
    pub fn want_spans_for(&self, work: Value, before: Op) {
        let Some(words) = &self.span_words else { return };
        let text = format!(
            "{words}
             %least = arith.constant {LEAST_HELD_WORK} : i64
             %is_large = arith.cmpi sge, %work, %least : i64
             fir.if %is_large {{
               %wanted = arith.constant {} : i32
               fir.store %wanted to %state : !fir.ref<i32>
             }}",
            SpanState::Wanted as i32
        );
        before.splice(&[("work", work)], &text);
    }

    /// Stores addresses in an array on the stack, allocated ahead of `slots_before`, and returns the array's address.
    pub fn list(variables: &[Value], before: Op, slots_before: Op) -> Value {
        let list_type = format!("!fir.array<{}x{POINTER}>", variables.len().max(1));
        let list = slots_before.splice(&[], &format!("%list = fir.alloca {list_type}")).result();
        let names: Vec<String> = (0..variables.len()).map(|index| format!("variable{index}")).collect();
        let stores: String = (0..variables.len())
            .map(|index| {
                format!(
                    "%index{index} = arith.constant {index} : index
                     %slot{index} = fir.coordinate_of %list, %index{index} : (!fir.ref<{list_type}>, index) -> !fir.ref<{POINTER}>
                     fir.store %variable{index} to %slot{index} : !fir.ref<{POINTER}>\n"
                )
            })
            .collect();
        let text = format!(
            "{stores}
             %variables = fir.convert %list : (!fir.ref<{list_type}>) -> {POINTER}"
        );
        let named = names.iter().map(String::as_str).zip(variables.iter().copied());
        before.splice(&named.chain([("list", list)]).collect::<Vec<_>>(), &text).result()
    }

    /// Inserts a call that tells the runtime why code runs natively, behind a flag that the runtime sets to stop the
    /// calls. Returns the `fir.if` that tests the flag. With `may_stop`, mandatory placement makes the call an error.
    pub fn not_lifted(&mut self, (file, line): (&str, u32), reason: &str, may_stop: bool, before: Op) -> Op {
        let routine = if may_stop { "fxla_not_lifted" } else { "fxla_runs_natively" };
        let file = self.address_of_constant("file", format!("{file}\0").as_bytes());
        let reason = self.address_of_constant("reason", format!("{reason}\0").as_bytes());
        let seen = self.add_variable("i32", "%initial = arith.constant 0 : i32");
        let text = format!(
            "%flag = fir.address_of({seen}) : !fir.ref<i32>
             %value = fir.load %flag : !fir.ref<i32>
             %zero = arith.constant 0 : i32
             %unseen = arith.cmpi eq, %value, %zero : i32
             fir.if %unseen {{
               {file}
               {reason}
               %line = arith.constant {line} : i32
               %seen = fir.convert %flag : (!fir.ref<i32>) -> {POINTER}
               fir.call @{routine}(%seen, %file, %line, %reason) : ({POINTER}, {POINTER}, i32, {POINTER}) -> ()
             }}"
        );
        before.splice(&[], &text)
    }

    /// Calls `fxla_team_runs_natively`, and returns its answer.
    pub fn team_runs_natively(before: Op) -> Value {
        let text = "%answer = fir.call @fxla_team_runs_natively() : () -> i32
                    %zero = arith.constant 0 : i32
                    %natively = arith.cmpi ne, %answer, %zero : i32";
        before.splice(&[], text).result()
    }

    /// Sets the number of threads for the teams that the current task starts. Kernels obey the same limit.
    pub fn limit_threads(count: Value, before: Op) {
        let text = format!(
            "%threads = fir.convert %count : ({}) -> i32\n fir.call @ompc_set_num_threads(%threads) : (i32) -> ()",
            count.ty()
        );
        before.splice(&[("count", count)], &text);
    }

    /// Returns operations that define `%code`, which refers to `bytes` and to the records of `callees`.
    pub fn code(&mut self, bytes: &[u8], callees: &[String]) -> String {
        let kernel = self.address_of_constant("kernel", bytes);
        let length = bytes.len();
        let list =
            if callees.is_empty() { format!("%callees = fir.zero_bits {POINTER}") } else { self.records(callees) };
        format!(
            "{kernel}
             {list}
             %length = arith.constant {length} : i64
             %count = arith.constant {} : i64
             %code0 = fir.zero_bits {CODE}
             %code1 = fir.insert_value %code0, %kernel, [0 : index] : ({CODE}, {POINTER}) -> {CODE}
             %code2 = fir.insert_value %code1, %length, [1 : index] : ({CODE}, i64) -> {CODE}
             %code3 = fir.insert_value %code2, %callees, [2 : index] : ({CODE}, {POINTER}) -> {CODE}
             %code = fir.insert_value %code3, %count, [3 : index] : ({CODE}, i64) -> {CODE}",
            callees.len()
        )
    }

    /// Returns operations that define `%callees` as the address of weak references to the records of `callees`.
    pub fn records(&mut self, callees: &[String]) -> String {
        let references: Vec<_> =
            callees.iter().map(|callee| Some(self.weak_reference(record_symbol(callee)))).collect();
        self.address_list("callees", &references)
    }

    /// Declares a symbol that may be missing, and returns it with the type of its address. FIR can refer weakly only to
    /// functions, and the linker does not mind.
    pub fn weak_reference(&mut self, symbol: String) -> (String, String) {
        if self.weak_symbols.insert(symbol.clone()) {
            let linkage = "llvm.linkage = #llvm.linkage<extern_weak>";
            self.add_symbols(&format!("func.func private {symbol}() attributes {{{linkage}}}"));
        }
        (symbol, "() -> ()".into())
    }

    /// Returns operations that define `%name` as the address of a list of the addresses of symbols. Each comes with the
    /// type of its address, and `None` is null.
    pub fn address_list(&mut self, name: &str, symbols: &[Option<(String, String)>]) -> String {
        let ty = format!("!fir.array<{}x{POINTER}>", symbols.len());
        let mut text = format!("%list = fir.zero_bits {ty}\n");
        let mut last = "list".to_owned();
        for (at, (symbol, own)) in symbols.iter().enumerate().filter_map(|(at, symbol)| Some((at, symbol.as_ref()?))) {
            text += &format!(
                "%symbol{at} = fir.address_of({symbol}) : {own}
                 %address{at} = fir.convert %symbol{at} : ({own}) -> {POINTER}
                 %list{at} = fir.insert_value %{last}, %address{at}, [{at} : index] : ({ty}, {POINTER}) -> {ty}\n"
            );
            last = format!("list{at}");
        }
        let list = self.add_variable(&ty, &text.replace(&format!("%{last} ="), "%initial ="));
        format!(
            "%{name}_list = fir.address_of({list}) : !fir.ref<{ty}>
             %{name} = fir.convert %{name}_list : (!fir.ref<{ty}>) -> {POINTER}"
        )
    }

    /// Embeds `bytes`, once for each module, and returns code that defines `%name` as their address.
    pub fn address_of_constant(&mut self, name: &str, bytes: &[u8]) -> String {
        let length = bytes.len();
        let next = self.constants.len();
        let ty = format!("!fir.array<{length}xi8>");
        let number = *self.constants.entry(bytes.to_vec()).or_insert(next);
        if number == next {
            let hex = bytes.iter().fold(String::new(), |mut hex, byte| {
                write!(hex, "{byte:02X}").expect("writing to a string cannot fail");
                hex
            });
            let data = format!("dense<\"0x{hex}\"> : tensor<{length}xi8>");
            self.add_symbols(&format!("fir.global internal @fxla.constant.{number}({data}) constant : {ty}"));
        }
        format!(
            "%{name}_bytes = fir.address_of(@fxla.constant.{number}) : !fir.ref<{ty}>
             %{name} = fir.convert %{name}_bytes : (!fir.ref<{ty}>) -> {POINTER}"
        )
    }

    /// Adds a global whose `initialiser` defines `%initial`, and returns its symbol.
    pub fn add_variable(&mut self, ty: &str, initialiser: &str) -> String {
        self.variables += 1;
        let symbol = format!("@fxla.site.{}", self.variables);
        self.add_symbols(&format!(
            "fir.global internal {symbol} target : {ty} {{ {initialiser}\n fir.has_value %initial : {ty} }}"
        ));
        symbol
    }

    /// Adds functions and globals, given as text, to the module. Returns the last one.
    pub fn add_symbols(&self, text: &str) -> Op {
        self.module.body().first().splice_symbols(text, self.module)
    }
}

/// The name under which a procedure's object file holds its kernel.
pub fn record_symbol(procedure: &str) -> String {
    format!("@fxla.procedure.{procedure}")
}
