//! Compares what two programs printed.

/// Asserts that two outputs have the same words. Reals may differ by `tolerance`, relative to the larger or to 1.
#[track_caller]
pub fn assert_same_output(actual: &str, expected: &str, tolerance: f64) {
    let real = |word: &str| word.parse::<f64>().ok().filter(|value| value.is_finite() && word.contains('.'));
    for (position, (got, wanted)) in actual.split_whitespace().zip(expected.split_whitespace()).enumerate() {
        let close = |(a, b): (f64, f64)| tolerance > 0.0 && (a - b).abs() <= tolerance * a.abs().max(b.abs()).max(1.0);
        let same = got == wanted || real(got).zip(real(wanted)).is_some_and(close);
        assert!(same, "word {} is {got}, expected {wanted}", position + 1);
    }
    assert_eq!(actual.split_whitespace().count(), expected.split_whitespace().count(), "number of words");
}
