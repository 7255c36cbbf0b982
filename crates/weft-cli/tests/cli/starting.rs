//! What ranks start with: arguments, variables, folder and processors.

use crate::support::Scratch;

#[test]
fn scripts_find_their_rank_in_every_launchers_variables() {
    let scratch = Scratch::new();
    scratch.script(
        "who",
        "echo $WEFT_RANK$OMPI_COMM_WORLD_RANK$OMPI_COMM_WORLD_LOCAL_RANK$PMI_RANK$MPI_LOCALRANKID \
         $WEFT_SIZE$OMPI_COMM_WORLD_SIZE$OMPI_COMM_WORLD_LOCAL_SIZE$PMI_SIZE$PMI_FD",
    );
    for launcher in ["weft run", "mpiexec", "mpirun", "PMI_FD=9 PMI_SIZE=7 mpirun"] {
        assert_eq!(scratch.sorted(&format!("{launcher} -n 2 who")), ["00000 2222", "11111 2222"]);
    }
}

#[test]
fn arguments_and_variables_arrive_exactly() {
    let line = r#"mpiexec -n 1 -x 'A=$(x) "y"' sh -c 'printf "[%s]" "$A" "$@"' sh '' 'a b' -n "$(printf '\377')" \
        > got && printf '[$(x) "y"][][a b][-n][\377]' | cmp - got && echo same"#;
    assert_eq!(Scratch::new().ok(line), "same\n");
}

#[test]
fn each_program_has_its_own_count_variables_and_folder() {
    let scratch = Scratch::new();
    scratch.script("show", "echo $WEFT_RANK $G $A $WEFT_LINK $(cat mark)");
    scratch.ok("mkdir sub && echo top > mark && echo sub > sub/mark");
    let lines = scratch.sorted("mpiexec --link tcp -genv G g -n 1 -env A a show : -n 2 -wdir sub ./show");
    assert_eq!(lines, ["0 g a tcp top", "1 g tcp sub", "2 g tcp sub"]);
    assert_eq!(scratch.ok("A=1 B=2 mpiexec -n 1 -genvlist B sh -c 'echo $A.$B'"), ".2\n");
}

#[test]
fn this_node_goes_by_any_of_its_names() {
    let scratch = Scratch::new();
    scratch.ok(r"printf '# mine\r\nlocalhost slots=2\r\n%s:1\r\n' $(uname -n) > hosts");
    assert_eq!(scratch.ok("mpirun --hostfile hosts echo x"), "x\n".repeat(3));
    assert_eq!(scratch.ok("mpirun -H 127.0.0.1:2 -np 5 echo x"), "x\n".repeat(5));
}

#[test]
fn a_job_that_cannot_start_says_why_once() {
    let scratch = Scratch::new();
    for (line, status, message) in [
        ("mpiexec -n 3 absent", 127, "cannot find the program \"absent\""),
        ("touch plain; mpiexec -n 3 ./plain", 126, "plain is not an executable file"),
        ("mpiexec -n 3 -wdir absent true", 2, "absent is not a folder"),
        ("WEFT_LINK=udp mpiexec -n 3 true", 2, "WEFT_LINK=\"udp\" is not valid"),
        ("ulimit -n 64; mpiexec -n 100 true", 2, "100 ranks need 432 open files"),
        ("echo '#!/absent' > bad; chmod +x bad; mpiexec -n 1 sleep 600 : ./bad", 2, "bad as rank 1"),
    ] {
        assert_eq!(scratch.fails(line, status, message).stderr.lines().count(), 1);
    }
}

#[test]
fn hundreds_of_ranks_outgrow_the_soft_file_limit() {
    assert_eq!(Scratch::new().ok("ulimit -Sn 128; mpiexec -n 300 echo x"), "x\n".repeat(300));
}

#[test]
fn ranks_share_the_cores_unless_crowded() {
    let scratch = Scratch::new();
    let mask = "grep Cpus_allowed_list /proc/self/status";
    let all = scratch.sorted(mask);
    let distinct = |options: &str| scratch.sorted(&format!("mpiexec {options} {mask} | sort -u"));
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(distinct(&format!("-n {cores}")).len(), cores);
    assert_eq!(distinct(&format!("-n {}", cores + 1)), all);
    assert_eq!(distinct("-n 2 --bind-to none"), all);
    assert_eq!(distinct("-n 1"), all);
}

#[test]
fn ranks_get_the_users_signal_state_and_no_stray_descriptor() {
    let scratch = Scratch::new();
    for probe in ["grep -E '^Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd"] {
        let run = |launcher| scratch.ok(&format!("trap '' HUP; {launcher} {probe}"));
        assert_eq!(run("mpiexec -n 1"), run(""));
    }
}

#[test]
fn a_machine_may_have_more_processors_than_can_be_bound() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p big/proc/self && echo 'Cpus_allowed_list: 1020-1027' > big/proc/self/status");
    assert_eq!(scratch.ok("WEFT_MACHINE_ROOT=big mpiexec -n 2 echo x"), "x\nx\n");
}
