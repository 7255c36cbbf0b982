use super::*;

pub fn read(line: &str) -> Result<Options> {
    let args: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
    match parse(&args, |_| None)? {
        Request::Run(options) => Ok(*options),
        _ => bail!("not a job"),
    }
}

#[test]
fn every_dialect_means_the_same() {
    for lines in [
        &["-n 4 a -n 2", "-np 4 a -n 2", "--np=4 -- a -n 2", "-n4 a -n 2", "-c ' 4' a -n 2"][..],
        &["a", "--oversubscribe --allow-run-as-root --mca btl self,sm -rmk user --map-by :OVERSUBSCRIBE a"],
        &["-x A=b=c a", "-genv A b=c a", "-genv A=b=c a"],
        &["--link TCP a", "--link=tcp a", "-x WEFT_LINK=tcp a"],
        &["--ssh 'ssh -p 2' a", "-launcher-exec 'ssh -p 2' a", "--mca plm_rsh_args '-p 2' a"],
        &["-H b:2,c a : -H d a", "-H b:2 --host c a : -H d a"],
        &["--map-by node a", "-bynode a", "-rr a"],
        &["-ppn 3 a", "-N 3 a", "--map-by ppr:3:node a"],
        &["-bind-to core:2 a", "--map-by slot:PE=2 --bind-to core:overload-allowed a"],
    ] {
        for line in lines {
            assert_eq!(read(line).unwrap(), read(lines[0]).unwrap(), "{line}");
        }
    }
}

#[test]
fn colons_separate_programs_and_their_options() {
    let options = read("-genv G 1 -n 1 -env A 2 first x:y : -n 3 -wdir /w second -l").unwrap();
    let [first, second] = &options.apps[..] else { panic!("{options:?}") };
    assert_eq!((first.ranks, second.ranks), (Some(1), Some(3)));
    assert_eq!([&first.command, &second.command], [&["first", "x:y"], &["second", "-l"]]);
    assert_eq!(options.environment.set, [("G".into(), "1".into())]);
    assert_eq!(first.environment.set, [("A".into(), "2".into())]);
    assert_eq!(
        (&second.environment, second.directory.as_deref()),
        (&Environment::default(), Some("/w".as_ref()))
    );
}

#[test]
fn an_application_file_is_the_colon_form() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for end in ["\n", "\r\n", "\r"] {
        let text = "\u{feff}# two\n-n 1 first 'a b'\n\n-np 2\tsecond # rest\n".replace('\n', end);
        std::fs::write(&file, text).unwrap();
        let from_file = read(&format!("--app {} -l", file.path().display())).unwrap();
        assert_eq!(from_file, read("-l -n 1 first 'a b' : -n 2 second").unwrap(), "{end:?}");
    }
}

#[test]
fn mistakes_name_the_option() {
    for (line, expected) in [
        ("-n 2", "no program given"),
        ("a :", "no program given"),
        ("-n", "-n: a value is missing"),
        ("-n 0 a", "-n: \"0\" is not a whole number from 1 to 16384"),
        ("-np ./a.out", "-np: \"./a.out\" is not a whole number"),
        ("--link udp a", "--link: \"udp\" is not valid: expected one of auto, shm, tcp, ucx, ofi"),
        ("--timeout nan a", "--timeout: \"nan\" is not a number of seconds"),
        ("--bind-to disk a", "--bind-to: \"disk\" is not one of"),
        ("--launcher frok a", "--launcher: \"frok\" is not one of ssh, slurm and fork"),
        ("--mps=1 a", "--mps takes no value"),
        ("--xterm 0 a", "--xterm: no such option"),
        ("-f /dev/zero a", "-f: cannot read /dev/zero: it is longer than 4 MiB"),
    ] {
        let message = format!("{:#}", read(line).unwrap_err());
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn noise_gives_an_error_or_whole_programs() {
    let words: Vec<_> =
        "-n -n7 -x -env -genv = é= : -- - a 3 -1 --map-by ppr:2 ppr:2:core pe= --bind-to core:9 --cpu-set 0-99999999999 \
         --timeout 1e300 --mca --stdin --grace=-0"
            .split(' ')
            .collect();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let line: Vec<_> = (0..random.usize(..7)).map(|_| words[random.usize(..words.len())]).collect();
        if let Ok(options) = read(&line.join(" ")) {
            assert!(
                options.apps.iter().all(|app| !app.command.is_empty() && app.ranks != Some(0)),
                "{line:?}"
            );
        }
    }
}

#[test]
fn variables_from_a_file_with_crlf_mean_the_same() {
    let lookup = |name: &str| Some(if name == "WEFT_SSH" { "ssh -p 2\r" } else { " 5\r" }.into());
    let Ok(Request::Run(options)) = parse(&["a".into()], lookup) else { panic!() };
    assert_eq!(*options, read("--ssh 'ssh -p 2' --timeout 5 a").unwrap());
}
