//! Each match as one request.

use bytes::Bytes;

use super::give_up;
use super::http::Poster;
use crate::{Outgoing, Outlet};

pub async fn run(mut poster: Poster, mut outlet: impl Outlet<Outgoing>) {
    while let Some((_, matches)) = outlet.next().await {
        for Outgoing { json, id, .. } in matches {
            if let Err(status) = poster.post(json.into(), Some(&id)).await {
                give_up(&poster.retry.health, &id, status);
            }
            outlet.done(1, Bytes::new());
        }
    }
}
