//! Operators, elemental intrinsics and the user's elemental functions.

use super::builder::Builder;
use super::values::Class::{self, Complex, Integer, Logical, Real};
use super::values::{Expression, Magnitude, Number, Type};

/// The result's magnitude, from those of the first two operands.
type Rule = fn(Magnitude, Magnitude) -> Magnitude;

const EITHER: Rule = Magnitude::either;
const FIRST: Rule = |a, _| a;
const SMALL: Rule = |_, _| Magnitude::whole(64.0);
const ROUNDED: Rule = |a, _| Magnitude::whole(a.most + 1.0);
const NUMERIC: &[Class] = &[Integer, Real, Complex];
const ORDERED: &[Class] = &[Integer, Real];

/// `$a` and `$b` have the result's type, and `$n` converts to it. `$i`, `$r`, `$z` and `$m` are any integer, real,
/// complex and logical, and `$x` and `$y` any ordered type. `$k` is the result's kind.
/// Nothing here depends on the sign of a zero, which a sum's order may change.
const FORMS: &[(&[Class], Rule, &[&str])] = &[
    (NUMERIC, Magnitude::plus, &["($a + $n)", "($n - $a)"]),
    (NUMERIC, Magnitude::plus, &["($a - $n)", "($n + $a)"]),
    (NUMERIC, Magnitude::times, &["($a*$n)", "($n*$a)"]),
    (NUMERIC, |a, b| a.times(b).plus(a), &["($a*$b + $a)", "($a - $a*$b)"]),
    (NUMERIC, FIRST, &["(-$a)", "($a)"]),
    (ORDERED, |a, _| a.product_of(3), &["($a**2)", "($a**3)", "($a**(1 + poppar($i)))"]),
    (&[Integer, Real, Complex, Logical], EITHER, &["merge($a, $b, $m)"]),
    (ORDERED, EITHER, &["abs($a)", "max($a, $b)", "min($a, $b)", "max($a, $b, -$a)"]),
    (ORDERED, Magnitude::plus, &["dim($a, $b)", "mod($a, abs($b) + 1_1)", "modulo($a, -1_1 - abs($b))"]),
    (ORDERED, Magnitude::plus, &["modulo($a, abs($b) + 1_1)", "sign($a, merge(-1_1 - abs($b), 1_1 + abs($b), $m))"]),
    (&[Integer], FIRST, &["($a/(abs($b) + 1_1))", "($a/(-3_1))", "sign($a, $b)", "shifta($a, poppar($i))"]),
    (&[Integer], |a, b| a.either(b).mixed_bits(), &["iand($a, $b)", "ior($a, $b)", "ieor($a, $b)", "not($a)"]),
    (&[Integer], |a, b| a.either(b).mixed_bits(), &["merge_bits($a, $b, 5_$k)"]),
    (&[Integer], |a, _| a.plus(Magnitude::whole(8.0)), &["ibset($a, 1 + poppar($i))", "ibclr($a, poppar($i))"]),
    (&[Integer], SMALL, &["int(popcnt($i), $k)", "int(leadz($i), $k)", "int(trailz($i), $k)", "ibits($a, 2, 5)"]),
    (&[Integer], SMALL, &["ibits(ishft($a, mod(popcnt($i), 7) - 3), 1, 6)", "ibits(ishftc($a, -3), 2, 6)"]),
    (&[Integer], SMALL, &["ibits(dshiftl($a, $a, 3), 0, 6)", "maskr(mod(popcnt($i), 6), $k)", "int(exponent($r), $k)"]),
    (&[Integer], SMALL, &["shiftr($a, bit_size($a) - 5)", "ishftc(iand($a, 31_$k), poppar($i) + 1, 4)"]),
    (&[Integer], ROUNDED, &["int($x, $k)", "int($z, $k)", "nint($r, $k)", "floor($r, $k)", "ceiling($r, $k)"]),
    (&[Real], ROUNDED, &["aint($a)", "anint($a)", "anint($r, $k)"]),
    (&[Real], FIRST, &["real($x, $k)", "real($z, $k)", "real(aimag($z), $k)"]),
    (&[Real, Complex], |a, _| a.times(Magnitude { most: 1.0, fraction_bits: 2.0 }), &["($a/4)", "(0.25*$a)"]),
    (&[Real], |a, _| a.times(Magnitude { most: 2.0, fraction_bits: 1.0 }), &["scale($a, 2*poppar($i) - 1)"]),
    (&[Complex], Magnitude::plus, &["cmplx($x, $y, $k)", "cmplx($z, kind=$k)", "conjg($a)"]),
    (&[Logical], FIRST, &["($a .and. $b)", "($a .or. $b)", "($a .eqv. $b)", "($a .neqv. $b)", "(.not. $a)"]),
    (&[Logical], FIRST, &["logical($x < $y, $k)", "logical($x >= $y, $k)", "logical($x == $y, $k)"]),
    (&[Logical], FIRST, &["logical($x > 0, $k)", "logical($x <= 1, $k)", "logical($z /= $i, $k)"]),
    (&[Logical], FIRST, &["logical($m, $k)", "logical(btest($i, 1), $k)", "logical(bge($i, not($i)), $k)"]),
];

