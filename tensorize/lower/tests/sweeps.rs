//! Random stencil kernels as sweeps, against their trips run one by one. The schedule's interpreter finds any race.

use fxla_ir::{FlatKernel, View, interpret};
use fxla_lower::{Pass, Target, Trips, passes};
use fxla_schedule::Sweep;
use itertools::Itertools;

/// Long enough for a plane to be worth a sweep.
const ROW: i64 = 150;
const GRIDS: i64 = 3;
/// The position of the array that takes reductions.
const RESULT: i64 = GRIDS;

/// Writes random statements on grids of `ROW` by `rows` integers, which have no rounding to hide a wrong order.
struct Author {
    dice: fastrand::Rng,
    rows: i64,
}

impl Author {
    fn grid(&mut self) -> i64 {
        self.dice.i64(0..GRIDS)
    }

    /// A load for the point `k0`, `k1` of a statement that starts `margin` rows and two columns in.
    fn load(&mut self, grid: i64, margin: i64) -> String {
        let rows = self.rows;
        let column = self.dice.i64(0..5);
        if self.dice.u8(0..4) == 0 {
            let row = format!("k1 + {}", margin + rows + self.dice.i64(-2..=2));
            return format!("a{grid}[rem({row}, {rows}) * {ROW} + k0 + {column}]");
        }
        format!("a{grid}[k1 * {ROW} + k0 + {}]", self.dice.i64(0..=2 * margin) * ROW + column)
    }

    fn statement(&mut self) -> String {
        let rows = self.rows;
        let stored = self.grid();
        let other = (stored + self.dice.i64(1..GRIDS)) % GRIDS;
        let margin = self.dice.i64(0..3);
        let over = format!("{{k0 < {}, k1 < {}}}", ROW - 4, rows - 2 * margin);
        let own = format!("a{stored}[k1 * {ROW} + k0 + {}]", margin * ROW + 2);
        let any = self.grid();
        let [near, far] = [(); 2].map(|()| [0, 1, rows - 2, rows - 1][self.dice.usize(0..4)] * ROW);
        match self.dice.u8(0..10) {
            0 => format!("for {{k0 < {ROW}}} a{stored}[k0 + {near}] = a{any}[k0 + {far}] + operand(1)"),
            1 => format!("for {{k1 < {rows}}} a{stored}[k1 * {ROW}] = a{any}[k1 * {ROW} + {}] * 3", ROW - 2),
            2 => format!("a{stored}[{at}] = a{any}[{at}] + operand(2)", at = self.dice.i64(0..rows * ROW)),
            3 => {
                let terms = (0..12).map(|_| self.load(any, margin)).join(" * ");
                format!("a{RESULT}[{}] = sum {over} ({terms}) + operand(1)", self.dice.u8(0..2))
            }
            4 => format!(
                "for {over} {own} = {} + operand(1) where rem({}, 3) == 0",
                self.load(other, margin),
                self.load(other, margin)
            ),
            _ => format!(
                "for {over} {own} = {own} * 5 + {} * 3 + {} + operand(2)",
                self.load(other, margin),
                self.load(other, margin)
            ),
        }
    }

    fn kernel(&mut self) -> FlatKernel {
        let arrays = (0..=RESULT).map(|id| format!("a{id} \"x\": i64[extent(a{id}, 0)] variable")).join("\n");
        let statements = (0..self.dice.u8(1..6)).map(|line| format!("line {line}: {}", self.statement())).join("\n");
        let text = format!("flat kernel \"step\" in \"test.f90\"\n{arrays}\n{statements}\n");
        text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"))
    }
}

/// Whether the seed's kernel makes a sweep.
fn check(seed: u64) -> bool {
    let mut dice = fastrand::Rng::with_seed(seed);
    let rows = dice.i64(18..44);
    let mut kernel = Author { dice: dice.fork(), rows }.kernel();
    let length = rows * ROW;
    let starts = (0..=RESULT).map(|id| id * length * 8).collect_vec();
    let memory = (0..(RESULT + 1) * length * 8).map(|_| dice.u8(..)).collect_vec();
    let count = dice.usize(1..4);
    let numbers = (0..count).map(|_| vec![0, dice.i64(0..99), 7]).collect_vec();

    let mut expected = memory.clone();
    for numbers in &numbers {
        let mut views = starts.iter().map(|start| Some(View::packed(*start, 8, [length]))).collect_vec();
        interpret(&kernel, &mut expected, &mut views, numbers).unwrap();
        expected.truncate(memory.len());
    }
    let text = kernel.to_string();
    passes(Target::Tiled { threads: 2 }).into_iter().for_each(|Pass { run, .. }| run(&mut kernel));
    let trips = Trips { most: count + dice.usize(0..2), operands: 3, varying: vec![1] };
    let Some(sweep) = Sweep::new(kernel, trips.clone()) else { return false };
    let schedule = sweep.schedule(2);
    schedule.verify().unwrap_or_else(|invalid| panic!("seed {seed}: {invalid}\n{schedule}"));
    let parts = [1, 2, 3, 16][dice.usize(0..4)];
    let mut after = memory.clone();
    let ran = schedule.interpret(&mut after, &starts, &trips.operands(&numbers), parts);
    ran.unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{text}"));
    assert!(after[..memory.len()] == expected, "seed {seed}: {count} trips in {parts} parts differ\n{text}");
    true
}

#[test]
fn a_sweep_gives_what_its_trips_give_in_turn() {
    let cases = std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap());
    let swept = (0..cases).filter(|seed| check(*seed)).count() as u64;
    assert!(2 * swept > cases, "only {swept} of {cases} kernels made a sweep");
}
