//! Shell completions and manual pages, made from the same declarations as `--help`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, Args, Command, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::{VERSION, command, run, show};

/// Print a script that completes Weft's commands and options in a shell
#[derive(Args)]
#[command(after_help = "examples:
  source <(weft completions bash)
  weft completions fish > ~/.config/fish/completions/weft.fish")]
pub struct Completions {
    /// The shell to write for
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Write the manual pages and completions of an installation
#[derive(Args)]
#[command(hide = true)]
pub struct Pages {
    /// The installation's `share` folder
    share: PathBuf,
}

pub fn completions(args: Completions) -> Result<u8> {
    show(script(args.shell)?.trim_end())
}

fn script(shell: Shell) -> Result<String> {
    let mut script = Vec::new();
    for mut command in [command(), launcher("mpiexec"), launcher("mpirun")] {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
        // The other shells' scripts each serve one command.
        if !matches!(shell, Shell::Bash | Shell::Fish) {
            break;
        }
    }
    Ok(String::from_utf8(script)?)
}

pub fn pages(Pages { share }: Pages) -> Result<u8> {
    let write = |name: &str, text: &[u8]| {
        let path = share.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&share))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let mut weft = command().disable_help_subcommand(true);
    weft.build();
    // Other libraries' own names for the commands come without `weft`.
    let others = [launcher("mpiexec"), launcher("mpirun")]
        .into_iter()
        .chain(WRAPPERS.iter().map(|wrapper| wrapper.declare(wrapper.names[0])));
    let shown = weft.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    for command in shown.chain(others).chain([weft.clone()]) {
        let (page, mut text) = (Man::new(command).source(VERSION), Vec::new());
        page.render(&mut text)?;
        write(&format!("man/man1/{}", page.get_filename()), &text)?;
    }
    for (shell, name) in [
        (Shell::Bash, "bash-completion/completions/weft"),
        (Shell::Zsh, "zsh/site-functions/_weft"),
        (Shell::Fish, "fish/vendor_completions.d/weft.fish"),
    ] {
        write(name, script(shell)?.as_bytes())?;
    }
    Ok(0)
}

/// The subcommands that have parsers of their own. These declarations only describe them.
pub fn dialects() -> impl Iterator<Item = Command> {
    let run = launcher("run").about("Start a job; also named mpiexec, mpirun, oshrun and nvshmrun");
    [run].into_iter().chain(WRAPPERS.iter().map(|wrapper| wrapper.declare(wrapper.subcommand)))
}

/// The launcher, as its help text describes it: the usage, a description, the options and the rest.
fn launcher(name: &'static str) -> Command {
    let text = run::HELP;
    let first = text.find("\n  -").expect("the help lists options");
    let description = text[..first].split("\n\n").nth(1).unwrap_or_default();
    let entries: Vec<_> = text.match_indices("\n  -").map(|(start, _)| entry(&text[start + 3..])).collect();
    let last = text.rfind("\n  -").unwrap_or(first);
    let rest = text[last..].split_once("\n\n").map_or("", |(_, rest)| rest);
    let program = Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true).required(true);
    Command::new(name)
        .about("Start a job")
        .long_about(description)
        .after_help(rest)
        .override_help(text)
        .disable_help_flag(true)
        .args(entries)
        .arg(program.value_hint(ValueHint::CommandWithArguments).help("The program and its arguments"))
}

/// Reads the option that `text` starts with: `-l, --long VALUE`, two spaces, and its meaning on indented lines.
fn entry(text: &'static str) -> Arg {
    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    let (form, meaning) = first.split_once("  ").unwrap_or((first, ""));
    let meaning = [meaning].into_iter().chain(lines.take_while(|line| line.starts_with("   ")));
    let meaning = meaning.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");

    let option = Arg::new(form).help(meaning).action(ArgAction::SetTrue);
    form.split([' ', ',']).filter(|word| !word.is_empty()).fold(option, |option, word| {
        let name = word.trim_start_matches('-');
        if name.len() < word.len() {
            return match name.parse::<char>() {
                Ok(letter) => option.short(letter),
                // The launcher takes one dash or two.
                Err(_) if option.get_long().is_none() => option.long(name),
                Err(_) => option.visible_alias(name),
            };
        }
        let option = option.action(ArgAction::Append);
        match word {
            "DIR" => option.value_name(word).value_hint(ValueHint::DirPath),
            "FILE" => option.value_name(word).value_hint(ValueHint::FilePath),
            _ if word.contains(char::is_uppercase) => option.value_name(word).value_hint(ValueHint::Other),
            _ => option.value_name("WORD").value_parser(word.split('|').collect::<Vec<_>>()),
        }
    })
}

/// A compiler wrapper.
struct Wrapper {
    subcommand: &'static str,
    language: &'static str,
    names: &'static [&'static str],
    /// The setting that chooses the compiler, and its flag.
    compiler: (&'static str, &'static str),
}

const WRAPPERS: &[Wrapper] = &[
    Wrapper { subcommand: "cc", language: "C", names: &["mpicc", "oshcc"], compiler: ("WEFT_CC", "cc") },
    Wrapper {
        subcommand: "c++",
        language: "C++",
        names: &["mpicxx", "mpic++", "oshc++"],
        compiler: ("WEFT_CXX", "cxx"),
    },
    Wrapper {
        subcommand: "fort",
        language: "Fortran",
        names: &["mpifort", "mpif90", "mpif77"],
        compiler: ("WEFT_FC", "fc"),
    },
];

impl Wrapper {
    fn declare(&self, name: &'static str) -> Command {
        let (language, names, (setting, flag)) = (self.language, self.names.join(", "), self.compiler);
        let option = |name| Arg::new(name).long(name);
        Command::new(name)
            .about(format!("Compile and link a {language} program; also named {names}"))
            .after_help("Options take one dash or two. The names that start with osh add OpenSHMEM.")
            .disable_help_flag(true)
            .args([
                option("abi")
                    .value_name("ABI")
                    .value_parser(["standard", "mpich", "openmpi"])
                    .help("The binary interface to build for. Use the same one to compile and to link"),
                option(flag)
                    .value_name("COMPILER")
                    .require_equals(true)
                    .help(format!("The compiler to run; {setting} names one too")),
                option("show").action(ArgAction::SetTrue).help("Print the command, and run nothing"),
                Arg::new("ARGUMENTS")
                    .num_args(0..)
                    .value_hint(ValueHint::FilePath)
                    .help("Everything else goes to the compiler"),
            ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_gives_its_names_choices_and_meaning() {
        let option = entry("-a, --abi x|y\n                  what it\n                  means\n  --next  no");
        assert_eq!((option.get_short(), option.get_long()), (Some('a'), Some("abi")));
        assert_eq!(option.get_help().unwrap().to_string(), "what it means");
        let choices = option.get_possible_values();
        assert_eq!(choices.iter().map(|choice| choice.get_name()).collect::<Vec<_>>(), ["x", "y"]);
        assert!(!entry("--mps      share GPUs\n\n    other text").get_action().takes_values());
    }
}
