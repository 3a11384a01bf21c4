//! Specialisation and each pass against the interpreter, with no XLA.

#[path = "random/generator/mod.rs"]
mod generator;

use std::ops::Range;

use fxla_ir::launch::{Block, Host, Launch, Pattern, Resident, Template};
use fxla_ir::{Kernel, View, interpret, passes};
use generator::Case;
use proptest::prelude::{ProptestConfig, prop_assert, proptest};
use proptest::test_runner::RngSeed;

struct Memory(Vec<u8>);

impl Host for Memory {
    fn read(&mut self, address: i64, _: &str, bytes: &mut [u8]) -> Result<(), String> {
        bytes.copy_from_slice(&self.0[address as usize..][..bytes.len()]);
        Ok(())
    }

    fn allocate(&mut self, bytes: usize) -> Option<i64> {
        let start = self.0.len().next_multiple_of(16);
        self.0.resize(start + bytes, 0);
        Some(start as i64)
    }

    fn is_separate(&self) -> bool {
        false
    }

    fn resident(&self, _: Range<i64>) -> Option<Resident> {
        None
    }
}

fn view(Block { span, unit, .. }: &Block) -> Option<View> {
    Some(View::packed(span.start, unit.bytes(), [(span.end - span.start) / unit.bytes() as i64]))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 30,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_pass_changes_the_answer(seed: u64) {
        let Case { kernel, calls } = Case::new(seed);
        let (before, views) = &calls[0];
        let mut variables: Vec<_> = views.iter().cloned().map(Some).collect();
        let mut expected = before.clone();
        interpret(&kernel, &mut expected, &mut variables, &[]).unwrap();

        let template = Template::new(kernel).unwrap();
        let (mut launch, mut memory) = (Launch::new(&template, variables), Memory(before.clone()));
        loop {
            let stage = launch.next_stage(&mut memory).unwrap();
            let mut kernel = template.specialise(&stage.form, &Pattern::exact(&stage.numbers));
            let run = |kernel: &Kernel| {
                kernel.verify().unwrap_or_else(|invalid| panic!("{invalid}\n{kernel}"));
                let (mut after, mut blocks) = (memory.0.clone(), stage.blocks.iter().map(view).collect::<Vec<_>>());
                interpret(kernel, &mut after, &mut blocks, stage.numbers.values()).unwrap();
                after.truncate(memory.0.len());
                after
            };
            let after = run(&kernel);
            for (name, pass) in passes::TILED {
                pass(&mut kernel);
                prop_assert!(run(&kernel) == after, "{name} changed the answer of\n{kernel}");
            }
            memory.0 = after;
            if stage.is_last {
                break;
            }
        }
        prop_assert!(memory.0[..before.len()] == expected[..before.len()], "specialisation changed the answer");
    }
}
