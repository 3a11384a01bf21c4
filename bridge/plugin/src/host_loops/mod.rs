//! Tells the runtime which array elements a `do concurrent` on the host reads and writes, while anything is mapped.
//! Otherwise the loop would silently work on the wrong copy of an array that data directives keep on a device.

mod accesses;
mod subscripts;

use std::collections::HashMap;

use fxla_abi::MapFlags;
use fxla_fir::{Op, Value, types};
use itertools::Itertools;

use self::accesses::{Access, Step};
use crate::omp::parallel::stack_frame;
use crate::region;
use crate::runtime::POINTER;

/// The type of the list of least and greatest subscripts, for each of Fortran's 15 dimensions.
const SUBSCRIPTS: &str = "!fir.array<30xi64>";

/// A loop that runs on the host.
struct Nest {
    op: Op,
    /// The arguments of all blocks inside the loop.
    arguments: Vec<Value>,
}

impl Nest {
    fn new(op: Op) -> Self {
        let blocks = op.walk().into_iter().flat_map(|op| (0..3).flat_map(move |region| op.blocks(region)));
        Self { op, arguments: blocks.flat_map(|block| block.arguments()).collect() }
    }

    fn holds(&self, op: Op) -> bool {
        op.ancestors().any(|outer| outer == self.op)
    }

    fn defines(&self, value: Value) -> bool {
        value.definition().map_or_else(|| self.arguments.contains(&value), |op| self.holds(op))
    }
}

/// Adds the calls ahead of every outermost loop. This must follow lifting, since a procedure with these calls could not
/// be inlined into a kernel.
pub fn watch_all(module: Op) {
    if module.attribute("omp.version").is_none() {
        return;
    }
    let loops = module.walk().into_iter().filter(|op| is_concurrent(*op));
    let outermost =
        loops.filter(|op| !op.ancestors().any(|outer| is_concurrent(outer) || region::is_target_function(outer)));
    let mut symbols = Symbols { module, texts: HashMap::new() };
    for nest in outermost.map(Nest::new).collect_vec() {
        watch(&nest, &mut symbols);
    }
}

/// Whether `op` is a `do concurrent`, perhaps made parallel by `-fdo-concurrent-to-openmp=host`. That option's loops
/// count in `index`, which no loop from an OpenMP directive does.
fn is_concurrent(op: Op) -> bool {
    let inner = |op: Op, name| op.body().operations().into_iter().find(|op| op.is(name));
    let nest = || inner(inner(op, "omp.wsloop")?, "omp.loop_nest");
    op.is("fir.do_concurrent") || op.is("omp.parallel") && nest().is_some_and(|nest| nest.operand(0).ty() == "index")
}

fn watch(nest: &Nest, symbols: &mut Symbols) {
    let accesses = accesses::find(nest);
    if accesses.is_empty() {
        return;
    }
    symbols.declare();
    let text = "%flag = fir.address_of(@fxla_has_mappings) : !fir.ref<i8>
                %value = fir.load %flag : !fir.ref<i8>
                %zero = arith.constant 0 : i8
                %has_mappings = arith.cmpi ne, %value, %zero : i8";
    let end = only_if(nest.op.splice(&[], text).result(), nest.op);
    let end = subscripts::has_trips(nest, end).into_iter().fold(end, |end, has_trips| only_if(has_trips, end));
    let list = stack_frame(nest.op).body().first().splice(&[], &format!("%list = fir.alloca {SUBSCRIPTS}")).result();
    for access in accesses {
        announce(&access, list, symbols, end);
    }
}

/// Inserts an `if`, and returns the end of its body.
fn only_if(condition: Value, before: Op) -> Op {
    before.splice(&[("condition", condition)], "fir.if %condition { fir.result }").body().terminator()
}

/// As `only_if`, on whether a variable is present and allocated or associated. The loop may make the same test before
/// it uses the variable.
fn only_if_it_exists(variable: Value, before: Op) -> Op {
    let text = format!("%exists = fir.is_present %variable : ({}) -> i1", variable.ty());
    let before = only_if(before.splice(&[("variable", variable)], &text).result(), before);
    if types::is_address(&variable.ty()) {
        return before;
    }
    let text = format!(
        "%any = fir.convert %variable : ({}) -> !fir.box<none>
         %address = fir.box_addr %any : (!fir.box<none>) -> !fir.ref<none>
         %exists = fir.is_present %address : (!fir.ref<none>) -> i1",
        variable.ty()
    );
    only_if(before.splice(&[("variable", variable)], &text).result(), before)
}

