"""What a web page's CSS hides from its reader, and what it strikes through."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import repeat, takewhile
from typing import Any
from xml.etree import ElementTree

import cssselect2
import tinycss2
from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString
from tinycss2.color3 import parse_color

Declarations = dict[str, tuple[bool, list[Any]]]  # by property: whether it is !important, and its tokens
Colour = tuple[float, ...]

_WHITE = (1.0, 1.0, 1.0)
_SYNONYMS = {"background-color": "background", "text-decoration-line": "text-decoration"}
_SVG_ATTRIBUTES = ("display", "visibility", "opacity", "font-size")
_PROPERTIES = {
    *("display", "visibility", "opacity", "font-size", "font", "color", "background", "background-image"),
    *("text-decoration", "vertical-align", "position", "overflow", "max-height", "animation"),
}


@dataclass(frozen=True)
class _Inherited:
    """What an element passes on to its text and its children. A colour is None if it is not known."""

    visible: bool = True
    has_size: bool = True
    colour: Colour | None = None
    background: Colour | None = None

    @property
    def shows_text(self) -> bool:
        return self.visible and self.has_size and not (self.colour and self.colour == self.background)


def apply_styles(soup: BeautifulSoup, linked: Sequence[str] | None = None) -> bool:
    """Remove what is hidden, and mark what is struck or raised. Return whether any words were hidden.

    `linked` has the texts of the style sheets that the page links to, if those are at hand.
    """
    sheets = [*(linked or ()), *(tag.get_text() for tag in soup.find_all("style") if _is_for_screens(tag))]
    has_unknown_rules = linked is None and bool(soup.find("link", rel="stylesheet") or "@import" in "".join(sheets))
    has_scripts = soup.find("script") is not None
    matcher, removed = _matcher(sheets), list[str]()
    for root in child_tags(soup):
        wrapped = _wrapped(root) if matcher else None
        waiting = [(root, wrapped, _Inherited(background=None if has_unknown_rules else _WHITE))]
        while waiting:
            tag, element, inherited = waiting.pop()
            style, variants = _cascade(tag, matcher.match(element) if matcher else [])
            # Some pages hide all of themselves until a script has run, and formulas lie hidden behind pictures of them.
            if _hides(tag, style, variants, has_scripts) and tag.name not in ("html", "body") and not tag.find("math"):
                removed.append(tag.extract().get_text())
                continue
            inherited = _inherit(inherited, tag, style, variants, has_unknown_rules)
            if not inherited.shows_text:
                removed += [text.extract() for text in list(tag.children) if type(text) is NavigableString]
            if "line-through" in _words(style, "text-decoration"):
                tag["data-struck"] = ""
            if "super" in _words(style, "vertical-align") and tag.name == "span":
                tag.name = "sup"
            children = zip(child_tags(tag), element.iter_children() if element else repeat(None), strict=False)
            waiting += [(child, wrapper, inherited) for child, wrapper in children]
    return any(character.isalnum() for text in removed for character in text)


def child_tags(parent: Tag) -> list[Tag]:
    """Return what `find_all(recursive=False)` would, in a tenth of its time."""
    return [child for child in parent.contents if isinstance(child, Tag)]


def _is_for_screens(style: Tag) -> bool:
    return str(style.get("media", "all")).strip().lower() in ("", "all", "screen") and not style.find_parent("noscript")


def _wrapped(root: Tag) -> Any:
    """Return a copy of the tree's elements in the form that cssselect2 matches."""
    copies = {id(root.parent): ElementTree.Element("document")}
    for tag in (root, *root.find_all()):
        attributes = {key: " ".join(tag.get_attribute_list(key)) for key in tag.attrs}
        copies[id(tag)] = ElementTree.SubElement(copies[id(tag.parent)], tag.name, attributes)
        copies[id(tag)].text = tag.string  # for the selector :empty
    return cssselect2.ElementWrapper.from_html_root(copies[id(root)])


def _matcher(sheets: Sequence[str]) -> Any:
    """Return what finds the rules for an element, or None if no rule has a property that matters here."""
    matcher, has_rules = cssselect2.Matcher(), False
    for sheet in sheets:
        for rule, is_conditional in _rules(tinycss2.parse_stylesheet(sheet, skip_comments=True), False):
            if declarations := _declarations(rule.content):
                with suppress(cssselect2.SelectorError):  # a browser skips a rule that it does not know, too
                    for selector in cssselect2.compile_selector_list(rule.prelude):
                        matcher.add_selector(selector, (declarations, is_conditional))
                        has_rules = True
    return matcher if has_rules else None


