//! Line charts as SVG.

use cep_node::experiments::Chart;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

/// Colours that most people can tell apart, from Okabe and Ito's set.
const COLOURS: [RGBColor; 6] = [
    RGBColor(128, 128, 128),
    RGBColor(230, 159, 0),
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];
/// An axis whose values differ by more than this factor is logarithmic.
const WIDE: f64 = 50.0;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// The least value above zero, and the greatest.
fn bounds(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let most = values.clone().fold(0.0, f64::max);
    if most > 0.0 { (values.filter(|value| *value > 0.0).fold(most, f64::min), most) } else { (1.0, 1.0) }
}

pub fn svg(chart: &Chart) -> String {
    let ((left, right), (low, high)) =
        (bounds(chart.x.iter().copied()), bounds(chart.curves.iter().flat_map(|(_, y)| y).copied()));
    let (mut svg, log_y, linear_y) = (String::new(), (low / 1.2..high * 1.2).log_scale(), 0.0..high * 1.05);
    // Drawing into a string cannot fail.
    _ = match (chart.x.first() != Some(&0.0) && right > WIDE * left, high > WIDE * low) {
        (true, true) => draw(chart, &mut svg, (left..right).log_scale(), log_y, low / 1.2),
        (true, false) => draw(chart, &mut svg, (left..right).log_scale(), linear_y, 0.0),
        (false, true) => draw(chart, &mut svg, 0.0..right, log_y, low / 1.2),
        (false, false) => draw(chart, &mut svg, 0.0..right, linear_y, 0.0),
    };
    svg
}

fn label(number: &f64) -> String {
    let (scaled, unit) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(least, _)| number >= least)
        .map_or((*number, ""), |(least, unit)| (number / least, unit));
    format!("{}{unit}", (scaled * 1000.0).round() / 1000.0)
}

fn draw<X, Y>(chart: &Chart, svg: &mut String, x: X, y: Y, floor: f64) -> Drawn
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let area = SVGBackend::with_string(svg, (760, 380)).into_drawing_area();
    let mut plot = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(20)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(x, y)?;
    let mut mesh = plot.configure_mesh();
    mesh.x_desc(chart.x_name).y_desc(chart.y_name).x_label_formatter(&label).y_label_formatter(&label);
    mesh.max_light_lines(0).bold_line_style(RGBColor(225, 225, 225)).label_style(("sans-serif", 16)).draw()?;
    for (at, (_, values)) in chart.curves.iter().enumerate() {
        // Curves often coincide, so each is thinner than the one beneath it.
        let style = COLOURS[at % COLOURS.len()]
            .stroke_width((chart.curves.len() - at).max(1) as u32 + u32::from(chart.curves.len() < 3));
        plot.draw_series(LineSeries::new(chart.x.iter().zip(values).map(|(x, y)| (*x, y.max(floor))), style))?;
    }
    area.present()
}

/// The colour of a chart's curve, for CSS.
pub fn colour(curve: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[curve % COLOURS.len()];
    format!("#{red:02x}{green:02x}{blue:02x}")
}
