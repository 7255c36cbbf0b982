//! Functions of later NCCL versions that Weft does not have. They exist so that programs load.

use crate::error::{Code, boundary};

/// `ncclTeam_t`: a size, a rank and a stride.
#[repr(C)]
pub struct Team([i32; 3]);

fn refuse(name: &str) -> Code {
    boundary(name, || Err(Code::Usage.because("Weft does not have this function")))
}

/// The caller removes the arguments, so they need not be declared.
macro_rules! unbuilt {
    ($($($name:ident)+ => $kind:ty: $result:expr;)*) => {$($(
        pub extern "C" fn $name() -> $kind {
            $result(refuse(stringify!($name)))
        }
    )+)*};
}

unbuilt! {
    ncclGroupSimulateEnd ncclCommRevoke ncclCommWindowRegister ncclCommWindowDeregister
    ncclDevCommCreate ncclDevCommDestroy
    ncclGinBarrierCreateRequirement ncclLsaBarrierCreateRequirement ncclLLA2ACreateRequirement
        => Code: std::convert::identity;
    ncclLLA2ACalcSlots ncclTeamRankToLsa ncclTeamRankToWorld => i32: |_| -1;
    ncclTeamWorld ncclTeamLsa ncclTeamRail => Team: |_| Team([0, -1, 0]);
}
