//! Building against an old C library, since a binary needs the symbol versions of the one that it was linked to.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::toolchain::Toolchain;
use crate::tools::{capture, conda, quoted, target};

/// CentOS 7's, and so that of PyPI's `manylinux2014`.
const GLIBC: [u32; 2] = [2, 17];
/// The libraries from outside the tree that a file may need, which every such system has.
const SYSTEM: &[&str] = &["libc", "libm", "libdl", "librt", "libutil", "libpthread", "libgcc_s"];

/// The tag of a wheel that was built this way.
pub fn platform(arch: &str) -> String {
    format!("manylinux_{}_{}_{arch}", GLIBC[0], GLIBC[1])
}

/// The same compilers, with conda-forge's copy of that glibc, which is installed on first use.
pub fn toolchain(plain: Toolchain) -> Result<Toolchain> {
    let arch = plain.arch;
    let folder = target()?.join("portable").join(arch);
    let sysroot = folder.join(format!("{arch}-conda-linux-gnu/sysroot"));
    if !sysroot.exists() {
        let platform = if arch == "x86_64" { "64" } else { arch };
        conda(&folder, &[&format!("sysroot_linux-{platform}={}.{}", GLIBC[0], GLIBC[1])])?;
    }
    let sysroot = quoted(&sysroot)?;
    // A native compiler looks beside itself before it looks in the sysroot, unless it is told. Its libgcc_s refers
    // to the newer glibc, but only stands in for the one that is found at run time.
    let script = format!(
        "#!/bin/sh\nroot={sysroot}\nexec {} --sysroot=\"$root\" -B\"$root/usr/lib64\" -L\"$root/usr/lib64\" \
         -L\"$root/lib64\" -Wl,-z,defs,--allow-shlib-undefined \"$@\"\n",
        plain.cc
    );
    let cc = folder.join("cc");
    fs::write(&cc, script)?;
    fs::set_permissions(&cc, PermissionsExt::from_mode(0o755))?;
    Ok(plain.through(cc.display().to_string()))
}

/// Fails if a program or library in the tree needs a later glibc, or another library of the system's.
pub fn check(tree: &Path) -> Result<()> {
    let files = WalkDir::new(tree).into_iter().collect::<Result<Vec<_>, _>>()?;
    let own: Vec<_> = files.iter().filter_map(|file| file.file_name().to_str()).collect();
    for file in files.iter().filter(|file| file.file_type().is_file()).map(|file| file.path()) {
        if fs::read(file)?.starts_with(b"\x7fELF") {
            let headers = capture(Command::new("objdump").arg("-p").arg(file).env("LC_ALL", "C"))?;
            let excess = excess(&headers, &own);
            ensure!(excess.is_empty(), "{} needs {}", file.display(), excess.join(", "));
        }
    }
    Ok(())
}

/// What `objdump -p` shows that a file needs, beyond old systems' libraries and the tree's `own`.
fn excess<'a>(headers: &'a str, own: &[&str]) -> Vec<&'a str> {
    let needs = headers.lines().filter_map(|line| Some((line.trim_start(), line.split_whitespace().last()?)));
    let is_excess = |&(line, need): &(&str, &str)| match need.strip_prefix("GLIBC_") {
        // Some versions are words, and none of those is old.
        Some(version) => !version.split('.').take(2).map(|part| part.parse().unwrap_or(u32::MAX)).le(GLIBC),
        None => {
            let name = need.rsplit('/').next().unwrap_or(need);
            let is_system =
                name.starts_with("ld-linux") || SYSTEM.contains(&name.split('.').next().unwrap_or(name));
            line.starts_with("NEEDED") && !is_system && !own.contains(&name)
        }
    };
    needs.filter(is_excess).map(|(_, need)| need).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_versions_and_other_libraries_are_found() {
        let headers = "  NEEDED  libc.so.6\n  NEEDED  $ORIGIN/libweft.so\n  NEEDED  libstdc++.so.6\n  SONAME  x.so\n\
                       0x09691a75 0x00 02 GLIBC_2.2.5\n0x06969197 0x00 03 GLIBC_2.17\n0x06969198 0x00 04 GLIBC_2.18\n\
                       0x00fd0e42 0x00 05 GLIBC_ABI_DT_RELR";
        assert_eq!(excess(headers, &["libweft.so"]), ["libstdc++.so.6", "GLIBC_2.18", "GLIBC_ABI_DT_RELR"]);
    }
}
