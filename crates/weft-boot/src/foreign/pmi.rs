//! The PMI-1 and PMI-2 wire protocols, which Hydra and `srun --mpi=pmi2` speak.
//!
//! A message is a command and `key=value` pairs. PMI-1 separates them by spaces and ends with a newline. PMI-2 ends
//! each with a semicolon, and puts the length in front in six characters. Both open with a PMI-1 line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::fs::FileType;
use rustix::io::FdFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use weft_host::lock::lock;

use super::{Lookup, PATIENCE, Place, Store};
use crate::talk::send_all;
use crate::wire::CARD_LIMIT;

const MESSAGE_LIMIT: usize = 1 << 16;
const LENGTH_FIELD: usize = 6;
/// The bytes in one value. As text, and with its key, that fits the 1,024 characters of Hydra's lines.
const PIECE: usize = 576;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Version {
    One,
    Two,
}

#[derive(Debug, PartialEq)]
struct Message(Vec<(String, String)>);

pub(super) struct Pmi {
    socket: OwnedFd,
    /// Held from a request to its reply. An abort is sent without it.
    replies: Mutex<BufReader<File>>,
    version: Version,
    /// The name of the job's key-value space.
    space: String,
    piece: usize,
}

fn nonsense(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

impl Version {
    /// Keys and values hold no separator.
    fn encode(self, command: &str, pairs: &[(&str, &str)]) -> String {
        let fields = [("cmd", command)].into_iter().chain(pairs.iter().copied());
        let fields: Vec<_> = fields.map(|(key, value)| format!("{key}={value}")).collect();
        match self {
            Version::One => fields.join(" ") + "\n",
            Version::Two => {
                let body = fields.join(";") + ";";
                format!("{:<LENGTH_FIELD$}{body}", body.len())
            }
        }
    }

    fn read(self, from: &mut impl BufRead) -> io::Result<Message> {
        let mut body = Vec::new();
        match self {
            Version::One => {
                from.take(MESSAGE_LIMIT as u64).read_until(b'\n', &mut body)?;
                body.pop_if(|last| *last == b'\n').ok_or(ErrorKind::UnexpectedEof)?;
            }
            Version::Two => {
                let mut length = [0; LENGTH_FIELD];
                from.read_exact(&mut length)?;
                let length = String::from_utf8_lossy(&length).trim().parse().ok();
                body.resize(
                    length.filter(|&n| n <= MESSAGE_LIMIT).ok_or_else(|| nonsense("it is not PMI-2"))?,
                    0,
                );
                from.read_exact(&mut body)?;
            }
        }
        // Only the text of an error can hold a separator, and then loses its end.
        let (body, separator) =
            (String::from_utf8_lossy(&body), if self == Version::One { ' ' } else { ';' });
        let pairs = body.split(separator).filter_map(|field| field.split_once('='));
        Ok(Message(pairs.map(|(key, value)| (key.into(), value.into())).collect()))
    }
}

impl Message {
    fn find(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn get<T: std::str::FromStr>(&self, key: &str) -> io::Result<T> {
        let value = self.find(key).and_then(|value| value.parse().ok());
        value
            .ok_or_else(|| nonsense(format_args!("its {} has no {key}", self.find("cmd").unwrap_or("reply"))))
    }

    fn expect(self, command: &str) -> io::Result<Message> {
        match (self.find("cmd"), self.find("rc").unwrap_or("0")) {
            (Some(found), "0") if found == command => Ok(self),
            (Some(found), code) if found == command => {
                let why = self.find("msg").or(self.find("errmsg")).unwrap_or(code);
                Err(nonsense(format_args!("its {command} is an error: {why}")))
            }
            (found, _) => {
                Err(nonsense(format_args!("it sent {:?} for {command}", found.unwrap_or_default())))
            }
        }
    }
}

/// The socket that `PMI_FD` names, if it is one. Programs that this one runs do not inherit it.
pub(super) fn inherited(number: &str) -> Option<OwnedFd> {
    let number: RawFd = number.trim().parse().ok().filter(|&number| number >= 0)?;
    // SAFETY: it is not negative, and if it is not open the calls fail.
    let socket = unsafe { BorrowedFd::borrow_raw(number) };
    (FileType::from_raw_mode(rustix::fs::fstat(socket).ok()?.st_mode) == FileType::Socket).then_some(())?;
    rustix::io::fcntl_setfd(socket, FdFlags::CLOEXEC).ok()?;
    socket.try_clone_to_owned().ok()
}

impl Pmi {
    /// Joins through a socket from the launcher, which has put the rank and the size in variables.
    pub(super) fn through(socket: OwnedFd, lookup: Lookup) -> io::Result<(Pmi, Place)> {
        let number = |name| {
            let number = lookup(name).and_then(|text| text.trim().parse().ok());
            number.ok_or_else(|| nonsense(format_args!("{name} is not a number")))
        };
        Pmi::new(socket)?.start(number("PMI_RANK")?, number("PMI_SIZE")?, lookup)
    }

    /// Joins at the launcher's `host:port`, as `mpiexec -pmi-port` has it.
    pub(super) fn at(address: &str, lookup: Lookup) -> io::Result<(Pmi, Place)> {
        let pmi = Pmi::new(TcpStream::connect(address)?.into())?;
        pmi.ask("initack", &[("pmiid", &lookup("PMI_ID").unwrap_or_default())], "initack")?;
        let setting = |key| pmi.receive(&mut pmi.replies(), "set")?.get::<i64>(key);
        let (size, rank, _) = (setting("size")?, setting("rank")?, setting("debug")?);
        pmi.start(rank as u32, size as u32, lookup)
    }

    fn new(socket: OwnedFd) -> io::Result<Pmi> {
        rustix::io::ioctl_fionbio(&socket, false)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        let replies = Mutex::new(BufReader::new(socket.try_clone()?.into()));
        Ok(Pmi { socket, replies, version: Version::One, space: String::new(), piece: PIECE })
    }

    fn start(mut self, rank: u32, size: u32, lookup: Lookup) -> io::Result<(Pmi, Place)> {
        // Only Slurm names the job here, and its PMI-1 is the poorer one.
        let job = lookup("PMI_JOBID");
        let (version, subversion) = if job.is_some() { ("2", "0") } else { ("1", "1") };
        self.ask("init", &[("pmi_version", version), ("pmi_subversion", subversion)], "response_to_init")?;
        let about = if let Some(job) = job {
            self.version = Version::Two;
            let pairs = [("pmijobid", job.as_str()), ("pmirank", &rank.to_string()), ("threaded", "FALSE")];
            let about = self.ask("fullinit", &pairs, "fullinit-response")?;
            self.space = self.ask("job-getid", &[], "job-getid-response")?.get("jobid")?;
            about
        } else {
            let longest: usize = self.ask("get_maxes", &[], "maxes")?.get("vallen_max")?;
            // A value is a count, a dot and the piece as text.
            self.piece = (longest.saturating_sub(8) / 4 * 3).clamp(1, PIECE);
            self.space = self.ask("get_my_kvsname", &[], "my_kvsname")?.get("kvsname")?;
            self.ask("get_appnum", &[], "appnum")?
        };
        Ok((self, Place { rank, size, app: about.get("appnum").unwrap_or(0) }))
    }

    fn replies(&self) -> std::sync::MutexGuard<'_, BufReader<File>> {
        lock(&self.replies)
    }

    fn send(&self, command: &str, pairs: &[(&str, &str)]) -> io::Result<()> {
        send_all(&self.socket, self.version.encode(command, pairs).as_bytes())
    }

    fn receive(&self, replies: &mut BufReader<File>, command: &str) -> io::Result<Message> {
        let message = self.version.read(replies).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => nonsense("it has hung up"),
            ErrorKind::WouldBlock => super::impatience(),
            _ => error,
        });
        message?.expect(command)
    }

    fn ask(&self, command: &str, pairs: &[(&str, &str)], reply: &str) -> io::Result<Message> {
        let mut replies = self.replies();
        self.send(command, pairs)?;
        self.receive(&mut replies, reply)
    }

    /// One of a value's pieces, and how many it has.
    fn get_piece(&self, key: &str) -> io::Result<(usize, Vec<u8>)> {
        let reply = match self.version {
            Version::One => self.ask("get", &[("kvsname", &self.space), ("key", key)], "get_result"),
            Version::Two => self.ask(
                "kvs-get",
                &[("jobid", &self.space), ("srcid", "-1"), ("key", key)],
                "kvs-get-response",
            ),
        };
        let value: String = reply?.get("value")?;
        let piece =
            value.split_once('.').and_then(|(count, text)| count.parse().ok().zip(BASE64.decode(text).ok()));
        piece
            .filter(|(count, _)| *count <= CARD_LIMIT)
            .ok_or_else(|| nonsense(format_args!("it has garbled {key}")))
    }
}

