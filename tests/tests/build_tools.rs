//! A project with modules and a C main, built by the real tools with nothing changed but the compiler and its flags.

use std::process::Command;

use fxla_tests::{Sandbox, checkout, finish, staged};

fn project() -> Sandbox {
    let sandbox = Sandbox::default();
    finish(sandbox.command("cp").arg("-r").arg(checkout("fixtures/project/.")).arg(".")).success();
    sandbox
}

fn tool(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command("sh");
    let path = format!("{}:{}", checkout("build/tools/bin").display(), std::env::var("PATH").unwrap());
    command.args(["-ec", line]).env("PATH", path).env("STAGE", staged(""));
    command.env("FC", staged("bin/fxla-flang")).env("FFLAGS", "--fxla-auto");
    command.env("OMP_TARGET_OFFLOAD", "mandatory").env("FXLA_PROFILE", "1");
    command
}

/// `line` builds the program and runs it.
#[track_caller]
fn assert_runs_on_xla(sandbox: &Sandbox, line: &str) -> String {
    let outcome = finish(&mut tool(sandbox, line)).success();
    assert!(outcome.stdout.contains("1499.4375\n"), "{}", outcome.stdout);
    let row = outcome.stderr.lines().find(|row| row.contains("solver.F90:10")).expect(&outcome.stderr);
    assert_eq!(row.split_whitespace().take(4).collect::<Vec<_>>(), ["1", "0", "1", "0"], "{row}");
    outcome.stdout
}

#[test]
fn cmake_builds_a_static_library_with_make() {
    let output = assert_runs_on_xla(&project(), "cmake -B b; cmake --build b; b/burgers");
    assert!(output.contains("identification is LLVMFlang"), "{output}");
}

#[test]
fn cmake_builds_a_shared_library_with_ninja() {
    assert_runs_on_xla(
        &project(),
        "cmake -G Ninja -B b -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_TYPE=RelWithDebInfo; ninja -C b; b/burgers",
    );
}

#[test]
fn meson_builds_both_kinds_of_library() {
    for kind in ["shared", "static"] {
        let output =
            assert_runs_on_xla(&project(), &format!("meson setup b -Ddefault_library={kind}; ninja -C b; b/burgers"));
        assert!(output.contains("llvm-flang"), "{output}");
    }
}

#[test]
fn fpm_builds_and_runs() {
    assert_runs_on_xla(&project(), r#"fpm run --compiler "$FC" --c-compiler gcc --flag --fxla-auto"#);
}

#[test]
fn a_c_compiler_links_with_the_flags_from_any_source() {
    let sandbox = project();
    sandbox.write("flags", "-c --fxla-auto\r\n'src/physics.f90' src/solver.F90\r\n");
    finish(&mut tool(&sandbox, r#""$FC" -Werror @flags"#)).success();
    for flags in [r#""$FC" --showme:link"#, r#"PKG_CONFIG_PATH="$STAGE/lib/pkgconfig" pkg-config --libs fxla"#] {
        assert_runs_on_xla(&sandbox, &format!("cc app/main.c physics.o solver.o $({flags}); ./a.out"));
    }
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(burgers C)\nfind_package(fxla REQUIRED)\n\
         add_executable(burgers app/main.c physics.o solver.o)\ntarget_link_libraries(burgers fxla::runtime)\n",
    );
    assert_runs_on_xla(&sandbox, r#"cmake -B b -DCMAKE_PREFIX_PATH="$STAGE"; cmake --build b; b/burgers"#);
}