/// Inserts the call that reports one access.
fn announce(access: &Access, list: Value, symbols: &mut Symbols, before: Op) {
    let mut array = access.array.root;
    let mut before = only_if_it_exists(array, before);
    for step in &access.array.steps {
        array = follow(step, array, before);
        before = only_if_it_exists(array, before);
    }
    let ty = array.ty();
    let extents = types::split_shape(types::data(&ty)).0;
    let mut text = String::new();
    if types::is_address(&ty) {
        for (dim, extent) in extents.iter().flatten().enumerate() {
            text += &format!("%extent{dim} = arith.constant {extent} : index\n");
        }
        let rank = extents.len();
        let names = (0..rank).map(|dim| format!("%extent{dim}")).join(", ");
        let described = format!("!fir.box<{}", ty.split_once('<').map_or("", |(_, contents)| contents));
        text += &format!(
            "%shape = fir.shape {names} : ({}) -> !fir.shape<{rank}>
             %box = fir.embox %array(%shape) : ({ty}, !fir.shape<{rank}>) -> {described}
             %any = fir.convert %box : ({described}) -> !fir.box<none>\n",
            vec!["index"; rank].join(", ")
        );
    } else {
        text += &format!("%any = fir.convert %array : ({ty}) -> !fir.box<none>\n");
    }
    for dim in 0..extents.len() {
        let ends = subscripts::emit_ends(access.subscripts.get(dim).and_then(Option::as_ref), before);
        for (position, end) in (2 * dim..).zip(ends) {
            let store = format!(
                "%position = arith.constant {position} : index
                 %word = fir.coordinate_of %list, %position : (!fir.ref<{SUBSCRIPTS}>, index) -> !fir.ref<i64>
                 fir.store %end to %word : !fir.ref<i64>"
            );
            before.splice(&[("list", list), ("end", end)], &store);
        }
    }
    let mut flags = MapFlags::empty();
    flags.set(MapFlags::TO, access.reads);
    flags.set(MapFlags::FROM, access.writes);
    let place = before.place();
    text += &symbols.text("name", &access.array.name());
    text += &symbols.text("file", &place.file);
    text += &format!(
        "%flags = arith.constant {} : i32
         %line = arith.constant {} : i32
         fir.call @fxla_host_loop(%any, %list, %flags, %name, %file, %line) : {}",
        flags.bits(),
        place.line,
        signature()
    );
    before.splice(&[("array", array), ("list", list)], &text);
}

/// Takes one step of the way to an array, ahead of the loop.
fn follow(step: &Step, from: Value, before: Op) -> Value {
    let ty = from.ty();
    let text = match step {
        Step::Load => format!("%next = fir.load %from : {ty}"),
        Step::Component { name, ty: component } => {
            let whole = format!("!fir.ref<{}>", types::data(&ty));
            let cast = if types::is_address(&ty) { "fir.convert" } else { "fir.box_addr" };
            format!(
                "%whole = {cast} %from : ({ty}) -> {whole}
                 %next = fir.coordinate_of %whole, {name} : ({whole}) -> {component}"
            )
        }
        Step::Element { subscripts, ty: element } => {
            let values = subscripts.iter().map(|subscript| subscripts::emit_ends(Some(subscript), before)[0]);
            let names = (0..subscripts.len()).map(|dim| format!("at{dim}")).collect_vec();
            let given = names.iter().map(String::as_str).zip(values).chain([("from", from)]).collect_vec();
            let text = format!(
                "%next = hlfir.designate %from (%{}) : ({ty}{}) -> {element}",
                names.join(", %"),
                ", i64".repeat(names.len())
            );
            return before.splice(&given, &text).result();
        }
    };
    before.splice(&[("from", from)], &text).result()
}

fn signature() -> String {
    format!("(!fir.box<none>, !fir.ref<{SUBSCRIPTS}>, i32, {POINTER}, {POINTER}, i32) -> ()")
}

/// The declarations and strings that have been added to the module.
struct Symbols {
    module: Op,
    texts: HashMap<String, usize>,
}

impl Symbols {
    fn add(&self, text: &str) {
        self.module.body().first().splice_symbols(text, self.module);
    }

    /// Declares the runtime's symbols, once. Every watched loop adds a string, so `texts` is empty only before the
    /// first loop.
    fn declare(&self) {
        if self.texts.is_empty() {
            self.add(&format!(
                "fir.global @fxla_has_mappings target : i8
                 func.func private @fxla_host_loop{} attributes {{fir.runtime, passthrough = [\"cold\", \"nounwind\"]}}",
                signature()
            ));
        }
    }

    /// Returns code that defines `%name` as the address of a C string.
    fn text(&mut self, name: &str, text: &str) -> String {
        let next = self.texts.len();
        let number = *self.texts.entry(text.into()).or_insert(next);
        let length = text.len() + 1;
        let ty = format!("!fir.array<{length}xi8>");
        if number == next {
            let bytes = text.bytes().chain([0]).map(u8::cast_signed).join(", ");
            let data = format!("dense<[{bytes}]> : tensor<{length}xi8>");
            self.add(&format!("fir.global internal @fxla.loop.{number}({data}) constant : {ty}"));
        }
        format!(
            "%{name}_bytes = fir.address_of(@fxla.loop.{number}) : !fir.ref<{ty}>
             %{name} = fir.convert %{name}_bytes : (!fir.ref<{ty}>) -> {POINTER}\n"
        )
    }
}
