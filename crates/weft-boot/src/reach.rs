//! Whether processes on other nodes may have to call this one.

use weft_host::settings::Settings;

/// Whether the job that this process belongs to has several nodes, if its launcher has said.
pub(crate) fn job_spans_nodes() -> Option<bool> {
    const SIZES: &[[&str; 2]] = &[
        ["WEFT_LOCAL_SIZE", "WEFT_SIZE"],
        ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"],
        ["MPI_LOCALNRANKS", "PMI_SIZE"],
        ["LOCAL_WORLD_SIZE", "WORLD_SIZE"],
    ];
    let number = |name| std::env::var(name).ok()?.trim().parse::<u32>().ok();
    let launchers = SIZES.iter().filter_map(|[local, all]| Some(number(local)? < number(all)?));
    launchers.chain(number(&"SLURM_STEP_NUM_NODES").map(|nodes| nodes > 1)).max()
}

/// Whether the user has asked for the network, by naming interfaces.
pub(crate) fn network_is_named() -> bool {
    Settings::from_env().is_ok_and(|settings| !settings.interfaces.is_empty())
}
