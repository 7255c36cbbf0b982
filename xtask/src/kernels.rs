//! Compiles the GPU kernels to the PTX that Weft ships, or checks that the shipped PTX is current.

use std::ffi::{CStr, CString, c_char};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use pico_args::Arguments;

use crate::tools::{no_more, root, wheels};

/// A driver compiles only PTX that is no newer than itself, so this sets the oldest driver served.
const NVRTC: &str = "nvidia-cuda-nvrtc-cu11==11.8.89";
const OPTIONS: [&CStr; 3] = [c"--gpu-architecture=compute_60", c"--std=c++17", c"--fmad=false"];
/// Each source, with the folder of its headers. Its PTX lies beside it.
const SOURCES: &[(&str, &str)] = &[
    ("crates/weft-nvshmem/kernels/library.cu", "crates/weft-nvshmem/include"),
    ("crates/weft-gpu/kernels/copy.cu", "crates/weft-gpu/kernels"),
    ("crates/weft-gpu/kernels/reduce.cu", "crates/weft-gpu/kernels"),
];

pub fn main(mut args: Arguments) -> Result<()> {
    let check = args.contains("--check");
    no_more(args)?;
    for (source, headers) in SOURCES {
        // NVRTC numbers calls across compilations, so each source has one to itself.
        let nvrtc = Nvrtc::load()?;
        let source = root().join(source);
        let (ptx, shipped) = (nvrtc.compile(&source, &[root().join(headers)])?, source.with_extension("ptx"));
        if check {
            let current = fs::read_to_string(&shipped)? == ptx;
            ensure!(current, "{} is out of date: run `cargo xtask kernels`", shipped.display());
        } else {
            fs::write(shipped, ptx)?;
        }
    }
    Ok(())
}

/// CUDA 11.8's compiler, for sm_60.
pub struct Nvrtc {
    library: Library,
    _builtins: Library,
}

impl Nvrtc {
    /// Installs it on first use.
    pub fn load() -> Result<Self> {
        let libraries = wheels("nvrtc", &[NVRTC])?.join("nvidia/cuda_nvrtc/lib");
        // SAFETY: loading NVRTC has no effect on this program. It finds its built-ins by name once they are loaded.
        unsafe {
            let _builtins = Library::new(libraries.join("libnvrtc-builtins.so.11.8"))?;
            Ok(Self { library: Library::new(libraries.join("libnvrtc.so.11.2"))?, _builtins })
        }
    }

    /// The PTX of a source, which must compile with no warning.
    pub fn compile(&self, source: &Path, includes: &[PathBuf]) -> Result<String> {
        type Text = *const c_char;
        type Create = unsafe extern "C" fn(*mut usize, Text, Text, i32, usize, usize) -> i32;
        type Compile = unsafe extern "C" fn(usize, i32, *const Text) -> i32;
        type Get = unsafe extern "C" fn(usize, *mut u8) -> i32;

        let name = source.file_name().context("a source has a name")?.display().to_string();
        let (text, label) = (CString::new(fs::read(source).context(name.clone())?)?, CString::new(&*name)?);
        let includes = includes.iter().map(|folder| CString::new(format!("-I{}", folder.display())));
        let includes = includes.collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> =
            OPTIONS.into_iter().chain(includes.iter().map(CString::as_c_str)).map(CStr::as_ptr).collect();
        let (nvrtc, mut program) = (&self.library, 0);
        // SAFETY: the types are those of nvrtc.h, and each text is fetched into as many bytes as NVRTC asks for.
        unsafe {
            let status = nvrtc.get::<Create>("nvrtcCreateProgram")?(
                &mut program,
                text.as_ptr(),
                label.as_ptr(),
                0,
                0,
                0,
            );
            ensure!(status == 0, "nvrtcCreateProgram gave {status}");
            let fetch = |getter: &str| -> Result<String> {
                let mut len = 0usize;
                nvrtc.get::<Get>(format!("{getter}Size"))?(program, (&raw mut len).cast());
                let mut text = vec![0; len];
                nvrtc.get::<Get>(getter)?(program, text.as_mut_ptr());
                Ok(CStr::from_bytes_until_nul(&text)?.to_str()?.to_owned())
            };
            let status =
                nvrtc.get::<Compile>("nvrtcCompileProgram")?(program, options.len() as i32, options.as_ptr());
            let log = fetch("nvrtcGetProgramLog")?;
            ensure!(status == 0 && log.trim().is_empty(), "{name} does not compile cleanly:\n{log}");
            fetch("nvrtcGetPTX")
        }
    }
}