impl Store for Pmi {
    fn put(&self, rank: u32, key: &str, bytes: &[u8]) -> io::Result<()> {
        let count = bytes.len().div_ceil(self.piece).max(1);
        for index in 0..count {
            let piece = bytes.chunks(self.piece).nth(index).unwrap_or_default();
            let (key, value) = (format!("{key}-{rank}-{index}"), format!("{count}.{}", BASE64.encode(piece)));
            let pairs = [("kvsname", self.space.as_str()), ("key", &key), ("value", &value)];
            match self.version {
                Version::One => self.ask("put", &pairs, "put_result"),
                Version::Two => self.ask("kvs-put", &pairs[1..], "kvs-put-response"),
            }?;
        }
        Ok(())
    }

    fn fence(&self) -> io::Result<()> {
        match self.version {
            Version::One => self.ask("barrier_in", &[], "barrier_out").map(drop),
            Version::Two => self.ask("kvs-fence", &[], "kvs-fence-response").map(drop),
        }
    }

    fn get(&self, rank: u32, key: &str) -> io::Result<Vec<u8>> {
        let (count, mut bytes) = self.get_piece(&format!("{key}-{rank}-0"))?;
        for index in 1..count {
            bytes.extend(self.get_piece(&format!("{key}-{rank}-{index}"))?.1);
        }
        Ok(bytes)
    }

