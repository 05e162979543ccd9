"""The app's colours, once for Textual's style sheet and once as styles for the lines that we draw ourselves."""

from rich.segment import Segment
from rich.style import Style
from textual.theme import BUILTIN_THEMES, Theme

_ROLES = ("background", "surface", "panel", "foreground", "muted", "primary", "secondary", "accent", "success", "error")
_COLOURS = {
    "dark": "#14161b #1d2028 #343a47 #dadee6 #8790a1 #7fadfa #c3a0f5 #efb070 #96d18f #f4808b",
    "light": "#fcfbf8 #f1efe8 #d6d2c6 #262a31 #676d78 #2a5fc7 #8040bd #a5560d #2a7534 #c02a3c",
}


class Palette:
    """The styles of one theme. In "plain", for NO_COLOR, weight, slant and reverse video stand in for colour."""

    def __init__(self, name: str) -> None:
        self.name, self.plain = name, name == "plain"
        colours = ["default"] * len(_ROLES) if self.plain else _COLOURS[name].split()
        self._colours = dict(zip(_ROLES, colours, strict=True))
        self.page = self._style("foreground", on="background")
        self.card = self._style(on="surface")
        self.muted = self._style("muted") + Style(dim=self.plain or None)
        self.rule = self._style("panel") + Style(dim=self.plain or None)
        self.primary, self.secondary = self._style("primary"), self._style("secondary")
        self.accent, self.success, self.error = self._style("accent"), self._style("success"), self._style("error")
        self.bold = Style(bold=True)
        self.heading = self.primary + self.bold
        self.code = self.bold if self.plain else self.accent
        self.marked = Style(reverse=True)

    def marker(self, is_marked: bool) -> Segment:
        """Return what a row of a list begins with."""
        return Segment("▌ " if is_marked else "  ", self.primary)

    def _style(self, role: str | None = None, *, on: str | None = None) -> Style:
        return Style(color=role and self._colours[role], bgcolor=on and self._colours[on])

    def theme(self) -> Theme:
        if self.plain:
            variables = BUILTIN_THEMES["ansi-dark"].variables | {"muted": "ansi_default"}
            roles = {role: "ansi_default" for role in (*_ROLES, "warning") if role != "muted"}
            return Theme(self.name, **roles, ansi=True, variables=variables)  # type: ignore[arg-type]
        colours = dict(self._colours, warning=self._colours["accent"])
        variables = {"muted": colours.pop("muted")}
        return Theme(self.name, **colours, dark=self.name == "dark", variables=variables)  # type: ignore[arg-type]


PALETTES = {name: Palette(name) for name in (*_COLOURS, "plain")}
