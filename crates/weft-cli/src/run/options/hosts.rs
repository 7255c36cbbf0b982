//! Host lists and host files, in Open MPI's form (`host slots=4`) and Hydra's (`host:4`).

use std::cell::OnceCell;
use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use weft_machine::{host_name, same_host};

use super::values::{count, numbered_lines};

/// The longest name that DNS allows.
const NAME_LIMIT: usize = 253;

/// A node, and how to log in to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
}

/// One item of a list of hosts.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// `None` for this node.
    pub host: Option<Host>,
    pub slots: Option<u32>,
}

/// The names that this node answers to. No name is looked up, so a slow resolver cannot stall a job.
pub struct Identity {
    names: Vec<String>,
    addresses: OnceCell<Vec<IpAddr>>,
}

impl Host {
    pub fn named(name: &str) -> Host {
        Host { name: name.into(), user: None, port: None }
    }

    /// Refuses whatever ssh could take for an option, or a shell in its configuration for a command.
    pub fn check(name: &str) -> Result<()> {
        let (address, zone) = name.split_once('%').unwrap_or((name, "0"));
        let valid = is_plain(name) || (address.parse::<Ipv6Addr>().is_ok() && is_plain(zone));
        ensure!(valid, "{name:?} is not a host name");
        Ok(())
    }
}

fn is_plain(word: &str) -> bool {
    (1..=NAME_LIMIT).contains(&word.len())
        && !word.starts_with(['-', '.'])
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl Entry {
    pub const HERE: Entry = Entry { host: None, slots: None };
}

impl Identity {
    pub fn this() -> Identity {
        let names = [host_name()].into_iter().chain(std::env::var("SLURMD_NODENAME"));
        Identity { names: names.collect(), addresses: OnceCell::new() }
    }

    #[cfg(test)]
    pub fn named(name: &str) -> Identity {
        Identity { names: vec![name.into()], addresses: OnceCell::new() }
    }

    pub fn is(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            let own = || if_addrs::get_if_addrs().into_iter().flatten().map(|found| found.ip()).collect();
            return address.is_loopback() || self.addresses.get_or_init(own).contains(&address);
        }
        same_host("localhost", host) || self.names.iter().any(|name| same_host(name, host))
    }

    fn entry(&self, entry: &str) -> Result<Entry> {
        // People put spaces around the signs.
        let tight = |text: &str, sign: &str| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
        let entry = tight(&tight(entry, "="), ":");
        let mut words = entry.split_whitespace();
        let first = words.next().context("a host's name is missing")?;
        let (mut user, first) =
            first.split_once('@').map_or((None, first), |(user, rest)| (Some(user), rest));
        let (name, mut slots) = match first.rsplit_once(':') {
            Some((name, slots)) if Host::check(first).is_err() && !first.ends_with(']') => {
                (name, Some(slots))
            }
            _ => (first, None),
        };
        let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
        let name = name.trim_end_matches('.');
        Host::check(name)?;
        let (mut most, mut port) = (None, None);
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or_default();
            match key.to_ascii_lowercase().as_str() {
                "slots" | "cpu" | "count" => slots = Some(value),
                "max_slots" | "max-slots" => most = Some(value),
                "user" | "username" => user = Some(value),
                "port" => {
                    port = Some(value.parse().ok().with_context(|| format!("{value:?} is not a port"))?)
                }
                "ifhn" | "iface" | "binding" => {}
                _ => bail!("expected `slots=N` after the host, not {word:?}"),
            }
        }
        ensure!(user.is_none_or(is_plain), "{:?} is not a user's name", user.unwrap_or_default());
        let host = (!self.is(name)).then(|| Host { name: name.into(), user: user.map(Into::into), port });
        Ok(Entry { host, slots: slots.or(most).map(count).transpose()? })
    }
}

