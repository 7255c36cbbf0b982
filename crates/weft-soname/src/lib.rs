//! Which file names mean an MPI library, and whose. The loader hook and `weft doctor` both ask.

#![no_std]

/// One of MPI's binary interfaces.
#[derive(Debug, PartialEq)]
pub struct Abi {
    /// Its name for `--abi`.
    name: &'static [u8],
    /// Whose it is, for people.
    pub vendor: &'static str,
    /// Where Weft keeps its libraries, from `lib/weft/`.
    pub folder: &'static [u8],
    /// Its C library.
    pub soname: &'static [u8],
    /// Names that are its own even with no version.
    stems: &'static [&'static [u8]],
    /// The major versions in its sonames.
    versions: &'static [&'static [u8]],
}

static STANDARD: Abi = Abi {
    name: b"standard",
    vendor: "the standard ABI",
    folder: b"../",
    soname: b"libmpi_abi.so.1",
    stems: &[b"libmpi_abi"],
    versions: &[b"1", b"0"],
};

/// MPICH's, Intel MPI's and MVAPICH's.
pub static MPICH: Abi = Abi {
    name: b"mpich",
    vendor: "MPICH, Intel MPI or MVAPICH",
    folder: b"mpich/",
    soname: b"libmpi.so.12",
    stems: &[b"libmpich", b"libmpicxx", b"libmpichcxx", b"libmpifort", b"libmpichfort"],
    versions: &[b"12", b"0"],
};

static OPEN_MPI: Abi = Abi {
    name: b"openmpi",
    vendor: "Open MPI",
    folder: b"openmpi/",
    soname: b"libmpi.so.40",
    stems: &[
        b"libmpi_cxx",
        b"libmpi_mpifh",
        b"libmpi_usempi",
        b"libmpi_usempi_ignore_tkr",
        b"libmpi_usempif08",
        b"liboshmem",
    ],
    versions: &[b"40"],
};

static ABIS: [&Abi; 3] = [&STANDARD, &MPICH, &OPEN_MPI];

/// What a request asks for.
#[derive(Debug, PartialEq)]
pub enum Wanted<'a> {
    /// The library of this interface and name.
    Library(&'static Abi, &'a [u8]),
    /// `libmpi.so`, which could be anybody's.
    AnyMpi,
}

/// Recognises `STEM.so`, `STEM.so.MAJOR` and `STEM.so.MAJOR.MINOR...`, and drops the minor versions.
pub fn classify(file: &[u8]) -> Option<Wanted<'_>> {
    let mut parts = file.split(|&byte| byte == b'.');
    let (stem, suffix, major) = (parts.next()?, parts.next()?, parts.next());
    if suffix != b"so" || !parts.all(|minor| minor.iter().all(u8::is_ascii_digit)) {
        return None;
    }
    let shared = stem == b"libmpi";
    if shared && major.is_none() {
        return Some(Wanted::AnyMpi);
    }
    let abi = ABIS.into_iter().find(|abi| {
        let has_stem = if shared { abi.name != STANDARD.name } else { abi.stems.contains(&stem) };
        has_stem && major.is_none_or(|major| abi.versions.contains(&major))
    })?;
    let soname = match major {
        None if matches!(stem, b"libmpich" | b"libmpi_abi") => abi.soname,
        None => file,
        Some(major) => file.get(..stem.len() + ".so.".len() + major.len())?,
    };
    Some(Wanted::Library(abi, soname))
}

/// The interface that `word` names, read as Weft reads every setting.
pub fn named(word: &[u8]) -> Option<&'static Abi> {
    ABIS.into_iter().find(|abi| abi.name.eq_ignore_ascii_case(word.trim_ascii()))
}

/// What a recognised library is for.
pub fn purpose(file: &[u8]) -> &'static [u8] {
    let has = |part: &[u8]| file.windows(part.len()).any(|window| window == part);
    if has(b"fort") || has(b"mpifh") || has(b"usempi") {
        b"MPI's Fortran bindings"
    } else if has(b"cxx") {
        b"MPI's C++ bindings"
    } else if has(b"shmem") {
        b"OpenSHMEM"
    } else {
        b"an MPI library"
    }
}

/// What follows the last slash.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// What precedes [`file_name`].
pub fn folder(path: &[u8]) -> &[u8] {
    path.strip_suffix(file_name(path)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_soname_goes_to_its_interface() {
        for (file, abi, soname) in [
            ("libmpi.so.12", &MPICH, "libmpi.so.12"),
            ("libmpi.so.12.5.0", &MPICH, "libmpi.so.12"),
            ("libmpi.so.0", &MPICH, "libmpi.so.0"),
            ("libmpich.so", &MPICH, "libmpi.so.12"),
            ("libmpichfort.so.12", &MPICH, "libmpichfort.so.12"),
            ("libmpi.so.40.30.4", &OPEN_MPI, "libmpi.so.40"),
            ("libmpi_usempif08.so.40", &OPEN_MPI, "libmpi_usempif08.so.40"),
            ("libmpi_abi.so.0", &STANDARD, "libmpi_abi.so.0"),
            ("libmpi_abi.so", &STANDARD, "libmpi_abi.so.1"),
        ] {
            assert_eq!(classify(file.as_bytes()), Some(Wanted::Library(abi, soname.as_bytes())), "{file}");
        }
        assert_eq!(classify(b"libmpi.so"), Some(Wanted::AnyMpi));
    }

    #[test]
    fn lookalikes_are_left_alone() {
        for file in [
            "",
            "libmpi",
            "libmpi.a",
            "libmpi.so.",
            "libmpi.so.1",
            "libmpi.so.20",
            "libmpi.so.120",
            "libmpi.so.12.debug",
            "libmpiP.so",
            "libmpich.so.40",
            "libmpi_java.so.40",
            "libmpir.so.12",
            "liblibmpi.so.12",
        ] {
            assert_eq!(classify(file.as_bytes()), None, "{file}");
        }
    }

    #[test]
    fn a_name_that_is_recognised_gives_a_bare_soname_of_the_same_interface() {
        let pieces: [&[u8]; 10] =
            [b".so", b".so", b".12", b".40", b".0", b".", b"/", b"\xff", b"ch", b"_abi"];
        let (mut random, mut recognised) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut file = b"libmpi".to_vec();
            (0..random.usize(..6)).for_each(|_| file.extend(pieces[random.usize(..pieces.len())]));
            if let Some(Wanted::Library(abi, soname)) = classify(&file) {
                assert_eq!(
                    (classify(soname), file_name(soname)),
                    (Some(Wanted::Library(abi, soname)), soname)
                );
                recognised += 1;
            }
        }
        assert!(recognised > 100);
    }
}
