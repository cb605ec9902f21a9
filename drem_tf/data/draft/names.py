"""What the names that people give their columns usually mean. Patterns match a name's `words`."""

import re

_ID = r"(_?(ids?|key|uuid|uid|guid|no|hash|ref))?"
# Alternatives go from the likeliest down.
ROLES = {
    "request": (rf"(request|req){_ID}",
                rf"(query|search|srch|serp|slate|list|page_?view|pv|auction|trace){_ID}|qid|rid",
                r"(rec|reco|recommendation)_?id",
                rf"(session|group|visit|feed|ranking){_ID}|impression_?id",
                rf".*(request|query|search|session){_ID}"),
    "user": (rf"(user|usr|member|customer|cust|viewer|visitor|shopper|buyer|listener|account){_ID}|uid",
             r"(.*_)?(user|member|customer|viewer|visitor|anon|anonymous|device|install|profile|subscriber|reader"
             r"|player|guest|searcher|person|household)_(id|key|uuid|guid|hash|ref)|did"),
    "item": (rf"(item|video|product|doc|document|candidate|ad|post|photo|movie|track|article|content){_ID}",
             rf"(listing|offer|hotel|prop|clip|song|episode|sku){_ID}|asin|vid|docno",
             r"(item|product|style|article|result|doc|page|media|reel|story|title|job)_(id|code|url)"),
    "shown": (r"((is|was)_)?(shown|show|impressed|impression|exposed|exposure|displayed|served)",),
    "position": (r"((display|shown|show|item)_)?(position|pos|slot)", r"((display|shown|show)_)rank",
                 r"(display|shown|show|slot|tile|grid|feed|result|list|serp)_(position|pos|order|index|idx)"),
    # Shops also call a predicted purchase a propensity.
    "propensity": (r"((exposure|logging|logged|position|examination|display|show|action|item)_)?"
                   r"propensity(_score)?|pscore|(exposure|logging)_prob(ability)?",),
    "baseline": (r"baseline(_score)?|(prod|production|final|fusion|fused|online|rank|ranking|current)_score",
                 "score"),
    "questionnaire": (r"(.*_)?(questionnaire|survey|answer|satisfaction)(_.*)?",),
    "split": (r"(data_?)?(split|set|subset|fold|partition)",),
    "time": (r"((event|request|log|server)_)?(time_?stamp|date_?time|time|ts)(_(ms|us|ns|s|utc))?",
             r"(created|logged|issued|served|requested|searched|ranked|shown)_(at|on|time|ts)",
             r"(event|request|log|server|query|search|impression|epoch|unix)_(time|ts|at|ms|us|ns|sec|seconds)",
             r"((event|request|log)_)?(date|day|dt)"),
}  # fmt: skip

