//! The values of `FXLA_MATMUL`.

/// How a product of single-precision matrices may be computed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Accuracy {
    /// In the arithmetic of the declared kind.
    #[default]
    Declared,
    /// On tensor cores, with the operands rounded to 11 bits.
    Tf32,
    /// On tensor cores, with the operands rounded to 8 bits.
    Bf16,
    /// On tensor cores, with each operand split into bfloat16 parts, where that is at least as accurate as `Declared`.
    Split,
}
