//! `fxla translate`. Its modules run on XLA directly, with nothing of fxla's runtime.

use std::fs;

use fxla_ir::Type;
use fxla_pjrt::{Client, CompileOptions, Plugin};
use fxla_tests::{FLANG, Outcome, Sandbox, checkout, finish, staged};

const AXPY: &str = "subroutine axpy(n, a, x, y)
  integer :: n
  real(8) :: a, x(n), y(n)
  !$omp target teams workdistribute
  y = a*x + y
  !$omp end target teams workdistribute
end subroutine
";

const PRODUCT: &str = "subroutine multiply(x, y, z)
  real(8) :: x(0:, :), y(:, :), z(:, :)
  !$omp target teams workdistribute
  z = matmul(x, y)
  !$omp end target teams workdistribute
end subroutine
";

const STENCIL: &str = "subroutine smooth(n, m, u, v)
  integer :: n, m
  real(8) :: u(n, m), v(n, m)
  !$omp target teams workdistribute
  v(2:n-1,2:m-1) = 0.25d0*(u(1:n-2,2:m-1) + u(3:n,2:m-1) + u(2:n-1,1:m-2) + u(2:n-1,3:m))
  !$omp end target teams workdistribute
end subroutine
";

fn translate(sandbox: &Sandbox, arguments: &str) -> Outcome {
    finish(sandbox.fxla().arg("translate").args(arguments.split(' ')))
}

/// Runs a module whose parameters are among `variables`, and returns the `count` elements of its one result.
fn evaluate(module: &str, variables: &[(&str, &[i64], &[f64])], count: usize) -> Vec<f64> {
    assert!(!module.contains("custom_call"), "{module}");
    let client = Client::new(&Plugin::load(&staged("lib/fxla/xla_cpu_pjrt.so")).unwrap(), &[]).unwrap();
    let parameters = module.split_once("@main").unwrap().1.split_once("->").unwrap().0;
    let upload = |name: &str| {
        let (_, dimensions, values) = variables.iter().find(|variable| variable.0 == name).expect(name);
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
        client.upload(0, Type::F64, dimensions, &bytes).unwrap()
    };
    let arguments: Vec<_> = parameters.split('"').skip(1).step_by(2).map(upload).collect();
    let results = client.run(&client.compile(module, &CompileOptions::default()).unwrap(), 0, &arguments).unwrap();
    let mut bytes = vec![0; 8 * count];
    results[0].download(&mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|value| f64::from_ne_bytes(*value)).collect()
}

/// Writes a source as `NAME.f90`, and flang's HLFIR for it as `NAME.mlir`.
fn both_forms(name: &str, source: &str) -> (Sandbox, [String; 2]) {
    let sandbox = Sandbox::default();
    let files = ["f90", "mlir"].map(|kind| format!("{name}.{kind}"));
    sandbox.write(&files[0], source);
    let flags = ["-fc1", "-emit-hlfir", "-fopenmp", "-fopenmp-version=60", &files[0], "-o", &files[1]];
    finish(sandbox.command(FLANG).args(flags)).success();
    (sandbox, files)
}

#[test]
fn axpy_translates_from_fortran_and_from_hlfir() {
    let (sandbox, files) = both_forms("axpy", AXPY);
    for (file, size) in files.iter().flat_map(|file| [(file, "--set n=3"), (file, "--shape X=3")]) {
        let module = translate(&sandbox, &format!("{file} {size}")).success().stdout;
        let result =
            evaluate(&module, &[("a", &[], &[2.]), ("x", &[3], &[1., 2., 3.]), ("y", &[3], &[10., 20., 30.])], 3);
        assert_eq!(result, [12., 24., 36.], "{file} {size}");
    }
}

