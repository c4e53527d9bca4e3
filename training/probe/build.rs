//! With the `linked` feature, compiles the shim against the libtorch that torch-sys found.

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rustc-check-cfg=cfg(cuda_build)");
    #[cfg(feature = "linked")]
    linked::build();
}

#[cfg(feature = "linked")]
mod linked {
    use std::env;
    use std::path::{Path, PathBuf};

    pub fn build() {
        let Some(lib) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else {
            println!("cargo::error=torch-sys found no libtorch; set LIBTORCH to the torch that your tch needs");
            return;
        };
        println!("cargo::rerun-if-env-changed=LIBTORCH_INCLUDE");
        println!("cargo::rerun-if-env-changed=LIBTORCH_CXX11_ABI");
        let root = env::var_os("LIBTORCH_INCLUDE").map_or_else(|| lib.join(".."), PathBuf::from);
        cc::Build::new()
            .cpp(true)
            .std("c++20")
            .opt_level(2)
            .debug(false)
            .flag("-isystem")
            .flag(root.join("include"))
            .define("NDEBUG", None)
            .define("_GLIBCXX_USE_CXX11_ABI", env::var("LIBTORCH_CXX11_ABI").as_deref().unwrap_or("1"))
            .file("shim/shim.cpp")
            .compile("leaktop_shim");

        println!("cargo::rustc-env=LEAKTOP_LIBTORCH_LIB={}", lib.display());
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
        if lib.join("libtorch_cuda.so").exists() {
            println!("cargo::rustc-cfg=cuda_build");
        }
        let_cargo_find(&lib);
    }

    /// `cargo run` and `cargo test` put search paths inside the target folder on the library path of dependants.
    fn let_cargo_find(lib: &Path) {
        let link = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("libtorch");
        let _ = std::fs::remove_file(&link);
        if std::os::unix::fs::symlink(lib, &link).is_ok() {
            println!("cargo::rustc-link-search=native={}", link.display());
        }
    }
}
