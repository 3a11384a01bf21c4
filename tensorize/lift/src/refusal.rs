//! A statement that cannot be lifted is an ordinary result: it stays native, and the user is told why.

/// Why a statement does not join the kernel.
pub enum Refusal {
    /// No kernel can express the statement. The reason is in the user's terms, and calls the statement "it".
    Unsupported(String),
    /// The host must read something that the kernel's earlier statements may change. A new kernel can cure that.
    AfterEarlierStores,
}

impl Refusal {
    pub fn into_reason(self) -> String {
        match self {
            Self::Unsupported(reason) => reason,
            Self::AfterEarlierStores => "it changes a subscript of a component that it uses".to_owned(),
        }
    }
}

pub type Outcome<T> = Result<T, Refusal>;

pub fn refuse<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(Refusal::Unsupported(reason.into()))
}

/// The reason for refusing an operation that the lifter does not know.
pub fn unknown_operation(name: &str) -> String {
    let what = match name {
        "hlfir.eval_in_mem" => "a call to an array function",
        "fir.do_loop" | "fir.iterate_while" | "fir.do_concurrent" => "a loop",
        _ if name.starts_with("omp.") => &format!("the directive `{}`", name[4..].replace(['.', '_'], " ")),
        _ => return format!("the operation `{name}` is not lifted"),
    };
    format!("{what} is not lifted")
}
