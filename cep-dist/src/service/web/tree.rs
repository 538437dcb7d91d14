//! A network drawn from left to right, with each link as thick as its flow.

use maud::{Markup, html};

use crate::service::status::{LinkStatus, NodeStatus, size};

const COLUMN: usize = 390;
const ROW: usize = 54;
const WIDTH: usize = 230;
const HEIGHT: usize = 44;
const LABEL_CHARACTERS: usize = 31;

fn link<'n>(from: &'n NodeStatus, to: &NodeStatus) -> Option<&'n LinkStatus> {
    from.links.iter().find(|link| link.peer == to.name)
}

fn units(node: &NodeStatus) -> String {
    let rules: Vec<_> = node.units.iter().filter(|unit| unit.kind != "filter").map(|unit| unit.name.as_str()).collect();
    let filters = match node.units.len() - rules.len() {
        0 => None,
        1 => Some("1 filter".into()),
        count => Some(format!("{count} filters")),
    };
    let text = rules.into_iter().chain(filters.as_deref()).collect::<Vec<_>>().join(", ");
    match text.char_indices().nth(LABEL_CHARACTERS) {
        _ if !node.reachable => "no answer".into(),
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// `nodes` has each right before its descendants.
pub fn draw(nodes: &[NodeStatus]) -> Markup {
    let parents: Vec<_> =
        nodes.iter().map(|node| nodes.iter().position(|above| Some(&above.name) == node.parent.as_ref())).collect();
    let (mut places, mut rows) = (Vec::<(usize, usize)>::new(), 0);
    for (at, parent) in parents.iter().enumerate() {
        // A first child stands beside its parent.
        rows += usize::from(parent.is_some_and(|parent| parent + 1 != at));
        places.push((parent.and_then(|parent| places.get(parent)).map_or(1, |(x, _)| x + COLUMN), 1 + rows * ROW));
    }
    let (width, height) = (places.iter().map(|(x, _)| x + WIDTH + 2).max().unwrap_or(0), (rows + 1) * ROW);
    html! {
        svg width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="img" aria-label="The tree of nodes" {
            @for ((node, parent), (x, y)) in nodes.iter().zip(&parents).zip(&places) {
                @if let Some((above, (from_x, from_y))) = parent.map(|parent| (&nodes[parent], places[parent])) {
                    @let (up, down) = (link(node, above), link(above, node));
                    @let [rising, falling] = [up, down].map(|link| link.map_or(0.0, |link| link.send_rate));
                    @let is_down = [up, down].iter().any(|link| link.is_none_or(|link| link.problem.is_some()));
                    path.bad[is_down] stroke-width=(format!("{:.1}", (rising + falling).max(100.0).log10() * 1.5 - 2.0))
                        d={ "M" (from_x + WIDTH) " " (from_y + HEIGHT / 2) "h12V" (y + HEIGHT / 2) "H" (x) } {}
                    text.note x=(x - 8) y=(y + 14) text-anchor="end" { "← " (size(rising)) "/s" }
                    text.note x=(x - 8) y=(y + 39) text-anchor="end" { (size(falling)) "/s →" }
                }
                g.bad[!node.reachable] {
                    rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
                    text x=(x + 10) y=(y + 18) font-weight="bold" { (node.name) @if node.closed { " (emptied)" } }
                    text.note x=(x + 10) y=(y + 35) { (units(node)) }
                }
            }
        }
    }
}
