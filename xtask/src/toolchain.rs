//! What compiles and links for a processor, and what runs the result if it is not this machine's.

use std::env::{self, consts};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use pico_args::Arguments;

use crate::tools::{cargo, target};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// The tools for one architecture. Those for another than this machine's have Debian's names.
pub struct Toolchain {
    /// As `uname -m` prints it.
    pub arch: &'static str,
    /// The C compiler, with any arguments of its own.
    pub cc: String,
    /// Whether `cc` links the Rust code too.
    links_rust: bool,
}

fn triple(arch: &str) -> String {
    format!("{arch}-unknown-linux-gnu")
}

impl Toolchain {
    /// That of this machine, for this machine.
    pub fn native() -> Self {
        Self { arch: consts::ARCH, cc: env::var("CC").unwrap_or_else(|_| "cc".to_owned()), links_rust: false }
    }

    /// The one for `--target`, which is an architecture or Rust's name for Linux on it.
    pub fn parse(args: &mut Arguments) -> Result<Self> {
        let Some(name) = args.opt_value_from_str::<_, String>("--target")? else { return Ok(Self::native()) };
        let arch = ARCHITECTURES.into_iter().find(|&arch| name == arch || name == triple(arch));
        Ok(
            match arch
                .with_context(|| format!("the target {name:?} is not {}", ARCHITECTURES.join(" or ")))?
            {
                consts::ARCH => Self::native(),
                arch => Self { arch, cc: format!("{arch}-linux-gnu-gcc"), links_rust: true },
            },
        )
    }

    /// The same, with another compiler for all links.
    pub fn through(self, cc: String) -> Self {
        Self { cc, links_rust: true, ..self }
    }

    fn is_foreign(&self) -> bool {
        self.arch != consts::ARCH
    }

    /// The command for one of GCC's compilers.
    pub fn gnu(&self, compiler: &str) -> String {
        if self.is_foreign() { format!("{}-linux-gnu-{compiler}", self.arch) } else { compiler.to_owned() }
    }

    /// The folder that holds cargo's folder for each profile.
    pub fn output(&self) -> Result<PathBuf> {
        Ok(if self.links_rust { target()?.join(triple(self.arch)) } else { target()? })
    }

    /// A cargo subcommand that builds with these tools, and can run what it builds.
    pub fn cargo(&self, subcommand: &str) -> Result<Command> {
        let (mut command, triple) = (cargo(subcommand)?, triple(self.arch));
        if self.links_rust {
            // As a flag, and not as the target's linker, so that build scripts are left alone.
            let linker = format!("-Clinker={}", self.cc);
            command.args(["--target", &triple]);
            command.env("CARGO_ENCODED_RUSTFLAGS", &linker).env("CARGO_ENCODED_RUSTDOCFLAGS", &linker);
        }
        if self.is_foreign() {
            command.args(["--config", &format!("target.{triple}.runner={:?}", self.emulator())]);
            let compilers = [("WEFT_CC", "gcc"), ("WEFT_CXX", "g++"), ("WEFT_FC", "gfortran")];
            command.envs(compilers.map(|(setting, compiler)| (setting, self.gnu(compiler))));
        }
        Ok(command)
    }

    /// A command for a program that these tools have built.
    pub fn start(&self, program: &Path) -> Command {
        if !self.is_foreign() {
            return Command::new(program);
        }
        let [emulator, flags @ ..] = self.emulator();
        let mut command = Command::new(emulator);
        command.args(flags).arg(program);
        command
    }

    /// PRoot puts QEMU in front of each foreign program that any descendant starts, and needs no privilege.
    fn emulator(&self) -> [String; 3] {
        ["proot".into(), "-q".into(), format!("qemu-{0} -L /usr/{0}-linux-gnu", self.arch)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_an_architecture_or_a_triple() {
        let parse =
            |name: &str| Toolchain::parse(&mut Arguments::from_vec(vec!["--target".into(), name.into()]));
        for arch in ARCHITECTURES {
            assert_eq!([parse(arch).unwrap().arch, parse(&triple(arch)).unwrap().arch], [arch; 2]);
        }
        let error = parse("aarch64-apple-darwin").err().unwrap();
        assert_eq!(error.to_string(), r#"the target "aarch64-apple-darwin" is not x86_64 or aarch64"#);
    }
}
