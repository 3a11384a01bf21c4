//! What the elementary functions mean: the C library's, which the serial program calls.
//!
//! The declarations are sound because each function is pure, and `Complex64` is passed as C passes `double _Complex`.

use std::ffi::c_int;

use num_complex::Complex64;

use super::operators::Function;

unsafe extern "C" {
    safe fn asinh(x: f64) -> f64;
    safe fn acosh(x: f64) -> f64;
    safe fn atanh(x: f64) -> f64;
    safe fn erf(x: f64) -> f64;
    safe fn erfc(x: f64) -> f64;
    safe fn tgamma(x: f64) -> f64;
    safe fn lgamma_r(x: f64, sign: &mut c_int) -> f64;
    safe fn cexp(z: Complex64) -> Complex64;
    safe fn clog(z: Complex64) -> Complex64;
    safe fn cpow(z: Complex64, w: Complex64) -> Complex64;
    safe fn csin(z: Complex64) -> Complex64;
    safe fn ccos(z: Complex64) -> Complex64;
    safe fn ctan(z: Complex64) -> Complex64;
    safe fn casin(z: Complex64) -> Complex64;
    safe fn cacos(z: Complex64) -> Complex64;
    safe fn catan(z: Complex64) -> Complex64;
    safe fn csinh(z: Complex64) -> Complex64;
    safe fn ccosh(z: Complex64) -> Complex64;
    safe fn ctanh(z: Complex64) -> Complex64;
    safe fn casinh(z: Complex64) -> Complex64;
    safe fn cacosh(z: Complex64) -> Complex64;
    safe fn catanh(z: Complex64) -> Complex64;
    safe fn csqrt(z: Complex64) -> Complex64;
    safe fn __divdc3(a: f64, b: f64, c: f64, d: f64) -> Complex64;
}

pub fn real(function: Function, x: f64, y: f64) -> f64 {
    match function {
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Pow => x.powf(y),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        Function::Tan => x.tan(),
        Function::Asin => x.asin(),
        Function::Acos => x.acos(),
        Function::Atan => x.atan(),
        Function::Sinh => x.sinh(),
        Function::Cosh => x.cosh(),
        Function::Tanh => x.tanh(),
        Function::Asinh => asinh(x),
        Function::Acosh => acosh(x),
        Function::Atanh => atanh(x),
        Function::Log10 => x.log10(),
        Function::Atan2 => x.atan2(y),
        Function::Hypot => x.hypot(y),
        Function::Erf => erf(x),
        Function::Erfc => erfc(x),
        Function::Gamma => tgamma(x),
        Function::LogGamma => lgamma_r(x, &mut 0),
        Function::Sqrt => x.sqrt(),
        Function::Divide => x / y,
    }
}

pub fn complex(function: Function, z: Complex64, w: Complex64) -> Complex64 {
    match function {
        Function::Exp => cexp(z),
        Function::Log => clog(z),
        Function::Pow => cpow(z, w),
        Function::Sin => csin(z),
        Function::Cos => ccos(z),
        Function::Tan => ctan(z),
        Function::Asin => casin(z),
        Function::Acos => cacos(z),
        Function::Atan => catan(z),
        Function::Sinh => csinh(z),
        Function::Cosh => ccosh(z),
        Function::Tanh => ctanh(z),
        Function::Asinh => casinh(z),
        Function::Acosh => cacosh(z),
        Function::Atanh => catanh(z),
        Function::Sqrt => csqrt(z),
        Function::Divide => __divdc3(z.re, z.im, w.re, w.im),
        _ => Complex64::new(f64::NAN, f64::NAN),
    }
}
