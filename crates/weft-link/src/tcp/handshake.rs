//! How both ends of a new connection prove the secret of the called rank's job. There is no I/O here.
//!
//! The called side speaks first, so a caller that has reached a stranger says nothing at all. Each side
//! adds a random number, so what is overheard cannot be used again.
//!
//! | message | from | holds |
//! |---|---|---|
//! | challenge | the called | the protocol's name, a random number |
//! | claim | the caller | its name, a random number, a proof |
//! | verdict | the called | a proof, or zeros as a refusal |

use blake3::Hash;

use crate::identity::{Identity, NAME, Name};

/// A random number that is used once.
pub type Nonce = [u8; 16];

const PROTOCOL: &[u8; 8] = b"weft/1\r\n";
/// The length of a challenge.
pub const CHALLENGE: usize = PROTOCOL.len() + size_of::<Nonce>();
/// The length of a claim.
pub const CLAIM: usize = NAME + size_of::<Nonce>() + blake3::OUT_LEN;
/// The length of a verdict.
pub const VERDICT: usize = blake3::OUT_LEN;
/// The verdict on a false claim.
pub const REFUSAL: [u8; VERDICT] = [0; VERDICT];

/// The called side's first message.
pub fn challenge(nonce: &Nonce) -> Vec<u8> {
    [&PROTOCOL[..], nonce].concat()
}

/// The claim that answers a challenge, and the verdict to expect.
pub fn claim(challenge: &[u8], caller: &Name, called: &Identity, own: &Nonce) -> Option<(Vec<u8>, Hash)> {
    let theirs = challenge.strip_prefix(PROTOCOL)?.try_into().ok()?;
    let [proof, verdict] = proofs(caller, called, [theirs, own]);
    Some(([&caller[..], own, proof.as_bytes()].concat(), verdict))
}

/// Who made a true claim, and the verdict that accepts it.
pub fn judge(claim: &[u8], called: &Identity, own: &Nonce) -> Option<(Name, Hash)> {
    let (caller, rest) = claim.split_first_chunk()?;
    let (theirs, shown) = rest.split_first_chunk()?;
    let [proof, verdict] = proofs(caller, called, [own, theirs]);
    // A `Hash` compares in constant time.
    (proof == *shown).then_some((*caller, verdict))
}

fn proofs(caller: &Name, called: &Identity, [first, second]: [&Nonce; 2]) -> [Hash; 2] {
    [b"claim", b"reply"].map(|role| {
        blake3::keyed_hash(&called.secret, &[&role[..], caller, &called.name, first, second].concat())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLED: Identity = Identity { secret: [1; 32], name: [2; NAME] };

    #[test]
    fn only_a_fresh_and_whole_claim_to_the_right_rank_is_accepted() {
        let (made, expected) = claim(&challenge(&[3; 16]), &[4; NAME], &CALLED, &[5; 16]).unwrap();
        assert_eq!(made.len(), CLAIM);
        assert_eq!(judge(&made, &CALLED, &[3; 16]), Some(([4; NAME], expected)));
        assert_eq!(judge(&made, &CALLED, &[6; 16]), None);
        assert_eq!(judge(&made, &Identity { secret: [6; 32], ..CALLED }, &[3; 16]), None);
        assert_eq!(judge(&made, &Identity { name: [6; NAME], ..CALLED }, &[3; 16]), None);

        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let mut damaged = made.clone();
            damaged[random.usize(..CLAIM)] ^= random.u8(1..);
            damaged.resize(if random.bool() { CLAIM } else { random.usize(..2 * CLAIM) }, 0);
            assert_eq!(judge(&damaged, &CALLED, &[3; 16]), None);
            assert_eq!(claim(&damaged, &[4; NAME], &CALLED, &[5; 16]), None);
        }
    }
}
