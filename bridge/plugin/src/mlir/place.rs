//! Where in the Fortran source an operation comes from.

use melior::ir::operation::OperationLike;

use super::Op;

/// A position in a source file. The default, with an empty name, stands for an unknown position.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl Op {
    pub fn place(self) -> Place {
        let mut location = self.0.location();
        // An included line is fused with the lines that include it, and comes first.
        while location.is_fused() && location.fused_num_locations() > 0 {
            location = location.fused_location(0);
        }
        if !location.is_file_line_col_range() {
            return Place::default();
        }
        let name = location.file_line_col_range_filename();
        let name = name.as_string_ref().to_raw();
        // SAFETY: the context owns these bytes, which need not be UTF-8.
        let name = unsafe { std::slice::from_raw_parts(name.data.cast(), name.length) };
        Place {
            file: String::from_utf8_lossy(name).into_owned(),
            line: location.file_line_col_range_start_line() as u32,
            column: location.file_line_col_range_start_column() as u32,
        }
    }
}