RATE = r"p?[a-z]{1,4}tr|p?(ctr|cvr|ctcvr)"
PREDICTION = (
    rf"{RATE}|p|p\d+|pred|preds|predicted|predictions?|probs?|proba|probability|likelihood|logits?|expected|est"
    r"|estimated?|hat|[ep]wt|propensity|risk|chance"
)
SCORE = r"scores?|bm25\w*|tfidf|sim|similarity|cosine|dot|affinity|logits?"
AMOUNT = (
    r"[ep]wt|watch|dwell|stay|play|time|duration|seconds|secs?|ms|minutes"
    r"|revenue|gmv|spend|value|amount|price"
)
HISTORIC = r"hist|historic|historical|history|avg|mean|past|prev|last|\d+[dh]"
AVOID = (
    r"p?(hated?|disliked?|skip|skipped|report|reported|block|blocked|hide|hid|hidden|muted?|unfollow|unfollowed"
    r"|unsubscribed?|unsub|refund|refunded|return|returned|cancel|cancell?ed|churn|churned|bounced?|complaint"
    r"|complain|complained|spam|abandon|abandoned|downvoted?|thumbs_down|dismiss|dismissed|not_interested"
    r"|negative|neg_feedback|short_view|short_play|quick_exit|swipe_away|swiped_away|chargeback|fraud|htr"
    r"|toxic|toxicity|abuse|abusive|offensive|harm|harmful|unsafe|nsfw|clickbait|misinfo|scam|violation|flagged"
    r"|uninstall|uninstalled|unliked?|opt_?out|opted_out|regret|see_less|show_less|irrelevant|low_quality|quit)s?"
)
OUTCOME = (
    r"play|played|watch|watched|dwell|stay|spent|spend|listen|read|view|viewed|finish|finished|complete|completed"
    r"|completion|click|clicks|clicked|like|liked|follow|followed|comment|forward|share|shared|tap|tapped"
    r"|purchase|purchased|order|ordered|paid|revenue|gmv|conversion|converted|rating|reward|label|labels|target"
    r"|feedback|outcome|action|reaction|event|engagement|progress|relevance|relevant|rel|grade|status|result"
    rf"|buy|bought|book|booked|booking|cart|checkout|payment|saved?|subscribed?|scroll|y|{AVOID}"
    r"|exit|(session|visit)_(duration|length|len)"
)
CATEGORY = (
    r"tab|tag|tags|category|cat|genre|type|channel|source|scene|surface|author|creator|brand|seller|shop|device"
    r"|platform|os|country|region|city|language|gender|segment|level|degree|hour|weekday|locale|market|topic"
    r"|department|vertical|browser|uploader|publisher|artist|merchant"
)
QUANTITY = (
    r"duration|length|len|price|age|popularity|followers|fans|width|height|distance|discount|freshness|stock"
    r"|stars|starrating|reviews"
)
PERSONAL = (
    r"e_?mail|mail|ip|ipv[46]|addr|address|street|zip|zipcode|postal|postcode|phone|mobile_(no|number)|msisdn|tel"
    r"|token|cookie|secret|password|passport|ssn|iban|card_(no|number)|fingerprint|idfa|idfv|gaid|imei|mac"
    r"|user_?agent|ua|login|nickname|surname|birth|birthday|birthdate|dob|lat|lon|lng|latitude|longitude"
    r"|(user|first|last|full|given|family|customer|member|screen|display)_?name"
    r"|(user|customer|member|visitor|device|client|account|household|session|anonymous|install)_(id|key|hash|uuid)"
)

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
    "cvr": "conversion|converted|purchase|purchased|order|ordered|bought|booked",
}
_FILLER = rf"{PREDICTION}|is|has|was|did|label|y|score|rate|ms|s|sec|bool|flag"


def words(name: str) -> str:
    """`RequestID` and `request id` both become `request_id`."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z]|ID)", " ", name)
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def has(name: str, pattern: str) -> bool:
    """Whether some whole words of the name match."""
    return bool(re.search(rf"(^|_)({pattern})(_|$)", words(name)))


def is_avoided(name: str) -> bool:
    """Whether it names feedback that is bad to get, such as a hate or a skip."""
    return has(name, AVOID) and not has(name, rf"(no|non|not|un)_({AVOID})|return_(visit|user)")


def is_generic(name: str) -> bool:
    """Whether a prediction's name leaves open what it predicts, as `model_prob` does."""
    return not has(name, RATE) and not has(name, f"p?({OUTCOME})") and not has(name, "p")


def agree(prediction: str, label: str) -> bool:
    """Whether the names alone say that one predicts the other."""
    if any(has(prediction, f"p?{short}") and has(label, full) for short, full in LABELS.items()):
        return True
    ours, theirs = (
        [
            re.sub(r"(.)\1?(ed|e|s)?$", r"\1", word)
            for word in words(name).split("_")
            if not re.fullmatch(_FILLER, word)
        ]
        for name in (prediction, label)
    )
    return bool(theirs) and "".join(ours) in ("".join(theirs), "p" + "".join(theirs))
