//! Divides a frame by taking pieces off its edges.

use ratatui::layout::Rect;

/// Splits up to `height` rows off the top of an area.
pub(super) fn take_top(area: &mut Rect, height: usize) -> Rect {
    let top = Rect { height: height.min(area.height.into()) as u16, ..*area };
    (area.y, area.height) = (top.bottom(), area.height - top.height);
    top
}

/// Splits up to `height` rows off the bottom of an area.
pub(super) fn take_bottom(area: &mut Rect, height: usize) -> Rect {
    let kept = take_top(area, usize::from(area.height).saturating_sub(height));
    std::mem::replace(area, kept)
}

/// Splits up to `width` columns off the left of an area.
pub(super) fn take_left(area: &mut Rect, width: u16) -> Rect {
    let left = Rect { width: width.min(area.width), ..*area };
    (area.x, area.width) = (left.right(), area.width - left.width);
    left
}
