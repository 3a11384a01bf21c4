//! Kernels run on the threads of the program's own OpenMP runtime.

fn main() {
    let libraries = format!("{}/lib", env!("MLIR_SYS_220_PREFIX"));
    println!("cargo::rustc-link-search=native={libraries}");
    println!("cargo::rustc-link-lib=dylib=omp");
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN:{libraries},-z,nodelete");
}
