fn main() {
    let libtorch = std::env::var("DEP_LEAKTOP_LIBTORCH").expect("leaktop is a dependency");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{libtorch}");
}
