"""KuaiRand's files joined into two weeks of interactions, each with what was known before those weeks."""

import fnmatch
import logging
import os

import pyarrow as pa

from drem_tf.errors import InputError
from drem_tf.io import cells, files, reader, sql

_FIRST_DAY, _SECOND_WEEK = 20220425, 20220502
_HISTORY_LENGTH = 50

# All of the log's columns, as a row is a repeat only if it is equal in every one.
_LOG = (
    "user_id video_id date hourmin time_ms tab duration_ms play_time_ms is_click long_view is_like is_follow "
    "is_comment is_forward is_hate profile_stay_time comment_stay_time is_profile_enter is_rand"
)
_TEXT = ("user_active_degree", "tag")

_RECENT_HISTORY = f"""
SELECT user_id, video_id, is_like, long_view FROM (SELECT DISTINCT * FROM log) WHERE date < {_FIRST_DAY}
QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY time_ms DESC, video_id, is_like, long_view)
    <= {_HISTORY_LENGTH}
"""
_TOTALS = """
SELECT {0}_id, count(*) AS {0}_seen, sum(is_like)::BIGINT AS {0}_likes,
    sum(long_view)::BIGINT AS {0}_long_views
FROM history GROUP BY ALL
"""
_JOINED = f"""
SELECT * REPLACE (split_part(tag, ',', 1) AS tag),
    1 + (date >= {_SECOND_WEEK})::BIGINT AS week, format('u{{}}-w{{}}', user_id, week) AS request_id,
    (duration_ms > 0 AND play_time_ms >= duration_ms)::BIGINT AS is_finish
FROM (SELECT DISTINCT * FROM log WHERE date >= {_FIRST_DAY})
LEFT JOIN users USING (user_id) LEFT JOIN videos USING (video_id)
LEFT JOIN ({_TOTALS.format("user")}) USING (user_id) LEFT JOIN ({_TOTALS.format("video")}) USING (video_id)
ORDER BY time_ms, {", ".join(_LOG.split())}
"""

_logger = logging.getLogger(__name__)


def interactions(folder: str | os.PathLike[str]) -> pa.Table:
    """25 April to 8 May 2022 in order of time, with totals of each user's and video's earlier feedback.

    The official download's logs reach further back, and supply those totals. A cut that starts on 25 April
    has them in a `history_*` file. `video_features_statistic` is not used: it averages over the future.
    """
    paths = [file.path for file in files.find(folder) if reader.format_of(file.path)]

    def named(pattern: str) -> list[str]:
        return [path for path in paths if fnmatch.fnmatch(os.path.basename(path), pattern)]

    def read(pattern: str, columns: str) -> pa.Table:
        if not named(pattern):
            raise InputError(f"There is no file {pattern} under {folder}. Give the folder of KuaiRand-Pure.")
        return _read(named(pattern), columns.split())

    tables = {
        "log": read("log_standard_*_pure.*", _LOG),
        "users": read("user_features_pure.*", "user_id user_active_degree"),
        "videos": read("video_features_basic_pure.*", "video_id tag"),
    }
    if named("history_*"):
        tables["history"] = read("history_*", "user_id video_id is_like long_view")
    with sql.connect() as database:
        for name, table in tables.items():
            rows = sql.relation(database, table)
            (rows.distinct() if name in ("users", "videos") else rows).create_view(name)
        if "history" not in tables:
            database.sql(_RECENT_HISTORY).create_view("history")
        joined = database.sql(_JOINED).to_arrow_table()
        [(logged,)] = database.execute(f"SELECT count(*) FROM log WHERE date >= {_FIRST_DAY}").fetchall()
    if len(joined["week"].unique()) < 2:
        raise InputError(f"The logs under {folder} do not cover both weeks from 25 April to 8 May 2022.")
    _logger.info(f"Read {len(joined):,} interactions, leaving out {logged - len(joined):,} exact repeats")
    return joined


def _read(paths: list[str], columns: list[str]) -> pa.Table:
    tables = []
    for piece in (piece for path in paths for piece in reader.pieces(path)):
        for table in reader.read(piece, columns):
            try:
                arrays = {name: table[name].combine_chunks() for name in columns}
                for name in set(columns) - set(_TEXT):
                    arrays[name] = pa.array(cells.to_numbers(arrays[name])).cast(pa.int64())
            except (KeyError, ValueError) as error:
                raise InputError(f"{piece.path} is not as KuaiRand published it: {error}") from error
            tables.append(pa.table(arrays))
    if not tables:
        raise InputError(f"{paths[0]} holds no rows.")
    return pa.concat_tables(tables)
