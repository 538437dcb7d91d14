//! Searching the records that were bad, late or ignored, which are on the nodes of their sources.

use cep_node::machine::{IGNORED, REPAIRED};

use super::{MOST_RESULTS, keep_page, needle, period};
use crate::service::answers::{RejectSearch, Rejects};
use crate::service::control::Control;
use crate::service::error::Error;
use crate::service::net::Question;
use crate::service::status::{Reject, Time};

const KINDS: [&str; 6] = ["rejected", "bad value", "late", REPAIRED, IGNORED, "all"];

fn limit_of(search: &RejectSearch) -> usize {
    search.limit.unwrap_or(MOST_RESULTS).clamp(1, MOST_RESULTS)
}

impl Control {
    /// The latest that fit, and one more.
    pub(super) async fn own_rejects(&self, search: RejectSearch) -> Result<Vec<(Time, Reject)>, Error> {
        let (limit, RejectSearch { source, kind, text, since, until, before, .. }) = (limit_of(&search), search);
        let (period, text) = (period(&since, &until)?, text.as_deref().map(needle).transpose()?);
        let all = self
            .driver
            .ask(|driver| Vec::from_iter(driver.intake.sources.values().flat_map(|it| it.rejects().cloned())))
            .await?;
        let fits = |(arrived, it): &&(i64, Reject)| {
            kind.as_ref().map_or(KINDS[..3].contains(&&*it.kind), |kind| kind == "all" || it.kind == *kind)
                && period.contains(arrived)
                && before.is_none_or(|before| *arrived < before.0)
                && source.as_ref().is_none_or(|source| it.source == *source)
                && text
                    .as_ref()
                    .is_none_or(|text| [&it.record, &it.reason].iter().any(|it| text.is_match(it.as_bytes())))
        };
        let mut found = Vec::from_iter(all.iter().map(|it| &**it).filter(fits));
        keep_page(&mut found, limit + 1, |it| Time(it.0));
        Ok(found.into_iter().map(|(arrived, it)| (Time(*arrived), it.clone())).collect())
    }

    pub async fn rejects(&self, search: RejectSearch) -> Result<Rejects, Error> {
        if search.kind.as_ref().is_some_and(|kind| !KINDS.contains(&&**kind)) {
            return Err(Error::Invalid(format!("kind: it is one of {}", KINDS.join(", "))));
        }
        let (setup, limit) = (self.driver.setup.borrow().clone(), limit_of(&search));
        let sources = || setup.iter().flat_map(|it| &it.sources);
        if let Some(name) = search.source.as_ref().filter(|name| sources().all(|it| it.name != **name)) {
            return Err(Error::not_found("source", name, sources().map(|it| it.name.as_str())));
        }
        let asked = sources().filter(|it| search.source.as_ref().is_none_or(|name| it.name == *name));
        let nodes = asked.map(|it| it.node.clone()).chain([self.local.name.clone()]).collect();
        let (answers, silent) = self.ask::<Vec<(Time, Reject)>>(nodes, Question::Rejects(search)).await?;
        let mut all = answers.concat();
        let older = keep_page(&mut all, limit, |it| it.0);
        Ok(Rejects { node: self.local.name.clone(), rejects: all.into_iter().map(|it| it.1).collect(), older, silent })
    }
}
