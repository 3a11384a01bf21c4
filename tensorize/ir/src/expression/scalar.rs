//! Values of each type, and what each scalar operator computes.

use num_complex::{Complex32, Complex64};
use serde::{Deserialize, Serialize};

use super::libm;
use super::operators::{Binary, Compare, Function, Reducer, Unary};
use super::types::Type;

/// One value of any [`Type`], held as its bits in memory, so that equality tells signed zeros and NaNs apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    pub ty: Type,
    bits: u128,
}

impl Scalar {
    pub fn from_bits(ty: Type, bits: u128) -> Self {
        let bits = bits & (u128::MAX >> (128 - ty.bits()));
        Self { ty, bits: if ty == Type::Bool { u128::from(bits != 0) } else { bits } }
    }

    pub fn bits(self) -> u128 {
        self.bits
    }

    pub fn from_bytes(ty: Type, bytes: &[u8]) -> Self {
        let mut all = [0; 16];
        all[..ty.bytes()].copy_from_slice(&bytes[..ty.bytes()]);
        Self::from_bits(ty, u128::from_le_bytes(all))
    }

    pub fn write_to(self, bytes: &mut [u8]) {
        bytes[..self.ty.bytes()].copy_from_slice(&self.bits.to_le_bytes()[..self.ty.bytes()]);
    }

    /// A whole number in any type.
    pub fn of(ty: Type, n: i64) -> Self {
        match ty {
            Type::Bool => Self::bool(n != 0),
            Type::F32 | Type::C32 => Self::from_bits(ty, (n as f32).to_bits().into()),
            Type::F64 | Type::C64 => Self::from_bits(ty, (n as f64).to_bits().into()),
            _ => Self::from_bits(ty, n as u128),
        }
    }

    pub fn bool(truth: bool) -> Self {
        Self { ty: Type::Bool, bits: truth.into() }
    }

    /// `x` rounded to a real or complex type.
    pub fn real(ty: Type, x: f64) -> Self {
        let bits = if ty.part() == Type::F32 { (x as f32).to_bits().into() } else { x.to_bits().into() };
        Self { ty, bits }
    }

    pub fn complex(ty: Type, z: Complex64) -> Self {
        Self::real(ty.part(), z.re).binary(Binary::Complex, Self::real(ty.part(), z.im))
    }

    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    pub fn as_i64(self) -> i64 {
        let unused = 64 - self.ty.bits().min(64);
        (self.bits as i64) << unused >> unused
    }

    /// A real, or the real part.
    pub fn as_f64(self) -> f64 {
        if self.ty.part() == Type::F32 {
            f32::from_bits(self.bits as u32).into()
        } else {
            f64::from_bits(self.bits as u64)
        }
    }

    pub fn as_complex(self) -> Complex64 {
        Complex64::new(self.as_f64(), self.unary(Unary::Im).as_f64())
    }

    /// A real or a complex value.
    pub fn as_number(self) -> Complex64 {
        if self.ty.is_complex() { self.as_complex() } else { self.as_f64().into() }
    }

    /// `z`, or its real part, rounded to `ty`.
    pub fn from_number(ty: Type, z: Complex64) -> Self {
        if ty.is_complex() { Self::complex(ty, z) } else { Self::real(ty, z.re) }
    }

    pub fn unary(self, op: Unary) -> Self {
        let ty = self.ty;
        let sign = 1 << (ty.part().bits() - 1);
        let real = |f: fn(f64) -> f64| Self::real(ty, f(self.as_f64()));
        match op {
            Unary::Neg if ty.is_integer() => Self::of(ty, self.as_i64().wrapping_neg()),
            Unary::Neg => Self::from_bits(ty, self.bits ^ sign ^ (sign << ty.part().bits())),
            Unary::Not if ty == Type::Bool => Self::bool(!self.is_true()),
            Unary::Not => Self::from_bits(ty, !self.bits),
            Unary::Abs if ty.is_integer() => Self::of(ty, self.as_i64().wrapping_abs()),
            Unary::Abs => Self::from_bits(ty, self.bits & !sign),
            Unary::Sqrt => real(f64::sqrt),
            Unary::Floor => real(f64::floor),
            Unary::Ceil => real(f64::ceil),
            Unary::Round => real(f64::round),
            Unary::RoundEven => real(f64::round_ties_even),
            Unary::PopCount => Self::of(ty, self.bits.count_ones().into()),
            Unary::LeadingZeros => Self::of(ty, (self.bits.leading_zeros() + ty.bits() - 128).into()),
            Unary::Re => Self::from_bits(ty.part(), self.bits),
            Unary::Im => Self::from_bits(ty.part(), self.bits >> ty.part().bits()),
        }
    }

