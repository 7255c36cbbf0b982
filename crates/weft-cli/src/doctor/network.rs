//! Between nodes: interfaces, RDMA cards, the libraries that drive them, and other launchers.

use std::{env, io};

use weft_host::settings::{LinkChoice, Settings};
use weft_link::calling::{Interface, interfaces};
use weft_link::fabric::{self, Library};
use weft_machine::{Fabric, Machine, RdmaCard};

use super::gpus::check_lanes;
use super::on_path;
use super::report::Report;
use crate::topo::Node;
use crate::topo::parts::{medium, port, size};
use crate::words::tally;

const TOPIC: &str = "Network";
const LAUNCHERS: &str = "Launchers";

pub fn check(report: &mut Report, machine: &Machine, node: &Node) {
    let connected = node.interfaces.iter().filter(|interface| interface.up);
    let cards: Vec<_> = connected.filter_map(|it| Some(format!("{} ({})", it.name, medium(it)?))).collect();
    report.ok(TOPIC, if cards.is_empty() { "no connected network card".into() } else { cards.join(", ") });

    let bare = machine.rdma_cards_without_driver();
    for (generation, place) in &bare {
        let module = if place.driver.as_deref() == Some("mlx4_core") { "mlx4_ib" } else { "mlx5_ib" };
        report.advice(
            TOPIC,
            format!("the {generation} at {} has no RDMA driver", place.address.as_deref().unwrap_or("?")),
            format!("install rdma-core, and `modprobe {module}`"),
        );
    }
    if node.rdma_cards.is_empty() && bare.is_empty() {
        report.ok(TOPIC, "no RDMA card");
    }
    let usable: Vec<_> = node.rdma_cards.iter().filter_map(|card| Some((card, card.best_port()?))).collect();
    node.rdma_cards.iter().for_each(|card| check_card(report, card, !usable.is_empty()));
    if !usable.is_empty() {
        let kinds =
            usable.iter().map(|(_, port)| format!("{} {} Gb/s", port.fabric, port.gigabits.unwrap_or(0.0)));
        report.fact("RDMA", tally(kinds).join(", "));
        // RDMA libraries register whole buffers, so any limit below the memory is met sooner or later.
        let is_tight = |&limit: &u64| node.bytes.is_none_or(|memory| limit < memory / 2);
        if let Some(limit) = machine.limits().locked_memory.filter(is_tight) {
            report.problem(
                TOPIC,
                format!("only {} of memory may be locked, and RDMA locks each buffer that it sends", size(limit)),
                "set `memlock unlimited` in /etc/security/limits.conf, `LimitMEMLOCK=infinity` for slurmd and sshd, \
                 or Docker's `--ulimit memlock=-1`",
            );
        }
    }
}

/// Asks the code that a job across nodes runs which link it would take.
pub fn check_link(report: &mut Report, machine: &Machine, node: &Node, settings: &Settings) {
    for library in [Library::Ucx, Library::Ofi] {
        // Whether it is needed shows in the choice below.
        report.ok(
            TOPIC,
            match fabric::probe(library) {
                Ok(abilities) if abilities.gpus => {
                    format!("{}, which takes GPU memory", abilities.description)
                }
                Ok(abilities) => abilities.description,
                Err(error) if error.kind() == io::ErrorKind::NotFound => format!("no {library}"),
                Err(error) => format!("{library} is installed, but does not start here: {error}"),
            },
        );
    }
    let addresses = Interface::all().and_then(|own| interfaces::offer(&own, &settings.interfaces, |_| 0));
    let choice = match addresses.and_then(|addresses| fabric::choose(settings.link, machine, &addresses)) {
        Ok(choice) => choice,
        Err(error) => {
            let text = format!("a job across nodes cannot start: {error}");
            return report.problem(TOPIC, text, "mend that, or unset WEFT_LINK and WEFT_INTERFACES");
        }
    };
    report.fact("link between nodes", choice.link());
    let text = format!("a job across nodes goes over {}", choice.link());
    let Some(card) = choice.idle_card else {
        return report.ok(TOPIC, format!("{text}, because {}", choice.reason));
    };
    let (why, fix) = choice.reason.split_once("; ").unwrap_or((&choice.reason, "see docs/networks.md"));
    let text = format!("{text} and leaves {card} idle, because {why}");
    if settings.link == LinkChoice::Auto && node.rdma_cards.iter().any(|card| card.best_port().is_some()) {
        report.problem(TOPIC, text, fix);
    } else {
        report.advice(TOPIC, text, fix);
    }
}

/// A dead port is no problem where another one works: most cards have a spare.
fn check_card(report: &mut Report, card: &RdmaCard, node_has_port: bool) {
    let about = [
        card.generation.map(Into::into),
        card.firmware.as_ref().map(|version| format!("firmware {version}")),
    ];
    let about: Vec<String> = about.into_iter().flatten().collect();
    let name =
        if about.is_empty() { card.name.clone() } else { format!("{} ({})", card.name, about.join(", ")) };
    for it in &card.ports {
        let text = format!("{name}: {}", port(it));
        match (it.state.as_str(), it.physical_state.as_deref()) {
            _ if it.fabric == Fabric::Software => {
                report.ok(TOPIC, format!("{text}, which is no faster than TCP"))
            }
            ("active", _) => report.ok(TOPIC, text),
            ("init" | "armed", _) => report.problem(
                TOPIC,
                format!("{text}: it has a cable, but no subnet manager has given it an address"),
                "start `opensm` on one node of the fabric, or the switch's own manager",
            ),
            _ if node_has_port => report.ok(TOPIC, text),
            (_, Some("disabled")) => {
                report.advice(TOPIC, text, "enable it with `ip link set ... up` or `ibportstate`")
            }
            _ => report.advice(TOPIC, text, "check its cable and the switch's port"),
        }
    }
    if card.best_port().is_none() {
        return;
    }
    check_lanes(report, TOPIC, &card.name, &card.place);
    match &card.device_file {
        _ if card.accessible => {}
        Some(file) => report.problem(
            TOPIC,
            format!("{} cannot be used, because {} does not open", card.name, file.display()),
            "install rdma-core, whose rules open it to all; in Docker, add `--device /dev/infiniband`",
        ),
        None => report.problem(
            TOPIC,
            format!("{} has no device file for programs", card.name),
            "`modprobe ib_uverbs`",
        ),
    }
}

pub fn check_launchers(report: &mut Report) {
    let found = |name| on_path(name).map(|path| path.display().to_string());
    report.ok(LAUNCHERS, found("ssh").map_or("no ssh".into(), |ssh| format!("ssh is {ssh}")));
    match (found("srun"), env::var("SLURM_JOB_ID")) {
        (Some(srun), Ok(job)) => report.ok(LAUNCHERS, format!("inside Slurm job {job}; srun is {srun}")),
        (Some(srun), Err(_)) => report.ok(LAUNCHERS, format!("srun is {srun}; this is no Slurm job")),
        (None, Ok(job)) => report.advice(
            LAUNCHERS,
            format!(
                "inside Slurm job {job}, but with no srun, so `weft run` cannot reach the job's other nodes"
            ),
            "put srun on PATH or, for a container, start it with `srun --mpi=pmi2`",
        ),
        (None, Err(_)) => report.ok(LAUNCHERS, "no Slurm"),
    }
    let users = "`srun --mpi=pmix` and Open MPI's mpirun";
    report.ok(
        LAUNCHERS,
        match weft_boot::foreign::pmix_version() {
            Ok(version) => format!("{version}, so {users} can start Weft's programs"),
            Err(_) => format!("no PMIx, which only {users} need"),
        },
    );
}