#[test]
fn a_product_takes_fortrans_bytes_with_reversed_dimensions() {
    let (sandbox, files) = both_forms("product", PRODUCT);
    for file in files {
        translate(&sandbox, &file).failure(&format!("{file}:"));
        translate(&sandbox, &format!("{file} --shape x=2x3 --shape y=3x1 --shape z=2x1 -o out")).success();
        let module = fs::read_to_string(sandbox.path("out")).unwrap();
        let x = [1., 2., 3., 4., 5., 6.];
        let result =
            evaluate(&module, &[("x", &[3, 2], &x), ("y", &[1, 3], &[1., 10., 100.]), ("z", &[1, 2], &[0.; 2])], 2);
        assert_eq!(result, [531., 642.], "{file}");
    }
}

#[test]
fn mlir_is_known_by_its_extension_in_any_case() {
    // flang misprints the product's assumed-shape arrays, so `fxla` gives it a mended copy. axpy's file goes as it is.
    for (source, sizes) in [(AXPY, "--set n=3"), (PRODUCT, "--shape x=2x3 --shape y=3x1 --shape z=2x1")] {
        let (sandbox, [_, mlir]) = both_forms("region", source);
        let expected = translate(&sandbox, &format!("{mlir} {sizes}")).success().stdout;
        for file in ["copy.MLIR", "copy.Mlir", "copy.fir", "copy.FIR"] {
            fs::copy(sandbox.path(&mlir), sandbox.path(file)).unwrap();
            assert_eq!(translate(&sandbox, &format!("{file} {sizes}")).success().stdout, expected, "{file}");
        }
    }
}

#[test]
fn a_stencil_is_in_the_short_form_with_no_reshape_or_unused_constant() {
    let sandbox = Sandbox::default();
    sandbox.write("smooth.f90", STENCIL);
    let module = translate(&sandbox, "smooth.f90 --set n=5 --set m=4").success().stdout;
    assert!(!module.contains("\"stablehlo."), "an operation is in the generic form:\n{module}");
    assert!(!module.contains("reshape"), "{module}");

    let words: Vec<_> = module.split([' ', ',', '(', ')', '\n']).collect();
    let constants: Vec<_> = module.lines().filter_map(|line| line.split_once(" = stablehlo.constant ")).collect();
    assert!(!constants.is_empty(), "the weight 0.25 is missing:\n{module}");
    for (name, _) in constants {
        let mentions = words.iter().filter(|word| **word == name.trim()).count();
        assert!(mentions > 1, "{name} is unused:\n{module}");
    }

    // At an interior position p of u = p^2, the neighbours p ± 1 and p ± 5 have the mean p^2 + 13.
    let u: Vec<_> = (0..20).map(|position| f64::from(position * position)).collect();
    let mut expected = [-1.; 20];
    for position in [6, 7, 8, 11, 12, 13] {
        expected[position] = u[position] + 13.;
    }
    assert_eq!(evaluate(&module, &[("u", &[4, 5], &u), ("v", &[4, 5], &[-1.; 20])], 20), expected);
}

#[test]
fn a_line_chooses_among_regions() {
    let sandbox = Sandbox::default();
    sandbox.write("two.f90", [PRODUCT, AXPY].concat());
    translate(&sandbox, "two.f90 --set n=3").failure("--line: they start at lines 3, 10");
    assert!(translate(&sandbox, "two.f90 --set n=3 --line 10").success().stdout.contains("module @line11_axpy"));
}