    pub fn binary(self, op: Binary, other: Self) -> Self {
        let ty = self.ty;
        match op {
            Binary::Complex => Self { ty: ty.complex(), bits: self.bits | other.bits << ty.bits() },
            Binary::Min | Binary::Max => {
                let better = if op == Binary::Min { Compare::Lt } else { Compare::Gt };
                if other.compare(better, self) || self.compare(Compare::Ne, self) { other } else { self }
            }
            _ if ty.is_complex() => self.complex_binary(op, other),
            // For single precision, computing in double and rounding again gives the correctly rounded result.
            _ if ty.is_real() => Self::real(ty, arithmetic(op, self.as_f64(), other.as_f64())),
            _ => Self::of(ty, self.integer_binary(op, other.as_i64())),
        }
    }

    fn complex_binary(self, op: Binary, other: Self) -> Self {
        let (a, b) = (self.as_complex(), other.as_complex());
        if self.ty == Type::C64 {
            return Self::complex(self.ty, arithmetic(op, a, b));
        }
        let single = |z: Complex64| Complex32::new(z.re as f32, z.im as f32);
        let z = arithmetic(op, single(a), single(b));
        Self::complex(self.ty, Complex64::new(z.re.into(), z.im.into()))
    }

    fn integer_binary(self, op: Binary, b: i64) -> i64 {
        let a = self.as_i64();
        let shift_fits = (0..i64::from(self.ty.bits())).contains(&b);
        match op {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div if b == 0 => -1,
            Binary::Div => a.wrapping_div(b),
            Binary::Rem if b == 0 => a,
            Binary::Rem => a.wrapping_rem(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::ShiftLeft if shift_fits => a << b,
            Binary::ShiftRightLogical if shift_fits => (self.bits >> b) as i64,
            Binary::ShiftRightArithmetic => a >> if shift_fits { b } else { 63 },
            _ => 0,
        }
    }

    pub fn compare(self, op: Compare, other: Self) -> bool {
        use std::cmp::Ordering::{Equal, Greater, Less};
        let order = match self.ty {
            Type::F32 | Type::F64 => self.as_f64().partial_cmp(&other.as_f64()),
            Type::C32 | Type::C64 => (self.as_complex() == other.as_complex()).then_some(Equal),
            _ => Some(self.as_i64().cmp(&other.as_i64())),
        };
        match op {
            Compare::Eq => order == Some(Equal),
            Compare::Ne => order != Some(Equal),
            Compare::Lt => order == Some(Less),
            Compare::Le => matches!(order, Some(Less | Equal)),
            Compare::Gt => order == Some(Greater),
            Compare::Ge => matches!(order, Some(Greater | Equal)),
        }
    }

    pub fn convert(self, to: Type) -> Self {
        if self.ty.is_complex() {
            Self::complex(to, self.as_complex())
        } else if !self.ty.is_real() {
            Self::of(to, self.as_i64())
        } else if to == Type::Bool {
            Self::bool(self.as_f64() != 0.0)
        } else if to.is_integer() {
            let unused = 64 - to.bits();
            Self::of(to, (self.as_f64() as i64).clamp(i64::MIN >> unused, i64::MAX >> unused))
        } else {
            Self::real(to, self.as_f64())
        }
    }

    /// `function(args)`, computed in double precision.
    pub fn math(function: Function, args: &[Self]) -> Self {
        let (first, last) = (args[0], args[args.len() - 1]);
        if first.ty.is_complex() {
            Self::complex(first.ty, libm::complex(function, first.as_complex(), last.as_complex()))
        } else {
            Self::real(first.ty, libm::real(function, first.as_f64(), last.as_f64()))
        }
    }
}

impl Reducer {
    /// The result of reducing no terms. A masked-out element contributes this value.
    pub fn identity(self, ty: Type) -> Scalar {
        match self {
            Self::Sum | Self::Or | Self::Xor => Scalar::of(ty, 0),
            Self::Product => Scalar::of(ty, 1),
            Self::And => Scalar::of(ty, -1),
            Self::Min | Self::Max if ty.is_real() => Scalar::real(ty, f64::NAN),
            Self::Min => Scalar::of(ty, i64::MAX >> (64 - ty.bits())),
            Self::Max => Scalar::of(ty, i64::MIN >> (64 - ty.bits())),
        }
    }
}

fn arithmetic<T: num_traits::NumOps>(op: Binary, a: T, b: T) -> T {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        _ => a % b,
    }
}
