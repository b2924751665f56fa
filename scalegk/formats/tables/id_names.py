"""What the name of a column says of its cells: that they are the ids of individuals, or of plots, herds and rows."""

import re

from scalegk.formats.tables.text import names_ids

_INDIVIDUALS = (
    "sample|animal|anim|individual|indiv|ind|subject|patient|participant|cow|calf|pig|sow|ewe|lamb|bird|fish|mouse|"
    "horse|tree|tag|eartag|line|genotype|geno|gen|accession|acc|variety|cultivar|germplasm|clone|hybrid|strain|"
    "taxa|taxon|gid"
)
_PLACES = (
    "plot|herd|flock|farm|pen|cage|tank|litter|row|col|column|range|pass|bed|pot|tray|plate|well|rep|replicate|"
    "replication|block|trial|field|site|location|loc|env|environment|year|season|batch|group|hys|cg|parity|lactation|"
    "sex|age|day|family|fam|fid|sire|dam|father|mother|parent|record|rec|obs|observation|unit|order|index|serial"
)
_NAMES_INDIVIDUALS = re.compile(rf"({_INDIVIDUALS})(db)?(id|no|nr|num|number|name|code)?")
_NAMES_ENTRIES = re.compile(r"entry(id|no|nr|num|number|name|code)?|id(no|nr|num|number)?|name")
_NAMES_PLACES = re.compile(rf"({_PLACES})+(db)?(id|no|nr|num|number|name|code)?\d*|no|nr|num|number|n")


def names_individuals(name: str) -> bool:
    """Say whether a name is that of an animal, a line or the like, or of its number."""
    return bool(_NAMES_INDIVIDUALS.fullmatch(_letters(name)))


def is_like_ids(name: str) -> bool:
    """Say whether a name is any that people give to a column of ids. `names_ids` knows only the plainest."""
    return names_individuals(name) or names_ids(name) or bool(_NAMES_ENTRIES.fullmatch(_letters(name)))


def names_places(name: str) -> bool:
    """Say whether a name is that of a plot, a herd, a year or the like."""
    return bool(_NAMES_PLACES.fullmatch(_letters(name)))


def _letters(name: str) -> str:
    """Return a name without case or punctuation, and with "ID animal" turned round."""
    bare = re.sub(r"[\W_]", "", name.casefold())
    return re.sub(r"^id(?!n)(.+)", r"\1id", bare)