#[test]
fn each_mistake_gets_one_line_and_writes_nothing() {
    let (sandbox, _) = both_forms("axpy", AXPY);
    sandbox.write("product.f90", PRODUCT);
    sandbox.write("sum.f90", PRODUCT.replace("matmul(x, y)", "x + y"));
    sandbox.write("dot.f90", PRODUCT.replace("matmul(x, y)", "dot_product(x(:, 1), y(:, 1))"));
    sandbox.write("mask.f90", PRODUCT.replace("matmul(x, y)", "sum(x, y > 0)"));
    sandbox.write("broken.mlir", "module { func.func @f( }");
    sandbox.write("broken.f90", AXPY.replace("a*x", "= a"));
    sandbox.write("plain.f90", "end\n");
    sandbox.write("native.f90", AXPY.replace("a*x", "real(real(x, 10)**2, 8)"));
    let mistakes = [
        ("none.f90", "none.f90: no such file"),
        ("broken.mlir", "broken.mlir"),
        ("broken.f90", "broken.f90:5:"),
        ("plain.f90", "plain.f90: there is no workdistribute region"),
        ("native.f90 --set n=3", "native.f90:5: this statement cannot be translated"),
        ("axpy.mlir", "--set n="),
        ("product.f90 --shape x=2x3", "--shape y="),
        ("product.f90 --shape x=2x3 --shape y=2x1 --shape z=2x1", "the inner extents of `x` and `y` differ"),
        ("product.f90 --shape x=2x3 --shape y=4x1 --shape z=2x1", "the inner extents of `x` and `y` differ"),
        ("product.f90 --shape x=2x3 --shape y=3x1 --shape z=5x1", "`z` is assigned a value of another shape"),
        ("product.f90 --shape x=2x3 --shape y=3x1 --shape z=1x1", "`z` is assigned a value of another shape"),
        ("sum.f90 --shape x=2x3 --shape y=2x4 --shape z=2x3", "`y` has another shape"),
        ("sum.f90 --shape x=2x3 --shape y=2x3 --shape z=2x2", "`z` is assigned a value of another shape"),
        ("dot.f90 --shape x=2x3 --shape y=3x3 --shape z=2x2", "the inner extents of `x` and `y` differ"),
        ("mask.f90 --shape x=2x3 --shape y=3x3 --shape z=2x2", "`x` has another shape than its mask"),
        ("axpy.f90 --shape x=3x4", "x has rank 1"),
        ("axpy.f90 --shape x=3 --shape y=4", "--shape y"),
        ("axpy.f90 --shape x=3 --shape w=3", "--shape w"),
        ("axpy.f90 --shape x=3 --set m=3", "--set m"),
        ("axpy.f90 --shape x=-3", "expected the form x=1024x512"),
        ("axpy.f90 --set n", "expected the form n=1024"),
        ("axpy.f90 --set n=3 --set N=4", "gives n twice"),
        ("axpy.f90 --set n=3 --line 1", "lines 4"),
    ];
    for (arguments, cause) in mistakes {
        let outcome = translate(&sandbox, &format!("{arguments} -o out")).failure(cause);
        assert_eq!(outcome.stderr.lines().count(), 1, "{arguments}: {}", outcome.stderr);
        assert!(!sandbox.path("out").exists(), "{arguments}");
    }
    translate(&sandbox, "axpy.f90 --set n=3 -o ./axpy.f90").failure("would replace the input");
}

#[test]
fn regions_that_flang_has_bufferised_translate() {
    let sandbox = Sandbox::default();
    for level in ["-O0", "-O2"] {
        let mut flang = sandbox.command(FLANG);
        flang.args(["-fc1", "-emit-fir", "-fopenmp", level, "-o", "-"]).arg(checkout("fixtures/lift/fir_form.f90"));
        let fir = finish(&mut flang).success().stdout;
        assert!(fir.contains("unordered") && !fir.contains("hlfir."), "{fir}");
        sandbox
            .write("smooth.mlir", fir.replace("omp.parallel", "omp.teams").replace("omp.masked", "omp.workdistribute"));
        let module = translate(&sandbox, "smooth.mlir --set n=3 --shape b=3x2").success().stdout;
        let a = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        let b = [10.0, 20.0, 30.0, 40.0, 50.0, 60.0];
        assert_eq!(evaluate(&module, &[("a", &[2, 3], &a), ("b", &[2, 3], &b)], 6), [1.0, 32.0, 24.0, 2.0, 68.0, 25.0]);
    }
}

#[test]
fn a_factorisation_translates_without_its_check() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "s.f90",
        "subroutine s(a)\nuse fxla\nreal(8) :: a(2,2)\n!$omp target teams workdistribute\na = cholesky(a)\n\
        !$omp end target teams workdistribute\nend\n",
    );
    let module = translate(&sandbox, "s.f90").success().stdout;
    assert_eq!(evaluate(&module, &[("a", &[2, 2], &[4., 2., 99., 10.])], 4), [2., 1., 0., 3.]);
}
