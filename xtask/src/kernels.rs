//! Compiles the GPU kernels to the PTX that Weft ships, or checks that the shipped PTX is current.

use std::ffi::{CStr, CString, c_char};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use pico_args::Arguments;

use crate::tools::{no_more, root, run, target};

/// A driver compiles only PTX that is no newer than itself, so this sets the oldest driver served.
const NVRTC: &str = "nvidia-cuda-nvrtc-cu11==11.8.89";
const OPTIONS: [&CStr; 3] = [c"--gpu-architecture=compute_60", c"--std=c++17", c"--fmad=false"];
const HEADER: &CStr = c"signal.cuh";

pub fn main(mut args: Arguments) -> Result<()> {
    let check = args.contains("--check");
    no_more(args)?;
    let folder = root().join("crates/weft-gpu/kernels");
    let libraries = install()?;
    // SAFETY: loading NVRTC has no effect on this program. It finds its built-ins by name once they are loaded.
    let (_builtins, nvrtc) = unsafe {
        (
            Library::new(libraries.join("libnvrtc-builtins.so.11.8"))?,
            Library::new(libraries.join("libnvrtc.so.11.2"))?,
        )
    };
    for name in ["copy", "reduce"] {
        let ptx = compile(&nvrtc, &folder, &format!("{name}.cu"))?;
        let shipped = folder.join(format!("{name}.ptx"));
        if check {
            let current = fs::read_to_string(&shipped)? == ptx;
            ensure!(current, "{} is out of date: run `cargo xtask kernels`", shipped.display());
        } else {
            fs::write(shipped, ptx)?;
        }
    }
    Ok(())
}

/// The folder of NVRTC's libraries, installed on first use.
fn install() -> Result<PathBuf> {
    let folder = target()?.join("nvrtc");
    if !folder.exists() {
        run(Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", NVRTC, "--target"])
            .arg(&folder))?;
    }
    Ok(folder.join("nvidia/cuda_nvrtc/lib"))
}

fn compile(nvrtc: &Library, folder: &Path, name: &str) -> Result<String> {
    type Text = *const c_char;
    type Create = unsafe extern "C" fn(*mut usize, Text, Text, i32, *const Text, *const Text) -> i32;
    type Compile = unsafe extern "C" fn(usize, i32, *const Text) -> i32;
    type Get = unsafe extern "C" fn(usize, *mut u8) -> i32;

    let read = |name: &str| -> Result<CString> {
        Ok(CString::new(fs::read(folder.join(name)).context(name.to_owned())?)?)
    };
    let (source, header, label) = (read(name)?, read(HEADER.to_str()?)?, CString::new(name)?);
    let mut program = 0;
    // SAFETY: the types are those of nvrtc.h, and each text is fetched into as many bytes as NVRTC asks for.
    unsafe {
        let create = nvrtc.get::<Create>("nvrtcCreateProgram")?;
        let status =
            create(&mut program, source.as_ptr(), label.as_ptr(), 1, &header.as_ptr(), &HEADER.as_ptr());
        ensure!(status == 0, "nvrtcCreateProgram gave {status}");
        let fetch = |getter: &str| -> Result<String> {
            let mut len = 0usize;
            nvrtc.get::<Get>(format!("{getter}Size"))?(program, (&raw mut len).cast());
            let mut text = vec![0; len];
            nvrtc.get::<Get>(getter)?(program, text.as_mut_ptr());
            Ok(CStr::from_bytes_until_nul(&text)?.to_str()?.to_owned())
        };
        let options = OPTIONS.map(CStr::as_ptr);
        let status =
            nvrtc.get::<Compile>("nvrtcCompileProgram")?(program, options.len() as i32, options.as_ptr());
        let log = fetch("nvrtcGetProgramLog")?;
        ensure!(status == 0 && log.trim().is_empty(), "{name} does not compile cleanly:\n{log}");
        fetch("nvrtcGetPTX")
    }
}