def _rules(nodes: Sequence[Any], is_conditional: bool) -> Iterator[tuple[Any, bool]]:
    """Yield each rule, and whether it holds only under a condition, such as the width of the window."""
    for node in nodes:
        if node.type == "qualified-rule":
            yield node, is_conditional
        elif node.type == "at-rule" and node.content and node.lower_at_keyword in ("media", "supports", "layer"):
            yield from _rules(tinycss2.parse_rule_list(node.content, skip_comments=True), True)


def _declarations(source: Any) -> Declarations:
    found = tinycss2.parse_blocks_contents(source, skip_comments=True, skip_whitespace=True)
    named = ((_SYNONYMS.get(one.lower_name, one.lower_name), one) for one in found if one.type == "declaration")
    return {key: (one.important, one.value) for key, one in named if key in _PROPERTIES}


def _cascade(tag: Tag, matches: list[Any]) -> tuple[Declarations, list[Declarations]]:
    """Return the declarations that win for an element, and those that hold for it only under a condition."""
    rules = [payload for _, _, pseudo_element, payload in matches if not pseudo_element]
    certain = [declarations for declarations, is_conditional in rules if not is_conditional]
    # SVG also takes these as attributes, which any rule overrides.
    if attributes := [f"{key}:{tag[key]}" for key in _SVG_ATTRIBUTES if tag.has_attr(key) and tag.find_parent("svg")]:
        certain.insert(0, _declarations(";".join(attributes)))
    if tag.has_attr("style"):
        certain.append(_declarations(str(tag["style"])))
    style: Declarations = {}
    for declarations in certain:
        style |= {key: new for key, new in declarations.items() if new[0] or not style.get(key, (False,))[0]}
    return style, [declarations for declarations, is_conditional in rules if is_conditional]


def _words(style: Declarations, key: str) -> list[str]:
    return tinycss2.serialize(style[key][1]).lower().split() if key in style else []


def _is_zero(style: Declarations, key: str) -> bool:
    """Return whether the property has a zero. What follows a slash is a font's line height, and does not count."""
    tokens = takewhile(lambda token: token != "/", style[key][1] if key in style else [])
    return any(getattr(token, "value", None) == 0 for token in tokens)


def _hides(tag: Tag, style: Declarations, variants: list[Declarations], has_scripts: bool) -> bool:
    """Return whether the element and all within it are hidden, in a window of any width."""
    is_closed = tag.name == "dialog" and not tag.has_attr("open") and "display" not in style
    if tag.has_attr("hidden") or is_closed or _words(style, "display") == ["none"]:
        return not any(_words(variant, "display") not in ([], ["none"]) for variant in variants)
    if has_scripts or variants or "animation" in style:  # these fade a part in, or unfold it
        return False
    is_folded = _is_zero(style, "max-height") and _words(style, "overflow") == ["hidden"]
    return is_folded or _is_zero(style, "opacity")


def _inherit(
    above: _Inherited, tag: Tag, style: Declarations, variants: list[Declarations], has_unknown_rules: bool
) -> _Inherited:
    own = above
    if (visibility := _words(style, "visibility")) and tag.name not in ("html", "body"):
        own = replace(own, visible=visibility[0] not in ("hidden", "collapse"))
    if "font-size" in style or "font" in style or (has_unknown_rules and tag.has_attr("class")):
        own = replace(own, has_size=not _is_zero(style, "font-size" if "font-size" in style else "font"))
    if "color" in style or tag.has_attr("color") or tag.has_attr("text") or tag.name == "a":
        own = replace(own, colour=_colour(_words(style, "color") or [str(tag.get("color") or tag.get("text"))]))
    if "background" in style or tag.has_attr("bgcolor"):
        words = _words(style, "background") or [str(tag.get("bgcolor"))]
        own = own if words in (["none"], ["transparent"]) else replace(own, background=_colour(words))
    may_lie_on_anything = (
        _words(style, "position") in (["absolute"], ["fixed"], ["relative"]) and "background" not in style
    )
    if may_lie_on_anything or "background-image" in style or tag.has_attr("background") or tag.name == "svg":
        own = replace(own, background=None)
    if any(key in variant for variant in variants for key in ("visibility", "font-size", "color", "background")):
        return _Inherited()
    return own


def _colour(words: list[str]) -> Colour | None:
    """Return an opaque colour's red, green and blue, or None for any other value."""
    colour = parse_color(" ".join(words))
    return tuple(colour[:3]) if isinstance(colour, tuple) and colour[3] == 1 else None
