//! MPICH's own test suite, from Debian's source package, built with Weft's wrappers.

mod plan;
mod tree;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pico_args::Arguments;

use super::Tally;
use crate::library::Library;
use crate::tools::{select, tail};
use plan::Directory;

/// In seconds. Some tests spin in 25 threads, which on two cores takes minutes.
const TIME_LIMIT: u32 = 600;

/// The part of the suite to run.
pub struct Scope {
    directories: Vec<Directory>,
    /// Every test, and not just the first of each quick program.
    pub full: bool,
    /// Patterns of programs, which replace the plan's choice.
    only: Option<String>,
}

impl Scope {
    pub fn parse(args: &mut Arguments) -> Result<Scope> {
        let mut directories = plan::directories()?;
        let names: Vec<_> = directories.iter().map(|directory| directory.name).collect();
        let chosen = select(args.opt_value_from_str("--dirs")?, &names)?;
        directories.retain(|directory| chosen.contains(&directory.name));
        Ok(Scope { directories, full: args.contains("--full"), only: args.opt_value_from_str("--only")? })
    }

    fn includes(&self, directory: &Directory, program: &str) -> bool {
        match &self.only {
            Some(list) => list.split(',').any(|pattern| plan::matches(pattern.trim(), program)),
            None => (self.full || directory.is_quick(program)) && directory.exclusion(program).is_none(),
        }
    }
}

/// A line of one of the suite's `testlist` files.
#[derive(Debug, PartialEq)]
struct Test<'a> {
    program: &'a str,
    ranks: u32,
    arguments: Vec<&'a str>,
    variables: Vec<(&'a str, &'a str)>,
    seconds: u32,
    must_fail: bool,
}

impl Test<'_> {
    /// `None` for a comment. What MPICH marks as an extension or as failing counts like the rest.
    fn parse(line: &str) -> Option<Test<'_>> {
        let mut words = line.split('#').next()?.split_whitespace().peekable();
        let program = words.next()?;
        let ranks = words.next_if(|word| !word.contains('=')).map_or(Some(2), |word| word.parse().ok())?;
        let (arguments, variables) = Default::default();
        let mut test = Test { program, ranks, arguments, variables, seconds: TIME_LIMIT, must_fail: false };
        for option in words.filter_map(|word| word.split_once('=')) {
            match option {
                ("arg", argument) => test.arguments.push(argument),
                ("env", setting) => test.variables.extend(setting.split_once('=')),
                ("timeLimit", seconds) => test.seconds = test.seconds.max(seconds.parse().ok()?),
                ("resultTest", _) => test.must_fail = true,
                _ => {}
            }
        }
        Some(test)
    }

    fn run(&self, weft: &Library, folder: &Path) -> Result<()> {
        let mut job = weft.launcher(self.ranks, self.seconds);
        job.arg(folder.join(self.program)).args(&self.arguments).envs(self.variables.iter().copied());
        let output = job.env("PATH", weft.search_path()).current_dir(folder).output()?;
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let said = || out.lines().map(str::trim).filter(|line| !line.is_empty());
        let passed = match self.must_fail {
            // That is the status of a job that ran out of time.
            true => !output.status.success() && output.status.code() != Some(124),
            false => {
                let is_verdict = |line: &str| line.eq_ignore_ascii_case("no errors");
                output.status.success() && said().next().is_some() && said().all(is_verdict)
            }
        };
        ensure!(passed, "it ended with {}\n{}\n{}", output.status, tail(&out), tail(&errors));
        Ok(())
    }
}

pub fn suite(weft: &Library, scope: &Scope, tally: &mut Tally) -> Result<()> {
    let root = tree::configured(weft)?;
    for directory in &scope.directories {
        let (name, folder) = (directory.name, root.join(directory.name));
        let mut lists = fs::read_to_string(folder.join("testlist"))
            .with_context(|| format!("the suite has no list of tests for {name}"))?;
        // Only some directories have tests with generated datatypes.
        lists.extend(fs::read_to_string(folder.join("testlist.dtp")));
        let mut tests: Vec<_> = lists.lines().filter_map(Test::parse).collect();
        tests.retain(|test| !folder.join(test.program).is_dir());
        tests.sort_by_key(|test| test.program);
        tests.dedup_by(|later, first| later == first || !scope.full && later.program == first.program);
        let (tests, others): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| scope.includes(directory, test.program));
        for test in others.iter().filter(|_| scope.full && scope.only.is_none()) {
            let reason = directory.exclusion(test.program).unwrap_or_default();
            println!("skipped {name}/{}: {reason}", test.program);
        }

        let log = tree::build(&folder, tests.iter().map(|test| test.program))?;
        for test in tests {
            let words = [&[test.program][..], &test.arguments].concat().join(" ");
            tally.check(&format!("MPICH's {name}/{words} on {} ranks", test.ranks), || {
                ensure!(folder.join(test.program).exists(), "it was not built:\n{}", tail(&log));
                test.run(weft, &folder)
            });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_the_suite_means_them() {
        let test = Test::parse("fence\t4 arg=-count=1 env=A=b timeLimit=600 mem=2 # why\r").unwrap();
        assert_eq!((test.program, test.ranks, test.seconds), ("fence", 4, 600));
        assert_eq!((test.arguments, test.variables), (vec!["-count=1"], vec![("A", "b")]));
        assert!(Test::parse("fatal resultTest=TestErrFatal").is_some_and(|it| it.must_fail && it.ranks == 2));
        for line in ["", "# fence 2"] {
            assert_eq!(Test::parse(line), None);
        }
    }
}
