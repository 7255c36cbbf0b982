//! Recognises other launchers by their variables.

/// A launcher that started this process as one of several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Foreign {
    /// What users call it.
    pub launcher: &'static str,
    /// The variable that gave it away, with its value.
    pub evidence: String,
}

/// Variables that lead to a launcher's own channel. `weft run` clears them, so beside a ticket they show that
/// another launcher came in between.
const CHANNELS: &[(&str, &str)] = &[("PMI_FD", PMI), ("PMI_PORT", PMI), ("PMIX_RANK", "a PMIx launcher")];

const PMI: &str = "a PMI launcher such as Hydra's mpiexec or srun";
const SLURM_TASKS: &str = "SLURM_STEP_NUM_TASKS";

/// Variables that give the job's size. Slurm's comes last, because the others start their daemons with srun.
const SIZES: &[(&str, &str)] = &[
    ("OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun"),
    ("PMI_SIZE", PMI),
    ("MV2_COMM_WORLD_SIZE", "MVAPICH's mpirun_rsh"),
    ("JSM_NAMESPACE_SIZE", "jsrun"),
    (SLURM_TASKS, "Slurm's srun"),
];

/// Slurm numbers a batch script's and an interactive shell's steps from here. Each is one process.
const SLURM_SPECIAL_STEPS: u32 = 0xffff_fff0;

/// Whether the environment is that of a task of `srun`.
pub fn in_slurm_step(lookup: impl Fn(&str) -> Option<String>) -> bool {
    lookup("SLURM_STEP_ID")
        .and_then(|step| step.trim().parse().ok())
        .is_some_and(|step: u32| step < SLURM_SPECIAL_STEPS)
}

/// Finds the launcher that the environment shows. `ticket` says that `weft run` is among the ancestors.
pub(crate) fn detect(lookup: impl Fn(&str) -> Option<String>, ticket: bool) -> Option<Foreign> {
    let number = |name: &str| lookup(name)?.trim().parse::<u32>().ok();
    let found = |(name, launcher)| Some(Foreign { launcher, evidence: format!("{name}={}", lookup(name)?) });
    let channel = CHANNELS.iter().copied().find_map(found);
    if ticket {
        // The sizes may be those that `weft run` sets for scripts.
        return channel;
    }
    let in_step = in_slurm_step(&lookup);
    match SIZES.iter().copied().find(|(name, _)| number(name).is_some() && (*name != SLURM_TASKS || in_step))
    {
        Some((name, _)) if number(name) <= Some(1) => None,
        Some(size) => found(size),
        None => channel,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(environment: &str, ticket: bool) -> Option<String> {
        let pairs = || environment.split_whitespace().filter_map(|pair| pair.split_once('='));
        let lookup = |name: &str| pairs().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned());
        detect(lookup, ticket).map(|foreign| foreign.evidence)
    }

    #[test]
    fn several_ranks_under_another_launcher_are_noticed() {
        for (environment, expected) in [
            ("PMI_SIZE=4 PMI_FD=5", "PMI_SIZE=4"),
            ("OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0", "OMPI_COMM_WORLD_SIZE=2"),
            ("PMIX_RANK=0", "PMIX_RANK=0"),
            ("PMI_PORT=node:4000", "PMI_PORT=node:4000"),
            ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8", "SLURM_STEP_NUM_TASKS=8"),
        ] {
            assert_eq!(evidence(environment, false).as_deref(), Some(expected));
        }
    }

    #[test]
    fn one_process_may_run_anywhere() {
        for environment in [
            "",
            "PMI_SIZE=1 PMI_FD=5",
            "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2",
            "SLURM_NTASKS=8 SLURM_PROCID=0",
            "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=8",
        ] {
            assert_eq!(evidence(environment, false), None, "{environment}");
        }
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let ours = "OMPI_COMM_WORLD_SIZE=4 PMI_SIZE=4 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8";
        assert_eq!(evidence(ours, true), None);
        assert_eq!(evidence("OMPI_COMM_WORLD_SIZE=1 PMI_SIZE=3 PMI_FD=6", true).as_deref(), Some("PMI_FD=6"));
    }
}
