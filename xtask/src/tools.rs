//! What every subcommand needs: the workspace's folders, and a way to run programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use pico_args::Arguments;

/// The workspace's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Cargo's output folder, wherever the user has put it: this program runs from `TARGET/PROFILE/`.
pub fn target() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("xtask must be started by cargo")?.to_owned())
}

/// A cargo subcommand, run in the workspace's root.
pub fn cargo(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).arg(subcommand).env("CARGO_TARGET_DIR", target()?);
    Ok(command)
}

/// Runs a command, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Refuses the arguments that a subcommand has not taken.
pub fn no_more(args: Arguments) -> Result<()> {
    match args.finish().first() {
        Some(extra) => bail!("unexpected argument {extra:?}; see `cargo xtask --help`"),
        None => Ok(()),
    }
}

/// The names in a list with commas, or all that are known if there is no list.
pub fn select(list: Option<String>, known: &[&'static str]) -> Result<Vec<&'static str>> {
    let Some(list) = list else { return Ok(known.into()) };
    let words =
        list.split(',').map(str::trim).filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"));
    let find = |word| {
        let found = known.iter().copied().find(|name| name.eq_ignore_ascii_case(word));
        found.with_context(|| format!("{word:?} is not one of {}", known.join(", ")))
    };
    words.map(find).collect()
}

/// A folder in cargo's output with these packages from PyPI, installed on first use.
pub fn wheels(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = target()?.join(name);
    if !folder.exists() {
        let pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--target"];
        run(Command::new("python3").args(pip).arg(&folder).args(packages))?;
    }
    Ok(folder)
}

/// Makes a Python environment, and returns its interpreter.
pub fn venv(folder: &Path) -> Result<PathBuf> {
    capture(Command::new("python3").args(["-m", "venv"]).arg(folder)).map(|_| folder.join("bin/python"))
}

/// Makes an environment from conda-forge.
pub fn conda(prefix: &Path, arguments: &[&str]) -> Result<()> {
    let create = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
    run(Command::new("micromamba").args(create).arg(prefix).args(arguments).stdout(Stdio::null()))
}

/// Runs a command and returns what it printed. If it fails, the error holds the end of that.
pub fn capture(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        output.status.success(),
        "{command:?} ended with {}\n{}\n{}",
        output.status,
        tail(&out),
        tail(&errors)
    );
    Ok(out.into_owned())
}

/// The last few lines.
pub fn tail(text: &str) -> &str {
    text.rmatch_indices('\n').nth(15).map_or(text, |(at, _)| &text[at + 1..]).trim_end()
}

/// A path as one word of a shell's command.
pub fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| format!("{} needs a name in UTF-8", path.display()))?;
    Ok(shlex::try_quote(text)?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        let pick = |list: &str| select(Some(list.into()), &["ompi", "mpich"]);
        assert_eq!(pick("MPICH, ompi,").unwrap(), ["mpich", "ompi"]);
        assert!(pick("none").unwrap().is_empty());
        assert_eq!(pick("lam").unwrap_err().to_string(), r#""lam" is not one of ompi, mpich"#);
    }
}