/// Bodies of `f(x, y, k)`, where `k` is an integer.
const FUNCTIONS: &[(&[Class], Rule, &str)] = &[
    (ORDERED, Magnitude::plus, "if (x > y) then\n  f = x - y\nelse if (k > 0) then\n  f = y\nelse\n  f = -x\nend if"),
    (ORDERED, EITHER, "f = x\nif (x < 0 .or. k == 1) return\nf = min(x, y)"),
    (
        NUMERIC,
        Magnitude::plus,
        "select case (k)\ncase (:-2)\n  f = x\ncase (0, 2:3)\n  f = x + y\ncase default\n  f = y\nend select",
    ),
    (NUMERIC, |a, b| a.plus(b.sum_of(3)), "f = x\ndo j = 1, 3\n  if (j /= k) f = y - f\nend do"),
    (NUMERIC, |a, b| a.plus(b.sum_of(4)), "f = x\ndo j = 1, popcnt(k)\n  f = f + y\n  if (j == 4) exit\nend do"),
    (&[Logical], FIRST, "f = x\nif (k < 0) f = x .neqv. y"),
];

impl Builder {
    pub fn elemental(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let (rule, form) = if self.chance(8) {
            self.user_function(ty)
        } else {
            let (_, rule, forms) = self.shuffled(FORMS).into_iter().find(|form| form.0.contains(&ty.class))?;
            (*rule, self.pick(forms).to_owned())
        };
        let (text, operands) = self.fill_in(&form, ty, shape, depth);
        Some(Expression { text, magnitude: rule(operands[0], operands[1.min(operands.len() - 1)]) })
    }

    /// Replaces the `$` holes of a form, as in `FORMS`, by expressions.
    /// Also gives their magnitudes, in order of appearance.
    pub fn fill_in(&mut self, form: &str, ty: Type, shape: &[Number], depth: u32) -> (String, Vec<Magnitude>) {
        let mut text = form.replace("$k", &ty.kind.to_string());
        let mut magnitudes = Vec::new();
        while let Some(hole) = text.find('$').map(|at| text[at..at + 2].to_owned()) {
            let operand_type = match hole.as_str() {
                "$a" | "$b" => ty,
                "$n" => self.narrower(ty),
                "$i" => self.type_of(&[Integer]),
                "$r" => self.type_of(&[Real]),
                "$z" => self.type_of(&[Complex]),
                "$m" => self.type_of(&[Logical]),
                _ => self.type_of(ORDERED),
            };
            let make = if magnitudes.is_empty() { Self::expression } else { Self::conformable };
            let operand = make(self, operand_type, shape, depth);
            text = text.replace(&hole, &operand.text);
            magnitudes.push(operand.magnitude);
        }
        (text, magnitudes)
    }

    fn user_function(&mut self, ty: Type) -> (Rule, String) {
        let suits = |function: &&(&[Class], Rule, &str)| function.0.contains(&ty.class);
        let (_, rule, body) = self.pick(&FUNCTIONS.iter().filter(suits).collect::<Vec<_>>());
        let name = self.name("f");
        let passing = self.pick(&["intent(in)", "value"]);
        self.functions.push(format!(
            "elemental function {name}(x, y, k) result(f)\n{ty}, {passing} :: x, y\ninteger(8), intent(in) :: k\n\
             {ty} :: f\ninteger :: j\n{body}\nend function"
        ));
        (*rule, format!("{name}($a, $b, int($i, 8))"))
    }
}
