//! Which gfortran built a program that Weft's own wrapper did not.
//!
//! Before version 12, a variable that counts from 0 has the same descriptor as a temporary. So it takes the
//! versions that compilers leave in a file's `.comment` section to tell the two apart.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::LazyLock;

use elf::ElfStream;
use elf::endian::AnyEndian;

const FIRST_MARKING: u32 = 12;

type Object = ElfStream<AnyEndian, File>;

/// Whether every loaded file that passes descriptors is known to come from a gfortran that marks temporaries.
#[cold]
pub fn marks_temporaries() -> bool {
    static MARKS: LazyLock<bool> = LazyLock::new(|| {
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let code = maps.lines().filter(|line| line.contains(" r-xp "));
        let paths: BTreeSet<_> = code.filter_map(|line| Some(&line[line.find('/')?..])).collect();
        let objects = paths.into_iter().filter_map(|path| Object::open_stream(File::open(path).ok()?).ok());
        let versions =
            objects.filter_map(|mut object| passes_descriptors(&mut object)?.then(|| version(&mut object)));
        versions.min().flatten() >= Some(FIRST_MARKING)
    });
    *MARKS
}

fn passes_descriptors(object: &mut Object) -> Option<bool> {
    let (symbols, names) = object.dynamic_symbol_table().ok()??;
    let mut imported = symbols.iter().filter(|symbol| symbol.is_undefined());
    Some(imported.any(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name.contains("_f08ts"))))
}

fn version(object: &mut Object) -> Option<u32> {
    let header = *object.section_header_by_name(".comment").ok()??;
    oldest_gcc(&String::from_utf8_lossy(object.section_data(&header).ok()?.0))
}

/// The lowest major version in notes such as `GCC: (Debian 12.2.0-14) 12.2.0`.
fn oldest_gcc(comment: &str) -> Option<u32> {
    let major = |note: &str| note.split_once(") ")?.1.split('.').next()?.parse().ok();
    comment.split('\0').filter(|note| note.starts_with("GCC: ")).map(major).min()?
}

#[cfg(test)]
mod tests {
    use super::oldest_gcc;

    #[test]
    fn the_oldest_compiler_counts_and_an_unknown_one_is_older_still() {
        let (debian, red_hat) =
            ("GCC: (Debian 12.2.0-14) 12.2.0\0", "GCC: (GNU) 8.5.0 20210514 (Red Hat 8.5.0-4)\0");
        assert_eq!(oldest_gcc(&format!("Linker: LLD 19.1\0{debian}")), Some(12));
        assert_eq!(oldest_gcc(&format!("{debian}{red_hat}")), Some(8));
        assert_eq!([oldest_gcc(""), oldest_gcc(&format!("{debian}GCC: odd"))], [None; 2]);
    }
}
