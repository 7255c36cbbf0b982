//! Where a process posts its state for `weft status`.
//!
//! A board is a `memfd` with a known name, which others of the same user read through `/proc`. So it works
//! under any launcher, needs no thread, can be read while its process is stopped, and leaves nothing behind.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::State;

const NAME: &str = "weft-status";
/// How often to read a board that is being rewritten.
const ATTEMPTS: usize = 3;

/// What a board says.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say who posts it")]
pub enum Posting {
    Rank(Box<Notice>),
    Launcher(Launch),
}

/// How to reach the other nodes of a job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The job's id.
    pub job: String,
    /// The file names of the words of its commands, among which are its programs'.
    pub words: Vec<String>,
    /// The launcher's process.
    pub pid: u32,
    /// The lines of a host file.
    pub hosts: Vec<String>,
    /// The command that logs in to them.
    pub ssh: String,
}

/// A rank and its job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notice {
    /// The same on all of a job's ranks.
    pub job: String,
    /// The job's number of ranks.
    pub size: u32,
    /// The executable's file name.
    pub program: String,
    /// The rank.
    pub state: State,
}

/// The id by which users know the job with this secret.
pub fn job_id(secret: [u8; 32]) -> String {
    format!("{:08x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(secret) as u32)
}

/// This process's board.
pub struct Board(File);

impl Board {
    /// An empty one.
    pub fn open() -> io::Result<Self> {
        Ok(Self(memfd_create(NAME, MemfdFlags::CLOEXEC)?.into()))
    }

    /// Replaces what it says.
    pub fn post(&self, posting: &Posting) -> io::Result<()> {
        let json = serde_json::to_vec(posting)?;
        self.0.write_all_at(&json, 0)?;
        self.0.set_len(json.len() as u64)
    }
}

/// What a board says, and which process it belongs to.
fn read(path: &Path) -> Option<(u32, Posting)> {
    let (mut file, mut json) = (File::open(path).ok()?, Vec::new());
    file.read_to_end(&mut json).ok()?;
    let mut notice = match serde_json::from_slice(&json).ok()? {
        Posting::Launcher(launch) => return Some((launch.pid, Posting::Launcher(launch))),
        Posting::Rank(notice) => notice,
    };
    let age = file.metadata().and_then(|file| file.modified()).ok()?.elapsed().unwrap_or(Duration::ZERO);
    notice.state.calls.iter_mut().for_each(|call| call.seconds += age.as_secs_f64());
    Some((notice.state.pid, Posting::Rank(notice)))
}

/// What all of this user's boards on this node say.
pub fn read_all() -> io::Result<Vec<Posting>> {
    read_all_of(rustix::process::geteuid().as_raw())
}

/// Root could read anybody's, but must not: a launcher's names a command, which `weft status` runs.
fn read_all_of(user: u32) -> io::Result<Vec<Posting>> {
    let link = format!("/memfd:{NAME} (deleted)");
    let is_board = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|to| to == Path::new(&link))
            && fs::metadata(path).is_ok_and(|file| file.uid() == user)
    };
    let of_process = |process: fs::DirEntry| {
        let pid: u32 = process.file_name().to_str()?.parse().ok()?;
        let descriptors = fs::read_dir(process.path().join("fd")).ok()?.flatten().map(|entry| entry.path());
        let mut boards = descriptors.filter(is_board);
        // A forked child holds its parent's board.
        boards.find_map(|path| (0..ATTEMPTS).find_map(|_| read(&path)).filter(|(poster, _)| *poster == pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(of_process).map(|(_, posting)| posting).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_board_is_read_by_its_own_user_alone() {
        let (board, pid) = (Board::open().unwrap(), std::process::id());
        let (job, words, hosts, ssh) = Default::default();
        board.post(&Posting::Launcher(Launch { job, words, pid, hosts, ssh })).unwrap();
        let is_ours = |posting: &Posting| matches!(posting, Posting::Launcher(launch) if launch.pid == pid);
        assert!(read_all().unwrap().iter().any(is_ours));
        let another = rustix::process::geteuid().as_raw() + 1;
        assert!(!read_all_of(another).unwrap().iter().any(is_ours));
    }
}
