//! Cholesky's factorisation and triangular solves, halved until nearly all their work is in matrix products.

use std::ops::Range;

use num_traits::{Float, Zero};

use crate::matrix::{Matrix, Number};
use crate::team::{Alone, Team, divide};

/// Triangles up to this size are done element by element.
const LEAF: usize = 16;
/// How many right-hand sides a leaf takes side by side.
const LANES: usize = 8;
/// Up to this many right-hand sides, a product is not worth packing.
const THIN: usize = 32;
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
    // Each thread reads all of `a` for its own columns, so a few columns share out the rows of each product instead.
    divide(team, n * n * m, m / LANES, |part, parts| {
        let [b, x] = [b, x].map(|all| all.block(0..n, share(m, part, parts)));
        x.copy_from(b);
        substitute(a, x, if parts == 1 { team } else { &Alone });
    });
}

fn substitute<T: Number>(a: Matrix<T>, x: Matrix<T>, team: &dyn Team) {
    if a.rows() <= LEAF {
        return pulp::Arch::new().dispatch(Leaf { a, x });
    }
    let (first, second) = halves(a.rows());
    let all = 0..x.columns();
    let (k, m) = (first.len(), second.len());
    let (known, rest) = (x.block(first.clone(), all.clone()), x.block(second.clone(), all.clone()));
    let panel = a.block(second.clone(), first.clone());
    substitute(a.block(first.clone(), first), known, team);
    divide(team, 2 * k * m * all.len().max(LANES), m / LEAF, |part, parts| {
        let own = share(m, part, parts);
        let rest = rest.block(own.clone(), all.clone());
        let panel = panel.block(own, 0..k);
        if all.len() <= THIN {
            subtract_thin_product(rest, panel, known, parts > 1)
        } else {
            rest.subtract_product(panel, known)
        }
    });
    substitute(a.block(second.clone(), second), rest, team);
}

/// A product with few columns is bound by reading `a`, so it runs down a few of `a`'s columns at a time.
fn subtract_thin_product<T: Number>(x: Matrix<T>, a: Matrix<T>, b: Matrix<T>, is_shared: bool) {
    const DEPTH: usize = 8;
    let [x, a] = [x, a].map(|matrix| if a.is_upside_down() { matrix.upside_down() } else { matrix });
    if x.columns() == 1 && !is_shared {
        return x.subtract_product(a, b);
    }
    // The copy shares no cache line with another thread's rows.
    Matrix::with_scratch([x.rows(), x.columns()], |own| {
        own.copy_from(x);
        for start in (0..a.columns()).step_by(DEPTH) {
            let depth = start..a.columns().min(start + DEPTH);
            own.subtract_product(a.block(0..a.rows(), depth.clone()), b.block(depth, 0..b.columns()));
        }
        x.copy_from(own);
    });
}

/// A small solve, compiled for each of the processors' vector widths.
struct Leaf<T> {
    a: Matrix<T>,
    x: Matrix<T>,
}

impl<T: Number> pulp::WithSimd for Leaf<T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        let Self { a, x } = self;
        let mut near = [[T::zero(); LEAF]; LEAF];
        let n = a.rows();
        (0..n).for_each(|i| (0..=i).for_each(|k| near[i][k] = a.get(i, k)));
        let dividers: [_; LEAF] = std::array::from_fn(|i| near[i][i].divider());
        let mut known = [[T::zero(); LANES]; LEAF];
        for start in (0..x.columns()).step_by(LANES) {
            let x = x.block(0..n, start..x.columns().min(start + LANES));
            x.exchange(&mut known, false);
            for i in 0..n {
                let mut row = known[i];
                for (factor, known) in near[i].iter().zip(&known[..i]) {
                    for lane in 0..LANES {
                        row[lane] = row[lane] - *factor * known[lane];
                    }
                }
                for lane in 0..LANES {
                    known[i][lane] = dividers[i](row[lane]);
                }
            }
            x.exchange(&mut known, true);
        }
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
    let known = l.block(first.clone(), first.clone());
    let panel = l.block(second.clone(), first);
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
                substitute(known.conjugated(), packed.transposed(), &Alone);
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
    let triangle = l.block(columns.clone(), columns.clone());
    let panel = rows(columns);
    subtract_square(triangle, panel, first);
    subtract_square(triangle, panel, second);
}
