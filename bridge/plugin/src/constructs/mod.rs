//! Reads device directives out of the module: which directives there are, and what their clauses name.
//!
//! The front end has respelt each directive as a *stand-in*, a host OpenMP construct that holds the directive's body,
//! and *notes*, which carry the clauses. `front_end/directives.h` has an example.

pub mod clauses;
pub mod concurrent;
pub mod notes;
pub mod paths;

use self::clauses::Clauses;
use self::notes::Directive;

/// A `target` construct that has not become a function yet.
pub struct Target {
    pub directive: Directive,
    pub clauses: Clauses,
}
