//! What can go wrong in a call.

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The text follows the names of the call and the PE.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("PE {pe} is not one of the {size} PEs")]
    BadPe { pe: i64, size: i32 },
    #[error("the root, {0}, is not a member of the team")]
    BadRoot(i64),
    #[error("the {bytes} bytes at {address:#x} are not in the symmetric heap")]
    BadAddress { address: u64, bytes: u64 },
    #[error("{0} is not a team that this PE is in")]
    BadTeam(i64),
    #[error("{0} is not a valid comparison or signal operation")]
    BadCode(i64),
    #[error("{0}")]
    Invalid(String),
    #[error("the PEs differ in {what}: this one gives {own}, and PE {pe} gives {theirs}")]
    Asymmetric { what: &'static str, own: u64, pe: usize, theirs: u64 },
    #[error("{0}")]
    Exhausted(String),
    #[error("Weft does not have this call")]
    Unsupported,
    #[error("NVSHMEM has not been initialised")]
    NotStarted,
    #[error(transparent)]
    Gpu(#[from] weft_gpu::Error),
    #[error(transparent)]
    Engine(#[from] weft_engine::Error),
    #[error(transparent)]
    Boot(#[from] weft_boot::BootError),
    #[error(transparent)]
    Open(#[from] weft_process::OpenError),
    #[error(transparent)]
    Setting(#[from] weft_host::settings::SettingError),
    #[error(transparent)]
    System(#[from] std::io::Error),
}

impl Error {
    /// The value of `enum nvshmemx_status`.
    pub fn status(&self) -> i32 {
        match self {
            Self::Exhausted(_) => 2,
            Self::Unsupported => 3,
            Self::Asymmetric { .. } => 4,
            Self::Gpu(_) | Self::Engine(_) | Self::Boot(_) | Self::Open(_) | Self::System(_) => 7,
            _ => 1,
        }
    }

    pub fn describe(&self, call: &str, pe: Option<i32>) -> String {
        pe.map_or_else(|| format!("{call}: {self}"), |pe| format!("{call} on PE {pe}: {self}"))
    }
}