    fn finish(&self) -> io::Result<()> {
        let reply = if self.version == Version::One { "finalize_ack" } else { "finalize-response" };
        self.ask("finalize", &[], reply).map(drop)
    }

    fn abort(&self, status: u8) -> io::Result<()> {
        match self.version {
            Version::One => self.send("abort", &[("exitcode", &status.to_string())]),
            Version::Two => self.send("abort", &[("isworld", "TRUE"), ("msg", "aborted")]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn messages_have_the_form_that_launchers_read() {
        assert_eq!(Version::One.encode("get", &[("key", "k")]), "cmd=get key=k\n");
        assert_eq!(Version::Two.encode("kvs-get", &[("key", "k")]), "18    cmd=kvs-get;key=k;");
        let read =
            |version: Version, text: &str| version.read(&mut text.as_bytes())?.expect("a")?.get::<u32>("n");
        assert_eq!(read(Version::One, "cmd=a  rc=0 n=7 \nrest").unwrap(), 7);
        assert_eq!(read(Version::Two, "    10cmd=a;n=7;rest").unwrap(), 7);
        assert_eq!(
            read(Version::One, "cmd=a rc=-1 msg=no_key\n").unwrap_err().to_string(),
            "its a is an error: no_key"
        );
    }

    /// A launcher of one rank. `spoil` may change each reply, and after such a one it hangs up.
    fn serve(mut socket: UnixStream, mut spoil: impl FnMut(&mut Vec<u8>) -> bool) -> io::Result<()> {
        let (mut requests, mut version) = (BufReader::new(socket.try_clone()?), Version::One);
        let mut values = HashMap::<String, String>::new();
        loop {
            let request = version.read(&mut requests)?;
            let (command, key) = (request.get::<String>("cmd")?, request.find("key").unwrap_or_default());
            values.extend(request.find("value").map(|value| (key.into(), value.into())));
            let reply = match command.as_str() {
                "init" => "response_to_init".into(),
                "put" | "get" => format!("{command}_result"),
                _ if version == Version::Two => format!("{command}-response"),
                _ => command.replace("get_", "").replace("_in", "_out"),
            };
            let value = values.get(key).map_or("", String::as_str);
            let pairs =
                [("vallen_max", "256"), ("kvsname", "s"), ("jobid", "s"), ("appnum", "3"), ("value", value)];
            let mut reply = version.encode(&reply, &pairs).into_bytes();
            let spoilt = spoil(&mut reply);
            socket.write_all(&reply)?;
            if spoilt {
                return Ok(());
            }
            if request.find("pmi_version") == Some("2") {
                version = Version::Two;
            }
        }
    }

    fn echo(bytes: &[u8], two: bool, spoil: impl FnMut(&mut Vec<u8>) -> bool + Send) -> io::Result<Vec<u8>> {
        let (ours, theirs) = UnixStream::pair()?;
        std::thread::scope(|scope| {
            scope.spawn(|| serve(theirs, spoil));
            let lookup = |name: &str| (two || name != "PMI_JOBID").then(|| "1".to_owned());
            let (pmi, _) = Pmi::through(ours.into(), &lookup)?;
            pmi.put(0, "key", bytes).and_then(|()| pmi.fence()).and_then(|()| pmi.get(0, "key"))
        })
    }

    #[test]
    fn values_of_any_length_come_back() {
        let mut random = fastrand::Rng::with_seed(8);
        for (length, two) in
            [0, 1, PIECE, PIECE + 1, CARD_LIMIT].into_iter().flat_map(|n| [(n, false), (n, true)])
        {
            let bytes: Vec<_> = (0..length).map(|_| random.u8(..)).collect();
            assert_eq!(echo(&bytes, two, |_| false).unwrap(), bytes);
        }
    }

    #[test]
    fn a_launcher_that_talks_nonsense_gives_an_error() {
        let mut random = fastrand::Rng::with_seed(9);
        for round in 0..600 {
            let mut left = round % 6;
            let spoil = |reply: &mut Vec<u8>| {
                left -= 1;
                for _ in 0..if left < 0 { random.usize(1..4) } else { 0 } {
                    let (at, noise) =
                        (random.usize(..reply.len()), *random.choice(b"=; \n9-.\xff\0").unwrap());
                    reply.splice(at..at + random.usize(..2), vec![noise; 1 << random.u32(..18)]);
                }
                left < 0
            };
            assert!(echo(&[7; 2 * PIECE], round % 12 < 6, spoil).is_err());
        }
    }
}
