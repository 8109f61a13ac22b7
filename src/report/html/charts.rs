//! Embeds SVG charts in a page, with their tooltips.

use maud::{Html, html};

use super::text::Text;
use crate::report::chart::{Figure, Panel};

/// A larger SVG, which only a search of very many candidates produces, is replaced by a note.
const MAX_CHART_BYTES: usize = 2_000_000;

pub fn render_charts(figures: &[Figure]) -> Html {
    html! {
        div.charts { @for panel in figures.iter().flat_map(Figure::panels) { (render_panel(panel, &[])) } }
        "\n"
    }
}

/// Stacks `panel`, the `overlays` of the same size that the budget slider selects from, and the tooltip targets.
pub fn render_panel(panel: &Panel, overlays: &[Figure]) -> Html {
    if panel.svg.len() > MAX_CHART_BYTES {
        return html! { p.aside { "This chart has too many marks for a web page. See the PNG in this directory." } };
    }
    let width_class = if panel.is_wide() { "wide" } else { "half" };
    html! {
        figure class=(width_class) tabindex="0" {
            button.enlarge aria-pressed="false" { "Enlarge" }
            div {
                (embed_svg(panel))
                @for overlay in overlays.iter().flat_map(Figure::panels) {
                    span.layer aria-hidden="true" hidden { (embed_svg(overlay)) }
                }
                svg.hints viewBox={ "0 0 " (panel.width) " " (panel.height) } aria-hidden="true" {
                    @for tooltip in &panel.tooltips {
                        @let area = tooltip.area;
                        rect x=(format_args!("{:.1}", area.left))
                            y=(format_args!("{:.0}", area.top))
                            width=(format_args!("{:.1}", area.right - area.left))
                            height=(format_args!("{:.0}", area.bottom - area.top))
                            data-hint={ @for line in tooltip.text.lines() { (Text(line)) "\n" } } {}
                    }
                }
            }
        }
    }
}

/// The only generated markup that bypasses `maud`'s escaping. The chart module escapes the text in [`Panel::svg`].
fn embed_svg(panel: &Panel) -> Html {
    Html::from_already_escaped(panel.svg.clone())
}
