//! Links `cep` at a fixed address on Linux. With SQL it has over half a million
//! relocations, and applying them costs every process 19 MB. Its heap, stacks and libraries are still placed at random.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
