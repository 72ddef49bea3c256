//! Where Cargo put the module and the sidecar.

use std::env::consts::DLL_SUFFIX;
use std::env::current_exe;
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The module, built with the same profile as the running program.
pub fn module_path() -> PathBuf {
    built("ebbtide-module", &format!("libebbtide{DLL_SUFFIX}"))
}

/// The `ebbtide` binary, built with the same profile as the running program.
pub fn sidecar_path() -> PathBuf {
    built("ebbtide", "ebbtide")
}

fn built(package: &str, file: &str) -> PathBuf {
    let program = current_exe().expect("the path of the running program");
    let profile = program.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
    let profile = profile.expect("a program has a directory");
    let path = profile.join(file);
    let flag = if profile.ends_with("release") { " --release" } else { "" };
    assert!(
        path.is_file(),
        "{} is missing: run `cargo build{flag} -p {package}` first",
        path.display()
    );
    path
}
