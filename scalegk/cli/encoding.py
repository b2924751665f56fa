"""Spell out the symbols that a terminal's encoding lacks, as Windows-1252 lacks σ and ≤."""

import codecs
import io
import sys
import unicodedata

_HANDLER = "scalegk.spell_out"
_SIGNS = {"−": "-", "⁻": "^-", "≤": "<=", "≥": ">=", "≈": "~", "√": "sqrt", "∞": "inf", "⊗": "(x)", "∘": "*", "‖": "||"}


def spell_out_what_terminals_lack() -> None:
    """Make standard output and error take any text, whatever their encoding."""
    codecs.register_error(_HANDLER, _replace)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _replace(error: UnicodeError) -> tuple[str, int]:
    """Return what stands for the characters that could not be encoded, and where to go on."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled_out, error.object[error.start : error.end])), error.end


def _spelled_out(character: str) -> str:
    """Return a symbol in ASCII. Any other character is escaped, so that no two ids come to look alike."""
    if character in _SIGNS:
        return _SIGNS[character]
    match unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split():
        case ["GREEK", "SMALL", "LETTER", name]:
            return name.lower()
        case ["GREEK", "CAPITAL", "LETTER", name]:
            return name.capitalize()
    plain = unicodedata.normalize("NFKC", character)  # of a subscript or a superscript
    return plain if plain.isascii() else character.encode("ascii", "backslashreplace").decode()
