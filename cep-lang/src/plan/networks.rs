//! The networks of a `cidr`. A list of any length costs one binary search.

use std::net::IpAddr;

use ipnet::IpNet;

/// Some networks, of which an address must be in one.
#[derive(Debug)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub(crate) fn new(mut networks: Vec<IpNet>) -> Networks {
        // Of two networks that overlap, one has all of the other.
        networks.sort_unstable_by_key(|network| (network.network(), network.prefix_len()));
        networks.dedup_by(|inner, outer| outer.contains(&*inner));
        Networks(networks)
    }

    /// Whether it is.
    pub fn contains(&self, address: IpAddr) -> bool {
        let from_before = &self.0[..self.0.partition_point(|network| network.network() <= address)];
        from_before.last().is_some_and(|network| network.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_contain_what_one_of_them_does() {
        let (rng, mut found) = (&mut fastrand::Rng::with_seed(1), 0);
        let address = |rng: &mut fastrand::Rng| match (rng.bool(), rng.choice([0, u8::MAX]).unwrap()) {
            (true, rest) => IpAddr::from([rng.u8(..), rest, rest, rest]),
            (false, rest) => {
                IpAddr::from(std::array::from_fn::<_, 16, _>(|at| if at == 0 { rng.u8(..) } else { rest }))
            }
        };
        for _ in 0..500 {
            let all = Vec::from_iter((0..rng.usize(..9)).map(|_| IpNet::new(address(rng), rng.u8(..10)).unwrap()));
            let networks = Networks::new(all.clone());
            for address in (0..40).map(|_| address(rng)) {
                assert_eq!(
                    networks.contains(address),
                    all.iter().any(|it| it.contains(&address)),
                    "{address} in {all:?}"
                );
                found += usize::from(networks.contains(address));
            }
        }
        assert!((3000..12_000).contains(&found), "{found}");
    }
}
