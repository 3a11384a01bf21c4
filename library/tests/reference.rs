//! Each routine against the interpreter's definition of it, on arrays that lie in memory in any order.

use fxla_ir::{Action, Apply, Kernel, Op, Routine, Scalar, Statement, Store, Type, View, interpret};
use fxla_library::{Dim, Team, Tensor};
use proptest::prelude::RngExt;
use proptest::prelude::{ProptestConfig, Rng, prop_assert, proptest};
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

/// Three parts, one after another.
struct InTurn;

impl Team for InTurn {
    fn size(&self) -> usize {
        3
    }

    fn run(&self, parts: usize, share: &(dyn Fn(usize) + Sync)) {
        (0..parts).rev().for_each(share);
    }
}

/// The rank, and the type and extents of each operand and then of the result.
fn shapes(routine: Routine, random: &mut TestRng) -> (usize, Vec<(Type, Vec<i64>)>) {
    if !routine.is_transform() {
        let most = [8, 80][random.random_range(0..2)];
        let (ty, n, m) = (
            [Type::F64, Type::C64][random.random_range(0..2)],
            random.random_range(1..150),
            random.random_range(1..most),
        );
        let columns = if routine == Routine::Cholesky { vec![n, n] } else { vec![n, m, m] };
        return (2, columns.into_iter().map(|columns| (ty, vec![n, columns])).collect());
    }
    let whole: Vec<i64> =
        [40, 9, 3, 2][..random.random_range(1..5)].iter().map(|most| random.random_range(1..=*most)).collect();
    let (rank, half) = (random.random_range(1..=whole.len().min(3)), [&[whole[0] / 2 + 1], &whole[1..]].concat());
    match routine {
        Routine::RealFft => (rank, vec![(Type::F64, whole), (Type::C64, half)]),
        Routine::InverseRealFft => (rank, vec![(Type::C64, half), (Type::F64, whole)]),
        _ => (rank, vec![(Type::C64, whole); 2]),
    }
}

/// Adds an array of noise, with a heavy diagonal.
fn lay_out(ty: Type, extents: &[i64], memory: &mut Vec<u8>, random: &mut TestRng) -> View {
    let start = memory.len();
    let mut stride = ty.bytes() as i64;
    let (mut view, first) =
        (View::packed(start as i64, ty.bytes(), extents.iter().copied()), random.random_range(0..extents.len()));
    for dim in (0..extents.len()).map(|dim| (dim + first) % extents.len()) {
        let step = [1, 1, 2, -1][random.random_range(0..4)];
        view.address += stride * (extents[dim] - 1) * i64::from(step < 0);
        view.dims[dim].stride = stride * step;
        stride *= extents[dim] * step.abs();
    }
    memory.extend((0..stride / 8).flat_map(|_| (random.next_u32() as f64 / 4e9 - 0.5).to_le_bytes()));
    for address in (0..).map_while(|i| view.address_of(&vec![i; extents.len()])) {
        Scalar::of(ty, 40).write_to(&mut memory[address as usize..]);
    }
    view
}

fn kernel(routine: Routine, rank: usize, shapes: &[(Type, Vec<i64>)]) -> Kernel {
    let mut kernel = Kernel::default();
    let mut array = |(ty, extents): &(Type, Vec<i64>)| {
        let id = kernel.add_variable("x", *ty, extents.len() as u8);
        let over: Vec<_> =
            kernel.array(id).extents.clone().into_iter().map(|extent| kernel.graph.range(extent)).collect();
        let here: Vec<_> = over.iter().map(|range| kernel.graph.index(range.var)).collect();
        (id, kernel.load(id, here.clone()), over, here)
    };
    let mut arrays: Vec<_> = shapes.iter().map(&mut array).collect();
    let (id, _, over, here) = arrays.pop().unwrap();
    let operands = arrays.into_iter().map(|(_, element, over, _)| (over, element)).collect();
    let result = over.iter().map(|range| kernel.graph.range(range.extent)).collect();
    let apply = kernel.graph.insert(Op::Apply(Box::new(Apply { routine, rank: rank as u8, operands, result })));
    let value = kernel.graph.insert(Op::Element(apply, here.clone()));
    kernel.statements.push(Statement { line: 1, action: Action::Store(Store::new(over, id, here, value)) });
    kernel
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_library_agrees_with_the_interpreter(which in 0..7_usize, seed: u64) {
        let routine = Routine::ALL[which];
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat());
        let ((rank, shapes), mut memory) = (shapes(routine, &mut random), Vec::new());
        let views: Vec<View> = shapes.iter().map(|(ty, extents)| lay_out(*ty, extents, &mut memory, &mut random)).collect();
        let kernel = kernel(routine, rank, &shapes);
        let mut expected = memory.clone();
        kernel.verify().unwrap();
        interpret(&kernel, &mut expected, &mut views.iter().cloned().map(Some).collect::<Vec<_>>(), &[]).unwrap();

        let base = memory.as_mut_ptr().expose_provenance();
        let tensor = |(view, (element, _)): (&View, &(Type, _))| {
            let dim = |dim: &fxla_ir::Dim| Dim { extent: dim.extent as usize, stride: dim.stride as isize / element.bytes() as isize };
            Tensor { address: base + view.address as usize, element: *element, dims: view.dims.iter().map(dim).collect() }
        };
        let mut operands: Vec<Tensor> = views.iter().zip(&shapes).map(tensor).collect();
        let result = operands.pop().unwrap();
        // SAFETY: the arrays lie apart in `memory`.
        unsafe { fxla_library::apply(routine, rank, &operands, &result, &InTurn) }.unwrap();
        let reals = |bytes: &[u8]| bytes.chunks(8).map(|real| Scalar::from_bytes(Type::F64, real).as_f64()).collect::<Vec<_>>();
        prop_assert!(reals(&memory).iter().zip(reals(&expected)).all(|(got, wanted)| (got - wanted).abs() < 1e-11), "{routine:?} {shapes:?}");
    }
}
