//! Makes operations, types and attributes from MLIR's text syntax, since flang's dialects have no C API.

use itertools::Itertools;
use melior::StringRef;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, BlockLike, Location, Module, Type};
use mlir_sys as sys;

use super::{Op, Value};

impl Op {
    /// Inserts operations, given as text, before this one and at its source location. Returns the last one inserted. In
    /// the text, `%name` refers to the entry of `values` with that name.
    pub fn splice(self, values: &[(&str, Value)], text: &str) -> Op {
        let parameters = values.iter().map(|(name, value)| format!("%{name}: {}", value.ty())).join(", ");
        let module = self.parse(&format!("func.func @snippet({parameters}) {{\n{text}\nreturn\n}}"));
        let body = first_in(&module).body();
        for (parameter, (_, value)) in body.arguments().into_iter().zip(values) {
            parameter.replace_with(*value);
        }
        self.adopt(&body.statements())
    }

    /// Inserts functions and globals, given as text, before this member of the module. Returns the last one inserted.
    pub fn splice_symbols(self, text: &str, location_of: Op) -> Op {
        let module = self.parse(text);
        let symbols = first_in(&module).block().operations();
        let last = self.adopt(&symbols);
        symbols.iter().for_each(|symbol| symbol.relocate(location_of.0.location()));
        last
    }

    /// A type's full text. MLIR leaves out the components of a derived type that it prints inside the same type.
    pub fn spell_out(self, ty: &str) -> String {
        self.parse_type(ty).to_string()
    }

    pub(super) fn parse_type(self, ty: &str) -> Type<'static> {
        // SAFETY: the handle rule.
        let parsed =
            with_c_string(ty, |text| unsafe { Type::from_option_raw(sys::mlirTypeParseGet(self.context(), text)) });
        parsed.unwrap_or_else(|| panic!("{ty} is not a type"))
    }

    pub(super) fn parse_attribute(self, text: &str) -> Attribute<'static> {
        // SAFETY: the handle rule.
        let parsed = with_c_string(text, |text| unsafe {
            Attribute::from_option_raw(sys::mlirAttributeParseGet(self.context(), text))
        });
        parsed.unwrap_or_else(|| panic!("{text} is not an attribute"))
    }

    fn context(self) -> sys::MlirContext {
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationGetContext(self.raw()) }
    }

    fn parse(self, text: &str) -> Module<'static> {
        // SAFETY: the handle rule.
        let parsed = with_c_string(text, |text| unsafe {
            Module::from_option_raw(sys::mlirModuleCreateParse(self.context(), text))
        });
        parsed.unwrap_or_else(|| panic!("generated code does not parse: {text:.2000}"))
    }

    /// Moves freshly parsed operations before this one, at its source location.
    fn adopt(self, operations: &[Op]) -> Op {
        for op in operations {
            op.relocate(self.0.location());
            op.move_before(self);
        }
        *operations.last().expect("the text has an operation")
    }

    fn relocate(self, location: Location) {
        for op in self.walk() {
            // SAFETY: the handle rule.
            unsafe { sys::mlirOperationSetLocation(op.raw(), location.to_raw()) }
        }
    }
}

/// Ends the text with a NUL, since MLIR's lexer ignores the length that it is given.
fn with_c_string<T>(text: &str, parse: impl FnOnce(sys::MlirStringRef) -> T) -> T {
    parse(StringRef::new(&format!("{text}\0")[..text.len()]).to_raw())
}

fn first_in(module: &Module<'static>) -> Op {
    let first = module.body().first_operation().expect("the text has an operation");
    // SAFETY: callers move what they keep out of the module before it is dropped.
    unsafe { Op::from_pointer(first.to_raw().ptr) }
}
