"""What the names that people give their columns usually mean. Patterns match a name's `words`."""

import re

_ID = r"(_?(id|key|uuid))?"
# Alternatives go from the likeliest down.
ROLES = {
    "request": (rf"(request|req){_ID}", rf"(query|search|slate|list|page_?view|auction|trace){_ID}|qid|rid",
                rf"(session|group){_ID}|impression_?id", rf".*(request|query|session){_ID}"),
    "user": (rf"(user|member|customer|viewer|visitor){_ID}|uid",),
    "item": (rf"(item|video|product|doc|candidate|ad|post|photo|movie|track|article|content){_ID}|sku",),
    "shown": (r"((is|was)_)?(shown|show|impressed|impression|exposed|exposure|displayed|served)",),
    "position": (r"((display|shown|show|item)_)?(position|pos|slot)", r"((display|shown|show)_)rank"),
    "propensity": (r".*propensity.*|pscore|(exposure|logging)_prob(ability)?",),
    "baseline": (r"baseline(_score)?|(prod|production|final|fusion|fused|online|rank|ranking|current)_score",
                 "score"),
    "questionnaire": (r"(.*_)?(questionnaire|survey|answer|satisfaction)(_.*)?",),
    "split": (r"(data_?)?(split|set|subset|fold|partition)",),
    "time": (r"((event|request|log|server)_)?(time_?stamp|date_?time|time|ts)(_(ms|us|ns|s|utc))?",
             r"(created|logged)_at", r"((event|request|log)_)?(date|day|dt)"),
}  # fmt: skip

RATE = r"p?[a-z]{1,4}tr|p?(ctr|cvr|ctcvr)"
PREDICTION = rf"{RATE}|p|p\d+|pred|preds|predicted|prediction|prob|proba|probability|logit|expected|est"
OUTCOME = (
    r"play|played|watch|watched|dwell|stay|spent|spend|listen|read|view|viewed|finish|finished|complete|completed"
    r"|completion|click|clicks|clicked|like|liked|follow|followed|comment|forward|share|shared|hate|skip|skipped"
    r"|purchase|purchased|order|paid|revenue|gmv|conversion|converted|rating|reward|label|target|feedback"
    r"|outcome|action|reaction|event|engagement|progress|relevance|status|result"
)
CATEGORY = (
    r"tab|tag|tags|category|cat|genre|type|channel|source|scene|surface|author|creator|brand|seller|shop|device"
    r"|platform|os|country|region|city|language|gender|segment|level|degree|hour|weekday"
)
QUANTITY = r"duration|length|price|age|popularity|followers|fans|width|height|distance|discount|freshness"

# The usual abbreviation of a prediction, and words in the name of the feedback that it predicts.
LABELS = {
    "ctr": "click|clicked|clk",
    "ltr": "like|liked",
    "wtr": "follow|followed",
    "ftr": "forward|forwarded|share|shared",
    "cmtr": "comment|commented",
    "lvtr": "long_view|longview",
    "vtr": "finish|finished|complete|completed|view|viewed",
    "htr": "hate|dislike",
    "cvr": "conversion|converted|purchase|purchased|order",
}
_FILLER = rf"{PREDICTION}|is|has|was|label|y|score|rate|ms|s|sec"


def words(name: str) -> str:
    """`RequestID` and `request id` both become `request_id`."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z]|ID)", " ", name)
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def has(name: str, pattern: str) -> bool:
    """Whether some whole words of the name match."""
    return bool(re.search(rf"(^|_)({pattern})(_|$)", words(name)))


def akin(prediction: str, label: str) -> bool:
    """Whether the names alone say that one predicts the other."""
    if any(has(prediction, f"p?{short}") and has(label, full) for short, full in LABELS.items()):
        return True
    ours, theirs = (
        [re.sub("e?d?$", "", word) for word in words(name).split("_") if not re.fullmatch(_FILLER, word)]
        for name in (prediction, label)
    )
    return bool(theirs) and "".join(ours) in ("".join(theirs), "p" + "".join(theirs))
