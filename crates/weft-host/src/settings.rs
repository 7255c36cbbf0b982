//! Every `WEFT_` variable that users may set, declared once with its help text.

use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Once;

/// A setting whose value could not be understood.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{variable}={value:?} is not valid: {expected}")]
pub struct SettingError {
    variable: &'static str,
    value: String,
    expected: String,
}

/// Declares an enum whose values are written as words, in any letter case.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(format!("expected one of {}", [$($word),*].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

choice! {
    /// The link that carries a job's messages.
    LinkChoice {
        /// Shared memory within a node, and the fastest network between nodes.
        Auto = "auto",
        /// Shared memory.
        Shm = "shm",
        /// TCP.
        Tcp = "tcp",
        /// UCX.
        Ucx = "ucx",
        /// libfabric.
        Ofi = "ofi" | "libfabric",
    }
}

choice! {
    /// One of MPI's binary interfaces.
    AbiChoice {
        /// Whichever the program's libraries ask for; the compiler wrappers use the standard one.
        Auto = "auto",
        /// The MPI 5 standard ABI.
        Standard = "standard",
        /// MPICH's, which Intel MPI and MVAPICH share.
        Mpich = "mpich",
        /// Open MPI's.
        OpenMpi = "openmpi",
    }
}

choice! {
    /// A setting that is on or off.
    Switch {
        /// Enabled.
        On = "on" | "1" | "true" | "yes",
        /// Disabled.
        Off = "off" | "0" | "false" | "no",
    }
}

choice! {
    /// What a deadlock leads to.
    Deadlock {
        /// A report, and the end of the job.
        Abort = "abort" | "on",
        /// A report alone.
        Report = "report",
        /// Nothing: it is not looked for.
        Off = "off",
    }
}

/// Whether a job is profiled, and where the result goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Profiling {
    /// It is not.
    Off,
    /// To standard error, as tables.
    Text,
    /// To this file.
    Json(String),
}

impl FromStr for Profiling {
    type Err = std::convert::Infallible;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.parse() {
            Ok(Switch::On) => Self::Text,
            Ok(Switch::Off) => Self::Off,
            Err(_) => Self::Json(text.into()),
        })
    }
}

impl fmt::Display for Profiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Off => Switch::Off.fmt(f),
            Self::Text => Switch::On.fmt(f),
            Self::Json(path) => path.fmt(f),
        }
    }
}

/// A whole number from 1 to 100.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Percent(pub u32);

