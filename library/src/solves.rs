//! Cholesky's factorisation and triangular solves, halved until nearly all their work is in matrix products.

use std::ops::Range;

use num_traits::{Float, Zero};

use crate::matrix::{Matrix, Number};
use crate::{Team, divide};

/// Triangles up to this size are done element by element.
const LEAF: usize = 16;
/// How many right-hand sides a leaf takes side by side.
const LANES: usize = 8;
/// The rows of a factor that are solved together.
const STRIP: usize = 264;

/// The two parts of `0..n`, the first a whole number of leaves.
fn halves(n: usize) -> (Range<usize>, Range<usize>) {
    let middle = (n / 2).next_multiple_of(LEAF);
    (0..middle, middle..n)
}

fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    count * part / parts..count * (part + 1) / parts
}

/// Stores the solution of `a x = b`, reading only the lower triangle of `a`.
pub(crate) fn solve_lower<T: Number>(a: Matrix<T>, b: Matrix<T>, x: Matrix<T>, team: &dyn Team) {
    let (n, m) = (x.rows(), x.columns());
    divide(team, n * n * m, m, |part, parts| {
        let [b, x] = [b, x].map(|all| all.block(0..n, share(m, part, parts)));
        x.copy_from(b);
        substitute(a, x);
    });
}

fn substitute<T: Number>(a: Matrix<T>, x: Matrix<T>) {
    if a.rows() <= LEAF {
        return substitute_leaf(a, x);
    }
    let ((first, second), all) = (halves(a.rows()), 0..x.columns());
    let (known, rest) = (x.block(first.clone(), all.clone()), x.block(second.clone(), all));
    substitute(a.block(first.clone(), first.clone()), known);
    rest.subtract_product(a.block(second.clone(), first), known);
    substitute(a.block(second.clone(), second), rest);
}

fn substitute_leaf<T: Number>(a: Matrix<T>, x: Matrix<T>) {
    let (n, mut near) = (a.rows(), [[T::zero(); LEAF]; LEAF]);
    (0..n).for_each(|i| (0..=i).for_each(|k| near[i][k] = a.get(i, k)));
    let dividers: [_; LEAF] = std::array::from_fn(|i| near[i][i].divider());
    let mut known = [[T::zero(); LANES]; LEAF];
    for start in (0..x.columns()).step_by(LANES) {
        let x = x.block(0..n, start..x.columns().min(start + LANES));
        x.exchange(&mut known, false);
        for i in 0..n {
            let subtract =
                |row: [T; LANES], k: usize| std::array::from_fn(|lane| row[lane] - near[i][k] * known[k][lane]);
            known[i] = (0..i).fold(known[i], subtract).map(&dividers[i]);
        }
        x.exchange(&mut known, true);
    }
}

/// Stores the lower factor of `a`, reading only its lower triangle. A pivot that is not positive leaves a NaN.
pub(crate) fn cholesky<T: Number>(a: Matrix<T>, l: Matrix<T>, team: &dyn Team) {
    let n = l.rows();
    divide(team, 4 * n * n, n, |part, parts| {
        for j in (part..n).step_by(parts) {
            l.block(0..j, j..j + 1).fill_with_zeros();
            l.block(j..n, j..j + 1).copy_from(a.block(j..n, j..j + 1));
        }
    });
    factorise(l, team);
}

fn factorise<T: Number>(l: Matrix<T>, team: &dyn Team) {
    if l.rows() <= LEAF {
        return factorise_leaf(l);
    }
    let (first, second) = halves(l.rows());
    let (k, m) = (first.len(), second.len());
    let (known, panel) = (l.block(first.clone(), first.clone()), l.block(second.clone(), first));
    let rest = l.block(second.clone(), second);
    factorise(known, team);
    divide(team, k * k * m, m, |part, parts| {
        let own = share(m, part, parts);
        // Packed, the columns of a strip cannot evict each other, as they do when n is a power of two.
        Matrix::with_scratch([STRIP.min(own.len()), k], |packed| {
            for start in own.clone().step_by(STRIP) {
                let strip = panel.block(start..own.end.min(start + STRIP), 0..k);
                let packed = packed.block(0..strip.rows(), 0..k);
                packed.copy_from(strip);
                substitute(known.conjugated(), packed.transposed());
                strip.copy_from(packed);
            }
        });
    });
    divide(team, k * m * m, m, |part, parts| {
        // Each part has the same area of the triangle.
        let edge = |part: usize| m - (m as f64 * (1.0 - part as f64 / parts as f64).sqrt()) as usize;
        subtract_square(rest, panel, edge(part)..edge(part + 1));
    });
    factorise(rest, team);
}

fn factorise_leaf<T: Number>(l: Matrix<T>) {
    for j in 0..l.rows() {
        let left = |i: usize| (0..j).fold(l.get(i, j), |sum, k| sum - l.get(i, k) * l.get(j, k).conj());
        let pivot = left(j).re();
        let root = <T as From<T::Real>>::from(if pivot > T::Real::zero() { Float::sqrt(pivot) } else { Float::nan() });
        l.set(j, j, root);
        let divide = root.divider();
        (j + 1..l.rows()).for_each(|i| l.set(i, j, divide(left(i))));
    }
}

/// Subtracts `panel` times its adjoint from some columns of the lower triangle of `l`.
fn subtract_square<T: Number>(l: Matrix<T>, panel: Matrix<T>, columns: Range<usize>) {
    let rows = |rows: Range<usize>| panel.block(rows, 0..panel.columns());
    let (start, end) = (columns.start, columns.end);
    let is_small = columns.len() <= 4 * LEAF;
    let below = if is_small { start } else { end }..l.rows();
    l.block(below.clone(), columns.clone())
        .subtract_product(rows(below), rows(columns.clone()).transposed().conjugated());
    if is_small {
        // The product has also gone into the zeros above the diagonal.
        return columns.for_each(|j| (start..j).for_each(|i| l.set(i, j, T::zero())));
    }
    let (first, second) = halves(columns.len());
    let (triangle, panel) = (l.block(columns.clone(), columns.clone()), rows(columns));
    subtract_square(triangle, panel, first);
    subtract_square(triangle, panel, second);
}
