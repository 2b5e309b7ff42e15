//! Draws database load and p99 over time.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::replay::Record;

/// Told apart by the colour-blind too.
const COLOURS: [RGBColor; 5] = [
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
];

pub fn draw(path: &str, title: &str, records: &[(&str, Record)]) -> Result<()> {
    let page = SVGBackend::new(path, (900, 600)).into_drawing_area();
    page.fill(&WHITE)?;
    let (upper, lower) = page.titled(title, ("sans-serif", 20))?.split_vertically(285);
    panel(&upper, "Statements a second", 1.0, records, |record| &record.statements)?;
    panel(&lower, "p99 of reads, ms", 0.001, records, |record| &record.p99)?;
    Ok(page.present()?)
}

fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    label: &str,
    floor: f64,
    records: &[(&str, Record)],
    series: fn(&Record) -> &[f64],
) -> Result<()> {
    let top =
        records.iter().flat_map(|(_, record)| series(record)).fold(floor, |top, &value| value.max(top)) * 2.0;
    let seconds = series(&records[0].1).len();
    let mut chart = ChartBuilder::on(area)
        .margin(10)
        .margin_right(190)
        .x_label_area_size(35)
        .y_label_area_size(65)
        .build_cartesian_2d(0..seconds, (floor..top).log_scale())?;
    let plain = |value: &f64| format!("{}", (value * 1000.0).round() / 1000.0);
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc("Seconds")
        .y_desc(label)
        .y_label_formatter(&plain)
        .draw()?;
    for (((name, record), colour), row) in records.iter().zip(COLOURS).zip(0..) {
        let points = (1..).zip(series(record).iter().map(|value| value.max(floor)));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
        area.draw(&Text::new(*name, (720, 20 + 22 * row), ("sans-serif", 16).into_font().color(&colour)))?;
    }
    Ok(())
}
