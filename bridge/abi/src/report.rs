//! What the compiler plugin found in one file. The plugin writes it as JSON, and the `fxla` command reads it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// In source order.
    pub regions: Vec<Region>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub file: String,
    /// The line of the directive.
    pub line: u32,
    pub column: u32,
    /// `workdistribute` or `workshare`.
    pub construct: String,
    pub procedure: String,
    /// The region's kernels and what lies between them, in order.
    pub parts: Vec<Part>,
    pub statements: Vec<Statement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    /// Consecutive statements, by line, and their kernel as `Kernel::encode` gives it.
    Lifted { lines: Vec<u32>, kernel: Vec<u8> },
    /// One statement that stays native.
    Native { line: u32, reason: String, array_statement: bool },
}

/// What became of one statement, in the user's names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub file: String,
    pub line: u32,
    pub column: u32,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Verdict {
    /// A region's kernels are numbered from 1.
    Lifted {
        kernel: u32,
    },
    Native {
        reason: String,
    },
}

impl Statement {
    pub fn is_lifted(&self) -> bool {
        matches!(self.verdict, Verdict::Lifted { .. })
    }
}

/// A remark in flang's format.
impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}: remark: ", self.file, self.line, self.column)?;
        match &self.verdict {
            Verdict::Lifted { kernel } => write!(f, "lifted into kernel {kernel}")?,
            Verdict::Native { reason } => write!(f, "not lifted: {reason}")?,
        }
        let lists = [("reads", &self.reads), ("writes", &self.writes)];
        lists
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .try_for_each(|(verb, names)| write!(f, "; {verb} {}", names.join(", ")))
    }
}
