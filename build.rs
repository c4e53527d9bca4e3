//! Writes libtorch's folder into our executables, so that they run with no `LD_LIBRARY_PATH`.
//! It also tells the tests which of them can run here.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cuda_build, has_jq)");
    // A test of the manual is ignored without it.
    if std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join("jq").exists()) {
        println!("cargo::rustc-cfg=has_jq");
    }
    if let Ok(lib) = std::env::var("DEP_TCH_LIBTORCH_LIB") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{lib}");
        // A link flag does not reach dependants. Their build scripts get this as DEP_LEAKTOP_LIBTORCH.
        println!("cargo::metadata=libtorch={lib}");
        // The tests that need the stand-in GPU are ignored without it.
        if std::path::Path::new(&lib).join("libtorch_cuda.so").exists() {
            println!("cargo::rustc-cfg=cuda_build");
        }
    }
}