/// Reads `a:2,b`. A bare name has one slot.
pub fn list(text: &str, this: &Identity) -> Result<Vec<Entry>> {
    let entries = text.split([',', '\n']).filter(|entry| !entry.trim().is_empty());
    let mut entries = entries.map(|entry| this.entry(entry)).collect::<Result<Vec<_>>>()?;
    ensure!(!entries.is_empty(), "no host is named");
    entries.iter_mut().for_each(|entry| _ = entry.slots.get_or_insert(1));
    Ok(entries)
}

/// Reads a host file. A bare name leaves the slots open, unless the file has a line for each slot, as those of
/// batch systems do.
pub fn file(text: &str, this: &Identity) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (number, line) in numbered_lines(text) {
        let entry = line.split('#').next().unwrap_or_default();
        if !entry.trim().is_empty() {
            entries.push(this.entry(entry).with_context(|| format!("line {number}"))?);
        }
    }
    ensure!(!entries.is_empty(), "no host is named");
    let name = |entry: &Entry| entry.host.as_ref().map(|host| host.name.to_ascii_lowercase());
    if entries.iter().map(name).collect::<HashSet<_>>().len() < entries.len() {
        entries.iter_mut().for_each(|entry| _ = entry.slots.get_or_insert(1));
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn this() -> Identity {
        Identity::named("n1.example.org")
    }

    fn show(entries: Vec<Entry>) -> String {
        let one = |Entry { host, slots }| {
            let Host { name, user, port } = host.unwrap_or(Host::named("."));
            let marked =
                |mark, value: Option<String>| value.map_or(String::new(), |value| format!("{mark}{value}"));
            let (port, slots) = (port.map(|port| port.to_string()), slots.map(|slots| slots.to_string()));
            name + &marked('@', user) + &marked('/', port) + &marked('*', slots)
        };
        entries.into_iter().map(one).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn files_are_read_as_people_type_them() {
        for (text, expected) in [
            ("localhost\nn2", ". n2"),
            ("n1\nn1\nn2", ".*1 .*1 n2*1"),
            ("# mine\r\n\r\n  N1.Example.ORG.\tSlots = 4  max_slots=8 # all\r\n", ".*4"),
            ("n1.example.com:2\rn3 : 3 ifhn=n3-ib\r", "n1.example.com*2 n3*3"),
            ("me@127.0.0.1 max-slots=6\n::1\n[::1]:2", ".*6 .*1 .*2"),
            ("Me@n2\nn3 USER=You port=2222", "n2@Me n3@You/2222"),
            (
                "[2001:db8::7]:2\n2001:db8::8\nfe80::9%eth0 slots=3",
                "2001:db8::7*2 2001:db8::8 fe80::9%eth0*3",
            ),
        ] {
            assert_eq!(show(file(text, &this()).unwrap()), expected, "{text:?}");
        }
        assert_eq!(show(list("localhost:2, n2,", &this()).unwrap()), ".*2 n2*1");
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            ("n1\n-oProxyCommand=x", "line 2: \"-oProxyCommand=x\" is not a host name"),
            ("n2;id", "line 1: \"n2;id\" is not a host name"),
            ("-F@n2", "line 1: \"-F\" is not a user's name"),
            ("n2 port=ssh", "line 1: \"ssh\" is not a port"),
            ("n1 slots=many", "line 1: \"many\" is not a whole number"),
            ("n1 slot=2", "line 1: expected `slots=N`"),
            ("# nothing\n", "no host is named"),
        ] {
            let message = format!("{:#}", file(text, &this()).unwrap_err());
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn noise_never_becomes_an_option_or_a_command() {
        let pieces: Vec<_> =
            "n1|n2|:|=| |\n|\r|slots|user|4|[|]|é|::2|,|99999999999|-|@|%|$(|'|.".split('|').collect();
        let is_safe = |word: &String| {
            !word.starts_with('-') && word.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c))
        };
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for Entry { host, slots } in
                [file(&text, &this()), list(&text, &this())].into_iter().flatten().flatten()
            {
                let safe = host.is_none_or(|host| is_safe(&host.name) && host.user.iter().all(is_safe));
                assert!(safe && slots != Some(0), "{text:?}");
            }
        }
    }
}
