//! GPU memory.

/// Whether a CUDA driver is present.
pub fn gpu_support() -> bool {
    false
}
