//! Host lists and host files, in Open MPI's form (`host slots=4`) and Hydra's (`host:4`).

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};

use super::count;

/// The names that this node answers to. No name is looked up, so a slow resolver cannot stall a job.
pub struct Node {
    name: String,
    addresses: Vec<IpAddr>,
}

impl Node {
    pub fn this() -> Node {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        Node {
            name: weft_machine::host_name(),
            addresses: interfaces.iter().map(|interface| interface.ip()).collect(),
        }
    }

    fn is(&self, host: &str) -> bool {
        if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
            return address.is_loopback() || self.addresses.contains(&address);
        }
        let host = host.trim_end_matches('.');
        let abbreviates = |short: &str, full: &str| {
            full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
        };
        host.eq_ignore_ascii_case(&self.name)
            || abbreviates(host, &self.name)
            || abbreviates(&self.name, host)
            || abbreviates("localhost", host)
    }

    /// Checks one entry, and gives its slots if it states them.
    fn entry(&self, entry: &str) -> Result<Option<u32>> {
        // People put spaces around the signs.
        let tight = |text: &str, sign: &str| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
        let entry = tight(&tight(entry, "="), ":").to_ascii_lowercase();
        let mut words = entry.split_whitespace();
        let first = words.next().context("a host's name is missing")?;
        let first = first.rsplit('@').next().unwrap_or(first);
        let (host, mut slots) = match first.rsplit_once(':') {
            Some((host, slots)) if first.parse::<IpAddr>().is_err() && !first.ends_with(']') => {
                (host, Some(slots))
            }
            _ => (first, None),
        };
        ensure!(
            self.is(host),
            "{host:?} is not this node ({:?}), and Weft does not start ranks on other hosts yet",
            self.name
        );
        let mut most = None;
        for word in words {
            match word.split_once('=') {
                Some(("slots" | "cpu" | "count", value)) => slots = Some(value),
                Some(("max_slots" | "max-slots", value)) => most = Some(value),
                Some(("user" | "username" | "port" | "ifhn" | "iface" | "binding", _)) => {}
                _ => bail!("expected `slots=N` after the host, not {word:?}"),
            }
        }
        slots.or(most).map(count).transpose()
    }
}

/// The slots in `a:2,b`. A bare name counts as one.
pub fn list(text: &str, node: &Node) -> Result<Option<u32>> {
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
    total(&entries.map(|entry| node.entry(entry)).collect::<Result<Vec<_>>>()?).map(Some)
}

/// The slots in a host file. A bare name counts as one, but alone it leaves the count open.
pub fn file(text: &str, node: &Node) -> Result<Option<u32>> {
    let mut entries = Vec::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let entry = line.split('#').next().unwrap_or_default();
        if !entry.trim().is_empty() {
            entries.push(node.entry(entry).with_context(|| format!("line {}", index + 1))?);
        }
    }
    if entries == [None] { Ok(None) } else { total(&entries).map(Some) }
}

fn total(entries: &[Option<u32>]) -> Result<u32> {
    ensure!(!entries.is_empty(), "no host is named");
    Ok(entries.iter().fold(0, |sum, slots| sum.saturating_add(slots.unwrap_or(1))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Node {
        Node { name: "n1.example.org".into(), addresses: vec!["192.0.2.7".parse().unwrap()] }
    }

    #[test]
    fn files_are_read_as_people_type_them() {
        for (text, slots) in [
            ("localhost\n", None),
            ("n1\nn1\nn1", Some(3)),
            ("# mine\r\n\r\n  N1.Example.ORG\tSlots = 4  max_slots=8 # all\r\n", Some(4)),
            ("n1:2\rlocalhost : 3 ifhn=n1\r", Some(5)),
            ("me@127.0.0.1 max-slots=6\n::1\n[::1]:2\n192.0.2.7 slots=1\n[::1]", Some(11)),
        ] {
            assert_eq!(file(text, &node()).unwrap(), slots, "{text:?}");
        }
        assert_eq!(list("localhost:2, n1,", &node()).unwrap(), Some(3));
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            ("n1\nn2 slots=2", "line 2: \"n2\" is not this node"),
            ("n1.example.com", "line 1: \"n1.example.com\" is not this node"),
            ("192.0.2.8", "line 1: \"192.0.2.8\" is not this node"),
            ("n1 slots=many", "line 1: \"many\" is not a whole number"),
            ("n1 slot=2", "line 1: expected `slots=N`"),
            ("# nothing\n", "no host is named"),
        ] {
            let message = format!("{:#}", file(text, &node()).unwrap_err());
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn noise_never_passes_for_another_host() {
        let pieces =
            ["n1", "n2", ":", "=", " ", "\n", "\r", "slots", "4", "[", "]", "é", "::1", ",", "99999999999"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(slots) = file(&text, &node()) {
                assert!(slots != Some(0) && !text.contains("n2"), "{text:?}");
            }
        }
    }
}
