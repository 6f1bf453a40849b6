//! Gives the shared library the name that it is installed under, and keeps it loaded.

fn main() {
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libwgnn.0.dylib"),
        // The CPU's threads last as long as the process, so `dlclose` must leave their code in place.
        Ok("linux") => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwgnn.so.0,-z,nodelete"),
        Ok("android") => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwgnn.so,-z,nodelete"),
        _ => {}
    }
}
