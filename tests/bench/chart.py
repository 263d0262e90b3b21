"""The gain over the best peer in each case, as bars in an SVG file.

The background is clear and every colour is a mid-tone, since an image cannot know its page's theme.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from tests.bench.results import TITLES, Section

# Rows of panels. A panel has its first section's title.
LAYOUT = [[["http", "startup"]], [["engine"], ["bf16"]], [["quantised"]]]
CHARTED = {name for row in LAYOUT for names in row for name in names}
WIDTH, MARGIN, GAP, LINE, BAR = 880, 8, 24, 22, 14
LETTER = 6.7  # the mean width of one, in the widest font that may stand in
LEAST_LABEL = 20  # letters
GREY, AHEAD, BEHIND = "#768390", "#e2681c", "#8b949e"


@dataclass(frozen=True)
class Bar:
    label: str
    gain: float
    peer: str

    @property
    def figure(self) -> str:
        return f"{self.gain:.1f}x" if self.gain >= 3 else f"{self.gain:.2f}x"


def _bars(section: Section) -> Iterator[Bar]:
    for case, outcome in section.outcomes.items():
        for row in outcome.rows[:1]:
            peer = min(row.gains, key=row.gains.__getitem__)
            yield Bar(case, row.gains[peer], peer)


def _text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{content}</text>'


@dataclass(frozen=True)
class Panel:
    title: str
    bars: list[Bar]
    left: float
    top: float
    width: float

    @property
    def zero(self) -> float:
        return self.left + LETTER * max(LEAST_LABEL, *(len(bar.label) for bar in self.bars)) + 12

    @property
    def largest_unit(self) -> float:
        """The most pixels for 1x at which every bar and its figure fit."""
        room = self.left + self.width - self.zero
        return min((room - LETTER * (len(bar.figure + bar.peer) + 3)) / max(bar.gain, 1) for bar in self.bars)

    def draw(self, unit: float) -> Iterator[str]:
        yield _text(self.left, self.top + BAR, escape(self.title), ' font-size="14" font-weight="bold"')
        for number, bar in enumerate(self.bars, 1):
            y, length, colour = self.top + LINE * number + 2, unit * bar.gain, AHEAD if bar.gain >= 1 else BEHIND
            yield _text(self.zero - 8, y + BAR - 3, escape(bar.label), ' text-anchor="end"')
            yield f'<rect x="{self.zero:.0f}" y="{y:.0f}" width="{length:.1f}" height="{BAR}" rx="2" fill="{colour}"/>'
            figure = f'<tspan font-weight="bold" fill="{colour}">{bar.figure}</tspan> {escape(bar.peer)}'
            yield _text(self.zero + max(length, unit) + 6, y + BAR - 3, figure)
        path = f"M{round(self.zero) + unit:.1f} {self.top + LINE - 2:.0f}v{LINE * len(self.bars)}"
        yield f'<path d="{path}" stroke="{GREY}" stroke-width="1.5" stroke-dasharray="3 2"/>'


def _lay_out(sections: list[Section], top: int) -> tuple[list[Panel], int]:
    """Also gives their lower edge."""
    bars_of = {section.name: list(_bars(section)) for section in sections if section.name in CHARTED}
    panels = []
    for row in LAYOUT:
        titled = {TITLES[names[0]]: [bar for name in names for bar in bars_of.get(name, [])] for names in row}
        if filled := {title: bars for title, bars in titled.items() if bars}:
            step = (WIDTH - 2 * MARGIN + GAP) / len(filled)
            for column, (title, bars) in enumerate(filled.items()):
                panels.append(Panel(title, bars, MARGIN + column * step, top, step - GAP))
            top += LINE * (1 + max(map(len, filled.values()))) + GAP // 2
    return panels, top


def draw(sections: list[Section]) -> str:
    outcomes = [outcome for section in sections if section.name in CHARTED for outcome in section.outcomes.values()]
    heading = "Hearth's speed as a multiple of the fastest peer's, which is the dashed line"
    machines = " / ".join({outcome.machine: None for outcome in outcomes})
    warning = "" if all(outcome.was_idle for outcome in outcomes) else "BUSY MACHINE: "
    panels, bottom = _lay_out(sections, MARGIN + LINE + GAP // 2)
    unit = min((panel.largest_unit for panel in panels), default=0)
    size = f'width="{WIDTH}" height="{bottom + LINE}" viewBox="0 0 {WIDTH} {bottom + LINE}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{GREY}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img"><title>{heading}</title>',
        _text(MARGIN, MARGIN + BAR, heading, ' font-size="14"'),
        *(part for panel in panels for part in panel.draw(unit)),
        _text(MARGIN, bottom + BAR - 3, escape(warning + machines), ' font-size="11"'),
        "</svg>\n",
    ]
    return "\n".join(parts)
