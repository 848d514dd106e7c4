//! The contenders' rates as bars. It has no background, and only colours that read on both white and black.

use crate::{
    contender::Contender,
    report::number,
    results::{Figure, Saved, Spread},
};

const PANELS: [(&str, &str); 4] = [
    ("instant", "10,000 keys"),
    ("few-keys", "16 keys"),
    ("one-key", "One key"),
    ("slow", "20 ms receiver: 512 in flight, or Spring on 64 partitions"),
];
const BARS_LEFT: f64 = 190.0;
const BARS_WIDTH: f64 = 440.0;
const ROW: u32 = 24;
const INK: &str = "#737b85";

/// Nothing if none of its scenarios has a rate.
pub fn svg(saved: &Saved) -> Option<String> {
    let panels = Vec::from_iter(PANELS.iter().filter_map(|(name, title)| {
        let (scenario, results) = saved.iter().find(|(scenario, _)| scenario.name == *name)?;
        let rates = scenario.trials.iter().map(|it| (it.contender(), results.values(*it, Figure::Rate)));
        Some((title, Vec::from_iter(rates.filter_map(|(who, rates)| Some((who, Spread::of(rates)?))))))
    }));
    let highest = panels.iter().flat_map(|(_, bars)| bars).map(|(_, rate)| rate.most).reduce(f64::max)?;
    let (mut shapes, mut y) = (Vec::new(), 0);
    for (title, bars) in panels {
        y += ROW + 8;
        shapes.push(format!(r#"<text x="8" y="{y}" font-weight="bold">{title}</text>"#));
        for (contender, rate) in bars {
            y += ROW;
            shapes.push(bar(contender, &rate, BARS_WIDTH / highest, y));
        }
    }
    let (legend_y, height, shapes) = (y + ROW + 8, y + 2 * ROW, shapes.join("\n"));
    Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" viewBox="0 0 720 {height}" role="img"
 font-family="system-ui, sans-serif" font-size="14" fill="{INK}">
<title>Distinct events a second, by contender</title>
{shapes}
<text x="8" y="{legend_y}" font-size="13">Distinct events a second: median and range. Filled bars deduplicate; hollow ones do not.</text>
</svg>
"#
    ))
}

fn bar(contender: Contender, rate: &Spread, scale: f64, y: u32) -> String {
    let colour = if contender == Contender::Oncebox { "#3987e5" } else { "#a3abb5" };
    let fill = if contender.deduplicates() { colour } else { "none" };
    let (name, value, width) = (contender.title(), number(rate.median.round()), rate.median * scale);
    let [least, most] = [rate.least, rate.most].map(|rate| BARS_LEFT + rate * scale);
    let (name_x, value_x, top, middle) = (BARS_LEFT - 8.0, most + 8.0, y - 13, y - 5);
    format!(
        r#"<text x="{name_x}" y="{y}" text-anchor="end">{name}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{width:.1}" height="16" fill="{fill}" stroke="{colour}"/>
<path d="M{least:.1} {middle}H{most:.1}" stroke="{INK}" stroke-width="2"/>
<text x="{value_x:.1}" y="{y}">{value}</text>"#
    )
}