impl FromStr for Percent {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number =
            text.trim_end_matches(['%', ' ']).parse().ok().filter(|number| (1..=100).contains(number));
        number.map(Self).ok_or("expected a whole number from 1 to 100")
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! settings {
    ($(#[doc = $help:literal] $field:ident: $kind:ty = $variable:literal or $default:expr,)*) => {
        /// The value of every setting.
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct Settings { $(#[doc = $help] pub $field: $kind,)* }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Settings {
            /// Each setting's variable and help text.
            pub const HELP: &[(&str, &str)] = &[$(($variable, $help.trim_ascii()),)*];

            /// Each setting's value as text, in the order of [`HELP`](Self::HELP).
            pub fn values(&self) -> Vec<String> {
                vec![$(self.$field.to_string(),)*]
            }

            /// Reads the settings through `lookup`. A missing or blank one keeps its default.
            pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, SettingError> {
                Ok(Self { $($field: parse($variable, lookup($variable))?.unwrap_or($default),)* })
            }
        }
    };
}

settings! {
    /// The interface that `libmpi.so` and the compiler wrappers stand for: `standard`, `mpich` or `openmpi`.
    abi: AbiChoice = "WEFT_ABI" or AbiChoice::Auto,
    /// The C compiler that `mpicc` runs, with any arguments of its own.
    cc: String = "WEFT_CC" or String::new(),
    /// The C++ compiler that `mpicxx` runs, with any arguments of its own.
    cxx: String = "WEFT_CXX" or String::new(),
    /// The Fortran compiler that `mpifort` runs, with any arguments of its own.
    fc: String = "WEFT_FC" or String::new(),
    /// The link between ranks: `auto` (the default), `shm`, `tcp`, `ucx` or `ofi`.
    link: LinkChoice = "WEFT_LINK" or LinkChoice::Auto,
    /// The interfaces or subnets at which other nodes may call, best first, as in `ib*,10.1.0.0/16`. By default, all.
    interfaces: String = "WEFT_INTERFACES" or String::new(),
    /// The seconds after which a node that does not answer counts as lost. The default is 30.
    network_timeout: NonZeroU16 = "WEFT_NETWORK_TIMEOUT" or const { NonZeroU16::new(30).unwrap() },
    /// The command that `weft run` logs in to other hosts with, and any arguments of its own. The default is `ssh`.
    ssh: String = "WEFT_SSH" or String::new(),
    /// Whether a helper thread advances nonblocking operations while the program computes.
    progress: Switch = "WEFT_PROGRESS" or Switch::On,
    /// What a deadlock leads to: `abort` (the default), `report`, which leaves the job for a debugger, or `off`.
    deadlock: Deadlock = "WEFT_DEADLOCK" or Deadlock::Abort,
    /// `on` prints a profile when the job ends, and a file name writes it there as JSON. Give all ranks the same.
    profile: Profiling = "WEFT_PROFILE" or Profiling::Off,
    /// Whether NVSHMEM's PEs map each other's heaps. If not, all that they exchange goes through the host.
    gpu_mapping: Switch = "WEFT_GPU_MAPPING" or Switch::On,
    /// Whether large messages may be copied straight between processes by the kernel.
    cross_memory: Switch = "WEFT_CROSS_MEMORY" or Switch::On,
    /// A folder with a copy of another machine's `sys` and `proc`, which Weft then describes and plans for.
    machine_root: String = "WEFT_MACHINE_ROOT" or String::new(),
    /// The percentage of a GPU's multiprocessors that a nonblocking reduction, or an NCCL or stream operation, may use.
    gpu_share: Percent = "WEFT_GPU_SHARE" or Percent(12),
    /// The MiB of GPU staging that a rank's NCCL and stream communicators divide among them. The default is 64.
    gpu_staging: u16 = "WEFT_GPU_STAGING" or 64,
    /// Whether NCCL and stream collectives within one GPU map buffers that have not been registered.
    zero_copy: Switch = "WEFT_ZERO_COPY" or Switch::On,
    /// Whether NCCL and stream operations may map other ranks' GPU memory. If not, data goes through the host.
    peer_access: Switch = "WEFT_PEER_ACCESS" or Switch::On,
}

impl Settings {
    /// Reads the settings from this process's environment.
    pub fn from_env() -> Result<Self, SettingError> {
        Self::read(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }
}

/// A variable that is no setting, but nearly.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{typed} is not a setting, and has no effect; did you mean {meant}?")]
pub struct Misspelling {
    /// Its name.
    pub typed: String,
    /// The nearest setting's.
    pub meant: &'static str,
}

/// The variables among `names` that were probably meant as settings. Others that start with `WEFT_` are the
/// launcher's, or a user's own such as `WEFT_HOME`.
pub fn misspelt(names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<Misspelling> {
    let letters = |name: &str| name.replace('_', "").to_ascii_uppercase();
    let suggest = |name: &OsStr| {
        let typed =
            name.to_str().filter(|name| name.get(..4).is_some_and(|start| letters(start) == "WEFT"))?;
        let distance = |setting: &str| strsim::osa_distance(&letters(typed), &letters(setting));
        let meant =
            Settings::HELP.iter().map(|&(setting, _)| setting).min_by_key(|setting| distance(setting))?;
        // One slip, or two in a long name.
        let is_near = distance(meant) <= if meant.len() > 12 { 2 } else { 1 };
        (is_near && typed != meant).then(|| Misspelling { typed: typed.into(), meant })
    };
    names.into_iter().filter_map(|name| suggest(name.as_ref())).collect()
}

/// Tells the user of this process's misspelt settings, once.
pub fn warn_of_misspellings() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        for slip in misspelt(std::env::vars_os().map(|(name, _)| name)) {
            // With standard error gone there is nobody to tell.
            let _ = std::io::stderr().write_all(format!("weft: {slip}\n").as_bytes());
        }
    });
}

fn parse<T: FromStr<Err: fmt::Display>>(
    variable: &'static str,
    value: Option<String>,
) -> Result<Option<T>, SettingError> {
    let Some(value) = value.filter(|value| !value.trim().is_empty()) else { return Ok(None) };
    match value.trim().parse() {
        Ok(parsed) => Ok(Some(parsed)),
        Err(expected) => Err(SettingError { variable, expected: format!("{expected}"), value }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_link(value: &str) -> Result<Settings, SettingError> {
        Settings::read(|name| (name == "WEFT_LINK").then(|| value.to_owned()))
    }

    #[test]
    fn case_and_spacing_do_not_matter() {
        for typed in ["tcp", "TCP", " Tcp\r", "\ttcp\n"] {
            assert_eq!(with_link(typed).unwrap().link, LinkChoice::Tcp);
        }
        assert_eq!(with_link(" ").unwrap(), Settings::default());
    }

    #[test]
    fn only_near_misses_get_a_suggestion() {
        let slips = misspelt(["WEFT_LNIK", "weft_link", "WEFT_CROSSMEMROY", "WEFT_PROGRES"]);
        let meant: Vec<_> = slips.iter().map(|slip| slip.meant).collect();
        assert_eq!(meant, ["WEFT_LINK", "WEFT_LINK", "WEFT_CROSS_MEMORY", "WEFT_PROGRESS"]);
        assert_eq!(
            misspelt(["WEFT_RANK", "WEFT_SIZE", "WEFT_JOB", "WEFT_HOME", "WEFT", "LEFT_LINK", "é€"]),
            []
        );
        assert_eq!(misspelt(Settings::HELP.iter().map(|setting| setting.0)), []);
    }

    #[test]
    fn a_bad_value_is_named_with_the_choices() {
        let message = with_link("udp").unwrap_err().to_string();
        assert_eq!(message, r#"WEFT_LINK="udp" is not valid: expected one of auto, shm, tcp, ucx, ofi"#);
    }
}
