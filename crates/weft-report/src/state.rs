//! What a rank is doing.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::duration;

/// One rank at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Its number.
    pub rank: u32,
    /// Its node.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// One for each thread that is blocked. There is none while the rank computes or polls.
    pub calls: Vec<Call>,
    /// The first few of its pending operations. Those of blocking calls lead.
    pub pending: Vec<Operation>,
    /// How many there are in all.
    pub pending_count: usize,
    /// The first few messages that have arrived, and that no receive matches.
    pub unreceived: Vec<Operation>,
    /// How many there are in all.
    pub unreceived_count: usize,
    /// What could end its wait, other than a message from the job's ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escape: Option<String>,
}

/// A call in which a thread is blocked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The function.
    pub name: String,
    /// Where the program made it, as a file and an address for `addr2line`.
    pub caller: Option<String>,
    /// How long it has been blocked.
    pub seconds: f64,
}

/// What an [`Operation`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Action {
    #[default]
    Receive,
    Send,
    Probe,
    Access,
    Message,
}

/// A transfer that has not completed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// What it does.
    pub action: Action,
    /// The other rank, unless any will do.
    pub peer: Option<u32>,
    /// The program's tag, if it gave one.
    pub tag: Option<i32>,
    /// The collective of which it is a step.
    pub collective: Option<String>,
    /// The message's length, or the room for it.
    pub bytes: Option<usize>,
    /// The communicator's name.
    pub communicator: Option<String>,
}

impl State {
    /// The rank that it most plainly waits for.
    pub fn awaited(&self) -> Option<u32> {
        self.pending.first()?.peer
    }

    /// The state as one line of JSON.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.action {
            Action::Receive => "receive from ",
            Action::Send => "send to ",
            Action::Probe => "probe for a message from ",
            Action::Access => "one-sided access to ",
            Action::Message => "message from ",
        })?;
        match self.peer {
            Some(peer) => write!(f, "rank {peer}")?,
            None => f.write_str("any rank")?,
        }
        match (&self.collective, self.tag) {
            (Some(collective), _) => write!(f, " in {collective}")?,
            (None, Some(tag)) => write!(f, ", tag {tag}")?,
            (None, None) => {}
        }
        self.bytes.iter().try_for_each(|bytes| write!(f, ", {bytes} bytes"))?;
        self.communicator.iter().try_for_each(|name| write!(f, ", on {}", name.escape_debug()))
    }
}

/// Several lines, each of which ends in a newline.
impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let who = format!("rank {} (process {} on {})", self.rank, self.pid, self.host);
        if self.calls.is_empty() {
            writeln!(f, "{who} is running")?;
        }
        for Call { name, caller, seconds } in &self.calls {
            let caller = caller.as_ref().map(|caller| format!(", called from {caller}")).unwrap_or_default();
            writeln!(f, "{who} has been in {name} for {}{caller}", duration(*seconds))?;
        }
        let lists = [
            ("pending", &self.pending, self.pending_count),
            ("unreceived", &self.unreceived, self.unreceived_count),
        ];
        for (label, list, count) in lists {
            list.iter().try_for_each(|operation| writeln!(f, "    {label}: {operation}"))?;
            if count > list.len() {
                writeln!(f, "    {label}: {} more", count - list.len())?;
            }
        }
        self.escape.iter().try_for_each(|escape| writeln!(f, "    it may go on, because {escape}"))
    }
}
