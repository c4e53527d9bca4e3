//! Writes libtorch's folder into our executables, so that they run with no `LD_LIBRARY_PATH`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(lib) = std::env::var("DEP_TCH_LIBTORCH_LIB") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{lib}");
        // A link flag does not reach dependants. Their build scripts get this as DEP_LEAKTOP_LIBTORCH.
        println!("cargo::metadata=libtorch={lib}");
    }
}
