//! What only UCX and libfabric do, on their software transports.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use weft_host::settings::LinkChoice;
use weft_link::fabric::{self, Library, Loan};
use weft_link::{AnyLink, Direction, Link, Notice};

use crate::conformance::pair;
use crate::support::{INSIDE, eventually, isolated, network, pattern};

/// Runs a test on the system's build of a library, and on conda-forge's if `cargo xtask` has installed it.
/// UCX is run with shared memory and with TCP.
pub fn on_each_build(link: LinkChoice, test: impl FnOnce(LinkChoice)) {
    if std::env::var_os(INSIDE).is_some() {
        return test(link);
    }
    let (file, transports) = match link {
        LinkChoice::Ucx => ("libucp.so.0", &["all", "tcp"][..]),
        _ => ("libfabric.so.1", &["all"][..]),
    };
    let conda = std::env::home_dir().unwrap_or_default().join(".cache/weft-peers/ompi/lib");
    for folder in [PathBuf::from(format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)), conda] {
        if !folder.join(file).exists() {
            eprintln!("skipped: {} has no {file}", folder.display());
            continue;
        }
        for transports in transports {
            isolated(&[("LD_LIBRARY_PATH", folder.as_os_str()), ("UCX_TLS", OsStr::new(transports))], || ());
        }
    }
}

fn loan(bytes: &mut [u8]) -> Loan {
    Loan { start: bytes.as_mut_ptr(), len: bytes.len(), gpu: None }
}

/// Polls both ranks until these tickets are done, each on its rank.
fn finish(links: &mut [AnyLink; 2], awaited: &[(usize, u32)]) {
    let mut awaited = awaited.to_vec();
    eventually(|| {
        for (rank, link) in links.iter_mut().enumerate() {
            link.service().unwrap();
            assert_eq!(link.take_lost().map(|(_, cause)| cause.to_string()), None);
            let Some(frame) = link.receive() else { continue };
            let Some(Notice::Done(ticket)) = Notice::read(frame.header, &[]) else { panic!("a stray frame") };
            awaited.remove(awaited.iter().position(|&other| other == (rank, ticket)).unwrap());
            link.release(frame.peer);
        }
        awaited.is_empty().then_some(())
    });
}

fn long_data_finds_the_receive_with_its_ticket(link: LinkChoice) {
    let mut links = pair(network(link));
    let mut data = [pattern(1, 3 << 20).to_vec(), pattern(2, 40_001).to_vec()];
    let mut into = data.each_ref().map(|data| vec![0; data.len()]);
    // SAFETY: the vectors are left alone until their transfers are done.
    unsafe {
        for index in [1, 0] {
            assert!(links[1].fabric(Some(0)).unwrap().expect(0, index as u32, loan(&mut into[index])));
        }
        for index in [0, 1] {
            links[0].fabric(Some(1)).unwrap().lend(
                1,
                10 + index as u32,
                index as u32,
                loan(&mut data[index]),
            );
        }
    }
    finish(&mut links, &[(0, 10), (0, 11), (1, 0), (1, 1)]);
    assert!(into == data);
}

fn pinned_memory_takes_puts_and_gets(link: LinkChoice) {
    let mut links = pair(network(link));
    let (mut window, mut data, mut back) = (vec![0; 1 << 20], pattern(3, 500_000).to_vec(), vec![1; 500_002]);
    // SAFETY: the vectors are left alone until their transfers are done, and the window until it is unpinned.
    unsafe {
        let pinned = links[1].fabric(None).unwrap().pin(window.as_mut_ptr(), window.len()).unwrap();
        let (base, key) = (window.as_ptr() as u64, Arc::<[u8]>::from(&pinned.key[..]));
        for (direction, offset, local) in [(Direction::Write, 7, &mut data), (Direction::Read, 6, &mut back)]
        {
            let fabric = links[0].fabric(Some(1)).unwrap();
            assert!(fabric.access(1, 5, (direction, base + offset, key.clone()), loan(local)));
            finish(&mut links, &[(0, 5)]);
        }
        links[1].fabric(None).unwrap().unpin(pinned);
    }
    assert!(window[7..][..data.len()] == data && back == [&[0], &data[..], &[0]].concat());
}

fn a_rank_may_end_only_once_its_frames_have_arrived(link: LinkChoice) {
    let [mut first, mut second] = pair(network(link));
    eventually(|| first.send(1, [4; 3], b"last").then_some(()));
    assert!((0..100).all(|_| first.service().is_ok() && first.receive().is_none() && !first.may_end()));
    let mut last = None;
    eventually(|| {
        last = last.take().or(crate::support::take(&mut second, None));
        crate::support::take(&mut first, None);
        (first.may_end() & second.may_end()).then_some(())
    });
    assert_eq!(last, Some((0, [4; 3], b"last".to_vec())));
}

fn no_signal_is_handled_and_no_call_is_patched(link: LinkChoice) {
    let state = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap().trim();
        let calls = [libc::mmap as *const (), libc::munmap as *const (), libc::madvise as *const ()];
        // SAFETY: a function's code is readable.
        let code = calls.map(|call| unsafe { call.cast::<[u8; 16]>().read() });
        // The C library keeps those from 32 on for its threads.
        (u64::from_str_radix(caught, 16).unwrap() % (1 << 31), code, std::env::vars_os().count())
    };
    let before = state();
    let _links = pair(network(link));
    assert_eq!(state(), before);
    let library = if link == LinkChoice::Ucx { Library::Ucx } else { Library::Ofi };
    let found = fabric::probe(library).unwrap();
    assert!(found.description.starts_with(&library.to_string()) && found.description.contains("tcp"));
}

macro_rules! on_fabrics {
    ($($test:ident)*) => {$(
        mod $test {
            #[test]
            fn ucx() {
                super::on_each_build(super::LinkChoice::Ucx, super::$test);
            }

            #[test]
            fn ofi() {
                super::on_each_build(super::LinkChoice::Ofi, super::$test);
            }
        }
    )*};
}

on_fabrics! {
    long_data_finds_the_receive_with_its_ticket
    pinned_memory_takes_puts_and_gets
    a_rank_may_end_only_once_its_frames_have_arrived
    no_signal_is_handled_and_no_call_is_patched
}
