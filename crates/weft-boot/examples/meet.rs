//! `meet FILE RANK SIZE`: forms a job from a unique id, as NCCL and NVSHMEM do, and prints each rank's host.
//! The last rank draws the id and leaves it in the file.

use std::error::Error;
use std::time::Duration;
use std::{env, fs, thread};

use weft_boot::{Job, UniqueId};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [file, rank, size] = &args[..] else { return Err("usage: meet FILE RANK SIZE".into()) };
    let (rank, size): (u32, u32) = (rank.parse()?, size.parse()?);
    if rank + 1 == size {
        fs::write(file, UniqueId::draw()?.0)?;
    }
    let id = loop {
        match fs::read(file).unwrap_or_default().try_into() {
            Ok(bytes) => break UniqueId(bytes),
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    };
    let hosts = Job::meet(&id, rank, size)?.exchange(weft_machine::host_name().as_bytes())?;
    println!("{}", String::from_utf8(hosts.join(&b' '))?);
    Ok(())
}
